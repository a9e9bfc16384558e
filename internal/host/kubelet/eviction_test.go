package kubelet

import (
	"strings"
	"testing"
)

func TestDiskLimit(t *testing.T) {
	const noGC = "imageGCHighThresholdPercent: 100\n"
	for name, tt := range map[string]struct {
		config, dropIn, flags string
		percent               int
		free                  int64
	}{
		"defaults":                  {config: "maxPods: 9", percent: 85},
		"collection comes first":    {config: "imageGCHighThresholdPercent: 70", percent: 70},
		"no collection":             {config: noGC, percent: 85},
		"one signal drops the rest": {config: noGC + "evictionHard: {memory.available: 1Gi}", percent: 100},
		"unless they are merged":    {config: noGC + "evictionHard: {memory.available: 1Gi}\nmergeDefaultEvictionSettings: true", percent: 85},
		"switched off":              {config: noGC + "evictionHard: {imagefs.available: 0%, nodefs.available: 100%}", percent: 100},
		"soft, and a fraction":      {config: "evictionSoft: {nodefs.available: 20.5%}", percent: 79},
		"bytes":                     {config: "evictionHard: {imagefs.available: 2Gi, nodefs.available: 1Gi}", percent: 85, free: 2 << 30},
		"a drop-in adds":            {config: "evictionHard: {imagefs.available: 30%}", dropIn: "evictionHard: {nodefs.available: 1Ki}", percent: 70, free: 1024},
		"to the defaults too":       {config: noGC, dropIn: "evictionHard: {memory.available: 1Gi}", percent: 85},
		"a flag replaces":           {config: "evictionHard: {imagefs.available: 30%}", flags: "--eviction-hard=nodefs.available<20%", percent: 80},
		"flags add up":              {config: noGC, flags: "--eviction-soft imagefs.available<40%,x<1 --eviction-soft=nodefs.available<1k", percent: 60, free: 1000},
	} {
		t.Chdir(tree(t, map[string]string{"c": tt.config, "d/a.conf": tt.dropIn}))
		s, err := Resolve(strings.Fields("kubelet --config=c --config-dir=d " + tt.flags))
		if percent, free := s.DiskLimit(); err != nil || percent != tt.percent || free != tt.free {
			t.Errorf("%s: got %d%% and %d bytes (%v), want %d%% and %d", name, percent, free, err, tt.percent, tt.free)
		}
	}
}

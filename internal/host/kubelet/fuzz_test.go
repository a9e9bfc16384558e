package kubelet

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
)

// A config file is refused by name, or else means the same as a drop-in, and nodeinit's flags keep its taints.
func FuzzConfig(f *testing.F) {
	f.Add("kind: KubeletConfiguration\nmaxPods: 58\nstaticPodPath: pods\nregisterWithTaints:\n- &t {key: a, value: b, effect: NoSchedule}\n- *t\n- {<<: *t, key: c}\n")
	f.Add("\ufeff---\r\n# nothing\r\n---\r\npodsPerCore: 4\r\nimageGCHighThresholdPercent: 0\r\n")
	f.Add(`{"maxPods": 1, "registerWithTaints": [{"key": "ours", "effect": "NoSchedule"}], "registryBurst": null}`)
	f.Add("a: &a [*a]")
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, text string) {
		path := filepath.Join(dir, "c.conf")
		must(t, os.WriteFile(path, []byte(text), 0o600))
		s, err := resolve([]string{"kubelet", "--config=c.conf"}, dir)
		if err != nil {
			if !strings.HasPrefix(err.Error(), "cannot read kubelet's config "+path) && !strings.HasPrefix(err.Error(), "cannot use kubelet's taint") {
				t.Fatalf("the error names neither the file nor a taint: %v", err)
			}
			return
		}
		asDropIn, err := resolve([]string{"kubelet", "--config-dir=."}, dir)
		if diff := cmp.Diff(s, asDropIn); err != nil || diff != "" {
			t.Fatalf("as a drop-in: %v\n%s", err, diff)
		}

		ours := noSchedule("ours", "")
		var want []corev1.Taint
		for _, taint := range append(s.Taints, ours) {
			if !slices.ContainsFunc(want, func(earlier corev1.Taint) bool { return earlier.MatchTaint(&taint) }) {
				want = append(want, corev1.Taint{Key: taint.Key, Value: taint.Value, Effect: taint.Effect})
			}
		}
		after, err := resolve(append([]string{"kubelet", "--config=c.conf"}, Args(s, &ours, 5)...), dir)
		if err != nil || after.MaxPods != 5 || !slices.Equal(after.Taints, want) {
			t.Fatalf("got %v, %d pods, %v; want %v", after.Taints, after.MaxPods, err, want)
		}
	})
}

// The unit's command and the reduced maxPods can be recovered from a running kubelet, whatever the unit passes.
func FuzzWithoutOurs(f *testing.F) {
	f.Add("--max-pods=4\x00--register-with-taints=ours:NoSchedule\x00--max-pods=4", uint8(4))
	f.Add("--max-pods", uint8(0))
	f.Fuzz(func(t *testing.T, list string, maxPods uint8) {
		vendor, taint := append([]string{"kubelet"}, strings.Split(list, "\x00")...), noSchedule("ours", "")
		ours := Args(Settings{}, &taint, int(maxPods))
		if got, limit := withoutOurs(slices.Concat(vendor, ours), ours); !slices.Equal(got, vendor) || limit != int(maxPods) {
			t.Fatalf("got %q and the reduced maxPods %d", got, limit)
		}
	})
}

func TestBombsAreRefusedInLittleMemory(t *testing.T) {
	nested := "a0: &a0 [x, x]\n"
	for i := range 60 {
		nested += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	for name, c := range map[string]struct{ text, want string }{
		"too large":               {strings.Repeat("#", 8<<20), "at most 1 MiB"},
		"nested aliases":          {nested, "excessive aliasing"},
		"after an empty document": {"---\n---\n" + nested, "excessive aliasing"},
		"an anchor within itself": {"a: &a [*a]", "contains itself"},
	} {
		dir := tree(t, map[string]string{"c.conf": c.text})
		for _, flag := range []string{"--config=c.conf", "--config-dir=."} {
			var err error
			used := allocated(func() { _, err = resolve([]string{"kubelet", flag}, dir) })
			if !strings.Contains(fmt.Sprint(err), c.want) || used > 4<<20 {
				t.Errorf("%s, %s: got %v, with %d bytes allocated", name, flag, err, used)
			}
		}
	}
}

// allocated counts the bytes that f allocates, which bound both its memory and the work of copying.
func allocated(f func()) int {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return int(after.TotalAlloc - before.TotalAlloc)
}

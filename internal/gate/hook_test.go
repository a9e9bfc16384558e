package gate_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/gate"
)

func TestHook(t *testing.T) {
	type input struct {
		cfg config.Config
		gate.Launch
		gate.Saved
	}
	capped := gate.Record{FirstStart: 1, Fresh: true, Cap: 16}
	for name, c := range map[string]struct {
		edit  func(*input)
		taint bool
		cap   int
	}{
		"a new node":               {func(*input) {}, true, 16},
		"a number":                 {func(in *input) { in.cfg.MaxPods.Startup = 9 }, true, 9},
		"none":                     {func(in *input) { in.cfg.MaxPods.Startup = config.CapNone }, true, 0},
		"a small vendor":           {func(in *input) { in.Capacity = 16 }, true, 0},
		"many static pods":         {func(in *input) { in.StaticPods = 20 }, true, 22},
		"a key that is not known":  {func(in *input) { in.cfg.Taint.Key = "example.com/x" }, true, 0},
		"the same, with a number":  {func(in *input) { in.cfg.Taint.Key, in.cfg.MaxPods.Startup = "example.com/x", 9 }, true, 9},
		"observe":                  {func(in *input) { in.cfg.Mode = config.Observe }, false, 0},
		"Karpenter":                {func(in *input) { in.Karpenter = true }, false, 0},
		"the vendor has the taint": {func(in *input) { in.Taints = []corev1.Taint{{Key: startup, Effect: corev1.TaintEffectNoExecute}} }, false, 16},
		"EC2":                      {func(in *input) { in.EC2 = true }, true, 0},
		"EC2, with a number":       {func(in *input) { in.EC2, in.cfg.MaxPods.Startup = true, 9 }, true, 9},
		"a planned config with the VPC CNI": {func(in *input) {
			in.cfg.MaxPods.Startup, in.cfg.Images.Pull = 9, []string{"ecr.example/amazon-k8s-cni:v1.23.1"}
		}, true, 0},
		"kubelet 1.35.3":             {func(in *input) { in.KubeletVersion, in.cfg.MaxPods.Startup = "v1.35.3-eks-1", 9 }, true, 0},
		"kubelet 1.35.4":             {func(in *input) { in.KubeletVersion = "v1.35.4" }, true, 16},
		"doubt":                      {func(in *input) { in.Doubt = true }, true, 0},
		"before kubeadm join":        {func(in *input) { in.Startable = false }, true, 0},
		"pods on disk":               {func(in *input) { in.PodsOnDisk = 1 }, true, 0},
		"released":                   {func(in *input) { in.Saved = gate.Saved{NodeName: "n1", Released: true} }, true, 0},
		"released as another node":   {func(in *input) { in.Saved = gate.Saved{NodeName: "builder", Released: true} }, true, 16},
		"again in this boot":         {func(in *input) { in.Record, in.PodsOnDisk = capped, 8 }, true, 16},
		"again, with too many pods":  {func(in *input) { in.Record, in.PodsOnDisk = capped, 17 }, true, 0},
		"again, raised":              {func(in *input) { in.Record, in.Boot.Cap = capped, 25 }, true, 25},
		"again, ended":               {func(in *input) { in.Record, in.Boot.Uncapped = capped, true }, true, 0},
		"again, after an uncapped":   {func(in *input) { in.Record = gate.Record{FirstStart: 1, Fresh: true} }, true, 0},
		"again, with a lower number": {func(in *input) { in.Record, in.cfg.MaxPods.Startup = capped, 4 }, true, 16},
	} {
		in := input{cfg: config.Default(), Launch: gate.Launch{Vendor: gate.Vendor{NodeName: "n1", Capacity: 110}, Startable: true}}
		c.edit(&in)
		got := gate.Hook(in.cfg, in.Launch, in.Saved, 5)
		if (got.Taint != nil) != c.taint || got.Cap != c.cap || got.Record.Cap < got.Cap {
			t.Errorf("%s: got %+v, want a cap of %d and taint=%t", name, got, c.cap, c.taint)
		}
	}
}

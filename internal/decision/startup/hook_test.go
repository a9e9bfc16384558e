package startup_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/decision/startup"
	"github.com/nodeinit/nodeinit/internal/platform"
)

func TestHook(t *testing.T) {
	type given struct {
		cfg config.Config
		startup.HookInput
		startup.Saved
	}
	reduced := observed.HookRecord{FirstStart: 1, Fresh: true, MaxPods: 16}
	noGrant := observed.Grant{Asked: 1, Missing: api.Problem{Reason: "none"}}
	for name, c := range map[string]struct {
		edit    func(*given)
		taint   bool
		maxPods int
	}{
		"a new node":              {func(*given) {}, true, 16},
		"a number":                {func(in *given) { in.cfg.MaxPods.Startup = 9 }, true, 9},
		"none":                    {func(in *given) { in.cfg.MaxPods.Startup = config.NoReduction }, true, 0},
		"a small maxPods":         {func(in *given) { in.Capacity = 16 }, true, 0},
		"many static pods":        {func(in *given) { in.StaticPods = 20 }, true, 22},
		"a key that is not known": {func(in *given) { in.cfg.Taint.Key = "example.com/x" }, true, 0},
		"the same, with a number": {func(in *given) { in.cfg.Taint.Key, in.cfg.MaxPods.Startup = "example.com/x", 9 }, true, 9},
		"observe":                 {func(in *given) { in.cfg.Mode = config.Observe }, false, 0},
		"Karpenter":               {func(in *given) { in.Platforms = platform.Karpenter }, false, 0},
		"kubelet has the taint": {func(in *given) {
			in.Taints = []corev1.Taint{{Key: api.DefaultTaintKey, Effect: corev1.TaintEffectNoExecute}}
		}, false, 16},
		"EC2":                {func(in *given) { in.Platforms = platform.EC2 }, true, 0},
		"EC2, with a number": {func(in *given) { in.Platforms, in.cfg.MaxPods.Startup = platform.EC2, 9 }, true, 9},
		"a planned config with the VPC CNI": {func(in *given) {
			in.cfg.MaxPods.Startup, in.cfg.Images.Pull = 9, config.ImagesOf("ecr.example/amazon-k8s-cni:v1.23.1")
		}, true, 0},
		"kubelet 1.35.3":           {func(in *given) { in.KubeletVersion, in.cfg.MaxPods.Startup = "v1.35.3-eks-1", 9 }, true, 0},
		"kubelet 1.35.4":           {func(in *given) { in.KubeletVersion = "v1.35.4" }, true, 16},
		"no grant":                 {func(in *given) { in.Record.Grant = noGrant }, false, 0},
		"the grant has come since": {func(in *given) { in.Record.Grant, in.GrantFoundFor = noGrant, noGrant.Asked }, true, 16},
		"a slow API server":        {func(in *given) { in.Record.Grant = observed.Grant{Asked: 1, Unanswered: true} }, true, 0},
		"a restart has an effect":  {func(in *given) { in.RestartEffect, in.cfg.MaxPods.Startup = "stop a.service", 9 }, true, 0},
		"doubt":                    {func(in *given) { in.Doubt = true }, true, 0},
		"before kubeadm join":      {func(in *given) { in.Startable = false }, true, 0},
		"pods on disk":             {func(in *given) { in.PodsOnDisk = 1 }, true, 0},
		"released": {func(in *given) {
			in.Saved = startup.Saved{Machine: startup.Machine{NodeName: "n1", ReleasedIn: "a boot"}}
		}, true, 0},
		"released as another node": {func(in *given) {
			in.Saved = startup.Saved{Machine: startup.Machine{NodeName: "builder", ReleasedIn: "a boot"}}
		}, true, 16},
		"again in this boot":           {func(in *given) { in.Record, in.PodsOnDisk = reduced, 8 }, true, 16},
		"again, with too many pods":    {func(in *given) { in.Record, in.PodsOnDisk = reduced, 17 }, true, 0},
		"again, raised":                {func(in *given) { in.Record, in.MaxPods = reduced, 25 }, true, 25},
		"again, ended":                 {func(in *given) { in.Record, in.Restored = reduced, startup.AsPlanned }, true, 0},
		"again, after a start without": {func(in *given) { in.Record = observed.HookRecord{FirstStart: 1, Fresh: true} }, true, 0},
		"again, with a lower number":   {func(in *given) { in.Record, in.cfg.MaxPods.Startup = reduced, 4 }, true, 16},
	} {
		in := given{cfg: config.Default(), HookInput: startup.HookInput{Configured: observed.Configured{NodeName: "n1", Capacity: 110}, Startable: true}}
		c.edit(&in)
		got := startup.Hook(in.cfg, in.HookInput, in.Saved, 5)
		if (got.Taint != nil) != c.taint || got.MaxPods != c.maxPods || got.Record.MaxPods < got.MaxPods {
			t.Errorf("%s: got %+v, want maxPods %d and taint=%t", name, got, c.maxPods, c.taint)
		}
	}
}

func TestWhenTheHookAsksForTheGrant(t *testing.T) {
	const now = observed.Instant(time.Hour)
	ready := startup.HookInput{Startable: true}
	askedAt := func(at observed.Instant) startup.HookInput {
		return startup.HookInput{Startable: true, Record: observed.HookRecord{Grant: observed.Grant{Asked: at}}}
	}
	for name, c := range map[string]struct {
		in    startup.HookInput
		state startup.State
		want  bool
	}{
		"at the first start":        {ready, startup.Registering, true},
		"before kubeadm join":       {startup.HookInput{}, startup.Registering, false},
		"in a crash loop":           {askedAt(now.Add(-time.Second)), startup.Registering, false},
		"to restore maxPods":        {askedAt(1), startup.RestoringMaxPods, false},
		"when the Node may be gone": {askedAt(1), startup.Released, true},
	} {
		if got := startup.AsksForGrant(config.Default(), c.in, startup.Saved{State: c.state}, now); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}

package startup

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/decision/scheduling"
)

// HookInput is what the hook can see, from the disk alone, as kubelet starts.
type HookInput struct {
	observed.Configured
	// Startable says that kubelet's config files exist. Without them kubelet crashes at once, as it does until kubeadm join.
	Startable bool
	// PodsOnDisk counts kubelet's pod directories.
	PodsOnDisk int
	Record     observed.HookRecord
}

// HookResult is what the hook adds to kubelet's arguments. Record must be on disk before MaxPods is used.
type HookResult struct {
	Taint   *corev1.Taint
	MaxPods int
	// ParallelPulls lasts until kubelet next starts after the release, so that the first workloads have it too.
	ParallelPulls bool
	// CorrectNode asks for the Node's pod capacity to be corrected before kubelet starts. Kubelet admits
	// pods against the Node's value until it has reported its own, and the last kubelet may have reduced that.
	CorrectNode bool
	Record      observed.HookRecord
}

// Hook says how kubelet should start.
func Hook(cfg config.Config, in HookInput, saved Saved, now observed.Instant) HookResult {
	machine, result := saved.Machine.For(in.NodeName), HookResult{Record: in.Record}
	first := in.Record.FirstStart == 0 && in.Startable
	if first {
		result.Record = observed.HookRecord{FirstStart: now, Fresh: in.PodsOnDisk == 0, Grant: in.Record.Grant}
	}
	facts := in.Facts
	facts.Used, facts.Doubt = !result.Record.Fresh || machine.UsedBefore(), facts.Doubt || machine.Lost
	facts.NoGrant, facts.NoAnswer = saved.MissingGrant(in.Record) != api.Problem{}, in.Record.Grant.Unanswered

	// The taint only matters when a Node is created, so it is safe at any start.
	holds := enforces(cfg, in) && !facts.NoGrant
	if holds && !scheduling.HasTaint(in.Taints, cfg.Taint.Key) {
		result.Taint = &corev1.Taint{Key: cfg.Taint.Key, Effect: corev1.TaintEffectNoSchedule}
	}

	why := WhyNotReduce(cfg, facts)
	if first {
		result.Record.NotReduced = why
	}
	limit := max(in.Record.MaxPods, saved.MaxPods, int(cfg.MaxPods.Startup))
	limit = max(cmp.Or(limit, DefaultStartupMaxPods), StartupMaxPods(0, in.StaticPods))
	// Kubelet rejects, for good, the pods that do not fit when it starts.
	if why == "" && saved.Restored == "" && (first || in.Record.MaxPods > 0) && limit < in.Capacity && in.PodsOnDisk <= limit {
		result.MaxPods, result.Record.MaxPods = limit, limit
	}
	// A config with a lower concurrency or a start jitter is meant to spare a registry, so kubelet must not pull in parallel then.
	result.ParallelPulls = holds && !facts.Used && !facts.Doubt && saved.State != Released &&
		cfg.Images.Concurrency >= config.Default().Images.Concurrency && cfg.Images.StartJitter == 0
	result.CorrectNode = in.Record.MaxPods > 0 && result.MaxPods == 0 && saved.Launch.Began != 0 && !saved.NodeKnown
	return result
}

func enforces(cfg config.Config, in HookInput) bool {
	return cfg.Mode != config.Observe && in.Platforms.WhyNoTaint(cfg.Taint.Key, in.Taints) == ""
}

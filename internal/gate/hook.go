package gate

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/plan"
)

// Record is what the hook keeps about one boot. Its JSON is a stored format.
type Record struct {
	// FirstStart is when kubelet first started with all its files in place.
	FirstStart Instant `json:"firstStart,omitempty"`
	// Fresh says that kubelet had never held a pod at its first start.
	Fresh bool `json:"fresh,omitempty"`
	// Cap is the highest cap that kubelet has been given.
	Cap int `json:"cap,omitempty"`
	// NotReduced says why it was given none at its first start.
	NotReduced string `json:"notReduced,omitempty"`
	// NodeName is the name under which kubelet last started.
	NodeName string `json:"nodeName,omitempty"`
}

// Launch is what the hook can see, from the disk alone, as kubelet starts.
type Launch struct {
	Vendor
	// Startable says that kubelet's files exist. Without them it only crashes, as it does until kubeadm join.
	Startable bool
	// PodsOnDisk counts kubelet's pod folders.
	PodsOnDisk int
	Record     Record
}

// Flags is what the hook adds to kubelet's arguments. Record must be on disk before Cap is used.
type Flags struct {
	Taint *corev1.Taint
	Cap   int
	// ParallelPulls comes only with a cap, and so ends with it.
	ParallelPulls bool
	// CorrectNode asks for the Node's pod capacity to be put right before kubelet starts. Kubelet admits
	// pods against the Node's value until it has reported its own, and the last kubelet may have reduced that.
	CorrectNode bool
	Record      Record
}

// Hook says how kubelet should start.
func Hook(cfg config.Config, launch Launch, saved Saved, now Instant) Flags {
	saved = saved.For(launch.NodeName)
	flags := Flags{Record: launch.Record}
	first := launch.Record.FirstStart == 0 && launch.Startable
	if first {
		flags.Record = Record{FirstStart: now, Fresh: launch.PodsOnDisk == 0}
	}
	// The taint only matters when a Node is created, so it is safe at any start. Karpenter passes it itself if its NodePool declares it.
	if cfg.Mode != config.Observe && !launch.Karpenter && !hasTaint(launch.Taints, cfg.Taint.Key) {
		flags.Taint = &corev1.Taint{Key: cfg.Taint.Key, Effect: corev1.TaintEffectNoSchedule}
	}

	facts := launch.Facts
	facts.Used, facts.Doubt = !flags.Record.Fresh || saved.Released, facts.Doubt || saved.Lost
	why := plan.WhyNotReduce(cfg, facts)
	if first {
		flags.Record.NotReduced = why
	}
	limit := max(launch.Record.Cap, saved.Boot.Cap, int(cfg.MaxPods.Startup))
	limit = max(cmp.Or(limit, plan.UnknownCap), plan.Cap(0, launch.StaticPods))
	// Kubelet rejects, for good, the pods that do not fit when it starts.
	if why == "" && !saved.Boot.Uncapped && (first || launch.Record.Cap > 0) && limit < launch.Capacity && launch.PodsOnDisk <= limit {
		flags.Cap, flags.Record.Cap = limit, limit
		flags.ParallelPulls = cfg.Images.Concurrency >= config.Default().Images.Concurrency && cfg.Images.StartJitter == 0 && !saved.Boot.Round.Ramp.Begun
	}
	flags.CorrectNode = launch.Record.Cap > 0 && flags.Cap == 0 && saved.Boot.NodeInDoubt
	return flags
}

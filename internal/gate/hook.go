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
	// Doubt says that the config, the saved state or kubelet's folders could not be read.
	Doubt  bool
	Record Record
}

// Flags is what the hook adds to kubelet's arguments. Record must be on disk before Cap is used.
type Flags struct {
	Taint *corev1.Taint
	Cap   int
	// ParallelPulls comes only with a cap, and so ends with it.
	ParallelPulls bool
	Record        Record
}

// Hook says how kubelet should start.
func Hook(cfg config.Config, launch Launch, saved Saved, now Instant) Flags {
	flags := Flags{Record: launch.Record}
	first := launch.Record.FirstStart == 0
	if first && launch.Startable {
		flags.Record = Record{FirstStart: now, Fresh: launch.PodsOnDisk == 0}
	}
	// Karpenter passes the taint itself if its NodePool declares it, and believes a reduced capacity either way.
	if cfg.Mode == config.Observe || launch.Karpenter {
		return flags
	}
	// The taint only matters when a Node is created, so it is safe at any start.
	if !hasTaint(launch.Taints, cfg.Taint.Key) {
		flags.Taint = &corev1.Taint{Key: cfg.Taint.Key, Effect: corev1.TaintEffectNoSchedule}
	}

	saved = saved.For(launch.NodeName)
	if launch.Doubt || !flags.Record.Fresh || saved.Released || saved.Lost || saved.Boot.Uncapped || (!first && launch.Record.Cap == 0) || !cfg.Capped() {
		return flags
	}
	limit := max(launch.Record.Cap, saved.Boot.Cap, int(cfg.MaxPods.Startup))
	limit = max(cmp.Or(limit, plan.UnknownCap), plan.Cap(0, launch.StaticPods))
	// Kubelet rejects, for good, the pods that do not fit when it starts.
	if limit < launch.Capacity && launch.PodsOnDisk <= limit {
		flags.Cap, flags.Record.Cap = limit, limit
		flags.ParallelPulls = cfg.Images.Concurrency >= config.Default().Images.Concurrency && cfg.Images.StartJitter == 0 && !saved.Boot.Round.Ramp.Begun
	}
	return flags
}

package decision

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
)

// A Probing says what to do about the probes of the pods that the node waits for.
type Probing struct {
	// Run are the pods whose probes nodeinit runs itself, and Prompt those that kubelet should probe now.
	Run, Prompt []*corev1.Pod
}

func (d *Decision) probing(cfg config.Config, bootID string) (p Probing) {
	if d.Next.Released() || cfg.DaemonSets.Readiness == config.KubeletReadiness {
		return p
	}
	for _, ds := range d.Health.DaemonSets {
		p.Run, p.Prompt = append(p.Run, ds.Pods...), append(p.Prompt, ds.ProbeDue...)
	}
	p.Prompt = slices.DeleteFunc(p.Prompt, func(pod *corev1.Pod) bool { return pod.Annotations[api.PromptAnnotation] == bootID })
	return p
}

// A Schedule says which checks of the host to run, and when.
type Schedule struct {
	Checks []config.Check
	// Eager shortens the interval, on a node that is waiting for the checks.
	Eager bool
	// Again asks for an attempt at each check that begins at this moment or later.
	Again observed.Instant
}

// Schedule returns the checks that run on the host and are not paused.
func (d *Decision) Schedule() Schedule {
	schedule := Schedule{Eager: !d.Next.Released(), Again: d.Startup.RecheckFrom}
	for _, check := range d.Health.Checks {
		if !check.Config.OnClusterObjects() && !check.Paused() {
			schedule.Checks = append(schedule.Checks, check.Config)
		}
	}
	return schedule
}

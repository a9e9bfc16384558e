package health

import (
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/decision/pods"
)

const (
	// Flap is how long a pod may be reported not Ready after kubelet's restart. A new kubelet
	// takes each probe as failed until it has run it, which takes milliseconds.
	Flap = 3 * time.Second
	// FlapWindow is how long after kubelet's restart such a readiness flap can still begin.
	FlapWindow = kubeletStart + longestSync
	// kubeletStart is how long a new kubelet may take to begin syncing pods, and longestSync is the longest time between two syncs of a pod.
	kubeletStart, longestSync = 5 * time.Second, 90 * time.Second
	// startsKept bounds the saved state when kubelet crashes in a loop.
	startsKept = 16
)

// noteKubeletStart records the start time of kubelet's process. It does not use the
// hook's record, so a restart shows even on a full disk.
func (e *evaluation) noteKubeletStart() {
	if !e.in.PlannedRestart {
		e.state.ReadyContainers, e.state.Flaps = nil, nil
	}
	starts, started := e.state.KubeletStarts, e.seen.Kubelet.Started
	if started == 0 || slices.Contains(starts, started) {
		return
	}
	e.state.KubeletStarts = slices.Concat(starts[max(0, len(starts)+1-startsKept):], []observed.Instant{started})
	// A pod that has recovered from the last restart may flap again.
	e.state.Flaps = maps.Clone(e.state.Flaps)
	for _, pod := range e.seen.Pods {
		if pods.Ready(pod) {
			delete(e.state.Flaps, string(pod.UID))
		}
	}
}

// noteReadyContainers remembers which containers are Ready, for as long as the restart that restores maxPods is still to come.
func (e *evaluation) noteReadyContainers() {
	if e.seen.Kubelet.ReducedMaxPods == 0 {
		return
	}
	ids := slices.Clone(e.state.ReadyContainers)
	for _, pod := range e.seen.Pods {
		if pods.DaemonSet(pod) != "" && pods.Ready(pod) {
			ids = append(ids, pods.ContainerIDs(pod)...)
		}
	}
	slices.Sort(ids)
	e.state.ReadyContainers = slices.Compact(ids)
}

func (e *evaluation) readyBeforeRestart(pod *corev1.Pod) bool {
	ids := pods.ContainerIDs(pod)
	return len(ids) > 0 && !slices.ContainsFunc(ids, func(id string) bool { return !slices.Contains(e.state.ReadyContainers, id) })
}

// flapping reports whether a pod that is not Ready is only showing kubelet's restart.
func (e *evaluation) flapping(pod *corev1.Pod) bool {
	if !e.readyBeforeRestart(pod) {
		return false
	}
	e.state.Flaps = with(e.state.Flaps, string(pod.UID), e.clock.Now)
	return !e.clock.Elapsed(Flap, e.state.Flaps[string(pod.UID)])
}

// notProbedYet reports whether the pod's readiness may be an effect of kubelet's restart. A new kubelet's first status marks every
// running container ready, whatever its probe would say, and that status stands until kubelet has run for long enough to probe it.
func (e *evaluation) notProbedYet(pod *corev1.Pod) bool {
	var probeDue observed.Instant
	var longest time.Duration
	for _, start := range e.state.KubeletStarts {
		period, across := pods.ChangedAcross(pod, e.seen.WallTime(start))
		if across || start < probeDue {
			longest = max(longest, period)
			probeDue = start.Add(min(longest, longestSync) + kubeletStart)
		}
	}
	return !e.clock.Reached(probeDue)
}

package gate

import (
	"cmp"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/pods"
)

const (
	// Flap is how long a pod may look unready after kubelet's restart. A new kubelet
	// takes each probe as failed until it has run it, which takes milliseconds.
	Flap = 3 * time.Second
	// FlapWindow is how long after the restart that can happen.
	FlapWindow = kubeletStart + longestSync
	// kubeletStart is how long kubelet may take to get to its pods, and longestSync how long to look at one again.
	kubeletStart, longestSync = 5 * time.Second, 90 * time.Second
	// startsKept bounds the saved state when kubelet crashes in a loop.
	startsKept = 16
)

// podsProblem is empty if any of a DaemonSet's pods is serving; there are two during a surge.
func (d *decision) podsProblem(group []*corev1.Pod) Problem {
	var problem Problem
	for _, pod := range group {
		if problem = d.podProblem(pod); problem == (Problem{}) {
			break
		}
	}
	return problem
}

func (d *decision) podProblem(pod *corev1.Pod) Problem {
	switch source := d.seen.RunningSource; {
	case d.serving(pod):
	case !pods.Ready(pod) && !d.blipping(pod):
		reason, fix := pods.Explain(pod)
		return Problem{reason, fix}
	case !d.wasReadyAtRestart(pod) && d.unprobed(pod):
		return Problem{"pod " + pod.Name + " is reported Ready by a kubelet that has just restarted, and may not have probed it yet", pods.Describe(pod)}
	case !source.Current:
		return Problem{"pod " + pod.Name + " cannot be confirmed as running: " + cmp.Or(source.Reason, "no answer yet"), source.Fix}
	case !pods.AllRunning(pod, d.seen.Running):
		return Problem{"pod " + pod.Name + " is reported Ready, but its containers are not running", pods.Describe(pod)}
	}
	return Problem{}
}

// serving reports whether the pod passes nodeinit's own probes, which kubelet will take up to a period to find.
func (d *decision) serving(pod *corev1.Pod) bool {
	ids := d.seen.Serving[pod.UID]
	return len(ids) > 0 && d.seen.RunningSource.Current && !slices.ContainsFunc(ids, func(id string) bool { return !d.seen.Running[id] })
}

// noteKubeletStart goes by the process, not by the hook's record, so that a restart shows even if nothing can be saved.
func (d *decision) noteKubeletStart() {
	starts, started := d.boot.KubeletStarts, d.seen.Kubelet.Started
	if started != 0 && !slices.Contains(starts, started) {
		d.boot.KubeletStarts = slices.Concat(starts[max(0, len(starts)+1-startsKept):], []Instant{started})
	}
}

// unprobed reports whether the pod's readiness may be an effect of kubelet's restart. A new kubelet's first status has every
// running container ready, whatever its probe would say, and that stands until one kubelet has run for long enough to probe it.
func (d *decision) unprobed(pod *corev1.Pod) bool {
	var probeDue Instant
	var longest time.Duration
	for _, start := range d.boot.KubeletStarts {
		period, across := pods.ChangedAcross(pod, d.wallTime(start))
		if across || start < probeDue {
			longest = max(longest, period)
			probeDue = start.Add(min(longest, longestSync) + kubeletStart)
		}
	}
	return !d.reached(probeDue)
}

// wasReadyAtRestart reports whether the pod's containers were Ready when nodeinit restarted kubelet.
func (d *decision) wasReadyAtRestart(pod *corev1.Pod) bool {
	ids := pods.ContainerIDs(pod)
	return len(ids) > 0 && !slices.ContainsFunc(ids, func(id string) bool { return !slices.Contains(d.round.Restart.Containers, id) })
}

// blipping reports whether an unready pod is only showing kubelet's restart.
func (d *decision) blipping(pod *corev1.Pod) bool {
	restart := &d.round.Restart
	if !d.wasReadyAtRestart(pod) {
		return false
	}
	uid := string(pod.UID)
	if restart.Blips[uid] == 0 {
		blips := map[string]Instant{uid: d.now}
		maps.Copy(blips, restart.Blips)
		restart.Blips = blips
	}
	return !d.reached(restart.Blips[uid].Add(Flap))
}

package gate

import (
	"cmp"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/pods"
)

// blip is how long a pod may look unready after kubelet's restart. A new kubelet
// takes each probe as failed until it has run it, which takes milliseconds.
const blip = 3 * time.Second

// podsProblem is empty if any of a DaemonSet's pods is serving; there are two during a surge.
func (d *decision) podsProblem(group []*corev1.Pod) Problem {
	var problem Problem
	if d.cfg.DaemonSets.Readiness == config.ProbeReadiness {
		d.Probe = append(d.Probe, group...)
	}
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

// blipping reports whether an unready pod is only showing kubelet's restart.
func (d *decision) blipping(pod *corev1.Pod) bool {
	restart := &d.round.Restart
	ids := pods.ContainerIDs(pod)
	if len(ids) == 0 || slices.ContainsFunc(ids, func(id string) bool { return !slices.Contains(restart.Containers, id) }) {
		return false
	}
	uid := string(pod.UID)
	if restart.Blips[uid] == 0 {
		blips := map[string]Instant{uid: d.now}
		maps.Copy(blips, restart.Blips)
		restart.Blips = blips
	}
	return !d.reached(restart.Blips[uid].Add(blip))
}

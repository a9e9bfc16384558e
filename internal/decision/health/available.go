package health

import (
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/decision/pods"
	"github.com/nodeinit/nodeinit/internal/decision/scheduling"
	"github.com/nodeinit/nodeinit/internal/decision/waits"
)

const (
	// firstRun is how long a container with no probe must have been up. Kubelet calls it ready from its start, even if it is about to exit.
	firstRun = 3 * time.Second
	// longestProof bounds how long a container must stay up after a crash, however long its last
	// run was. It is shorter than the default deadline.optional.
	longestProof = 2 * time.Minute
)

// available judges a pod that is Ready. A pod that has not yet stayed up for long enough is
// unknown, so it neither taints a node nor releases it.
func (e *evaluation) available(pod *corev1.Pod) Verdict {
	containers := pods.LastingContainers(pod)
	// After a reboot, the API server still shows dead pods as Ready.
	if len(containers) == 0 || slices.ContainsFunc(containers, func(c corev1.ContainerStatus) bool { return e.startOf(c) == 0 }) {
		return fail(podReason(pod, waits.PodNotRunning))
	}
	wait := func(code waits.Code, length time.Duration) Verdict {
		reason := podReason(pod, code)
		reason.Want = length.String()
		return unknown(reason)
	}
	for _, c := range containers {
		code, proof := waits.PodJustStarted, firstRun
		if pods.Probed(pod, c.Name) {
			proof = 0
		}
		// A run that the reboot ended was no crash.
		if last := c.LastTerminationState.Terminated; last != nil && e.seen.Instant(last.StartedAt.Time) > 0 {
			code, proof = waits.PodRestarted, min(max(last.FinishedAt.Sub(last.StartedAt.Time), 0)+firstRun, longestProof)
		}
		if !e.clock.Elapsed(proof, e.startOf(c)) {
			return wait(code, proof)
		}
	}
	if minReady := e.minReady(pod); minReady > 0 && (!pods.Ready(pod) || !e.clock.Reached(e.readySince(pod, containers[0]).Add(minReady))) {
		return wait(waits.PodNotAvailable, minReady)
	}
	return pass()
}

// startOf is 0 for a container that is not running.
func (e *evaluation) startOf(c corev1.ContainerStatus) observed.Instant {
	return e.seen.Running[pods.ContainerID(c)]
}

// minReady returns the minReadySeconds of the pod's DaemonSet. It is 0 after the release, when the DaemonSets are no longer listed.
func (e *evaluation) minReady(pod *corev1.Pod) time.Duration {
	key := pods.DaemonSet(pod)
	if i := slices.IndexFunc(e.in.DaemonSets, func(ds *appsv1.DaemonSet) bool { return scheduling.Key(ds) == key }); i >= 0 {
		return time.Duration(e.in.DaemonSets[i].Spec.MinReadySeconds) * time.Second
	}
	return 0
}

// readySince goes by a container's start if the condition's time cannot be right, as after the clock has been stepped.
func (e *evaluation) readySince(pod *corev1.Pod, c corev1.ContainerStatus) observed.Instant {
	if since := e.seen.Instant(pods.ReadySince(pod)); since <= e.clock.Now.Add(observed.BootTimeDrift) {
		return max(since, e.startOf(c))
	}
	return e.startOf(c)
}

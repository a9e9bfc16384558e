package gate

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// blip is how long a pod may look unready after kubelet's restart. A new kubelet
// takes each probe as failed until it has run it, which takes milliseconds.
const blip = 3 * time.Second

// podsProblem is empty if any of a DaemonSet's pods is serving; there are two during a surge.
func (d *decision) podsProblem(pods []*corev1.Pod) Problem {
	var problem Problem
	for _, pod := range pods {
		if problem = d.podProblem(pod); problem == (Problem{}) {
			break
		}
	}
	return problem
}

func (d *decision) podProblem(pod *corev1.Pod) Problem {
	describe := fmt.Sprintf("see kubectl -n %s describe pod %s", pod.Namespace, pod.Name)
	if !podReady(pod) && !d.blipping(pod) {
		problem := explain(pod)
		return Problem{"pod " + pod.Name + " " + problem.Reason, cmp.Or(problem.Fix, describe)}
	}
	// After a reboot the API server still shows the dead pods as Ready.
	if source := d.seen.RunningSource; !source.Current {
		return Problem{"pod " + pod.Name + " cannot be confirmed as running: " + cmp.Or(source.Reason, "no answer yet"), source.Fix}
	}
	ids := containerIDs(pod)
	if len(ids) == 0 || slices.ContainsFunc(ids, func(id string) bool { return !d.seen.Running[id] }) {
		return Problem{"pod " + pod.Name + " is reported Ready, but its containers are not running", describe}
	}
	return Problem{}
}

// blipping reports whether an unready pod is only showing kubelet's restart.
func (d *decision) blipping(pod *corev1.Pod) bool {
	restart := &d.round.Restart
	ids := containerIDs(pod)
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

func podReady(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// containerIDs lists the containers that a serving pod is running, as the runtime names them.
func containerIDs(pod *corev1.Pod) []string {
	var ids []string
	add := func(status corev1.ContainerStatus) {
		_, id, _ := strings.Cut(status.ContainerID, "://")
		ids = append(ids, id)
	}
	for _, status := range pod.Status.InitContainerStatuses {
		if status.State.Running != nil {
			add(status)
		}
	}
	for _, status := range pod.Status.ContainerStatuses {
		add(status)
	}
	return ids
}

// explain says why a pod is not Ready, as the rest of a sentence that begins with its name.
func explain(pod *corev1.Pod) Problem {
	for _, status := range pod.Status.InitContainerStatuses {
		if done := status.State.Terminated; !status.Ready && (done == nil || done.ExitCode != 0) {
			return explainContainer(pod, "init container", status)
		}
	}
	for _, status := range pod.Status.ContainerStatuses {
		if !status.Ready {
			return explainContainer(pod, "container", status)
		}
	}
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodReady && c.Message != "" {
			return Problem{Reason: "is not Ready: " + c.Message}
		}
	}
	return Problem{Reason: "has not been started by kubelet"}
}

func explainContainer(pod *corev1.Pod, kind string, status corev1.ContainerStatus) Problem {
	logs := fmt.Sprintf("see kubectl -n %s logs %s -c %s", pod.Namespace, pod.Name, status.Name)
	waiting := cmp.Or(status.State.Waiting, &corev1.ContainerStateWaiting{})
	exit := cmp.Or(status.State.Terminated, status.LastTerminationState.Terminated)
	switch {
	case status.State.Running != nil && kind == "init container":
		return Problem{"is running init container " + status.Name, logs}
	case status.State.Running != nil:
		return Problem{"is not Ready: container " + status.Name + " has not passed its probe", logs}
	case strings.Contains(waiting.Reason, "Image"):
		// The message alternates between the error and a back-off notice; the pre-pull's status has the error.
		return Problem{Reason: "cannot pull the image " + status.Image}
	case exit != nil && (status.State.Terminated != nil || waiting.Reason == "CrashLoopBackOff"):
		return Problem{fmt.Sprintf("is crashing: %s %s ended with exit code %d (%s)", kind, status.Name, exit.ExitCode, exit.Reason), logs + " --previous"}
	case waiting.Message != "":
		return Problem{Reason: fmt.Sprintf("cannot start %s %s: %s", kind, status.Name, waiting.Message)}
	}
	return Problem{Reason: "is starting: pulling images or mounting volumes"}
}

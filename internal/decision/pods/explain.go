package pods

import (
	"cmp"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// Explain says why a pod is not Ready, and where to look.
func Explain(pod *corev1.Pod) (reason, fix string) {
	reason, fix = explain(pod)
	return "pod " + pod.Name + " " + reason, cmp.Or(fix, Describe(pod))
}

// Describe returns the advice to run kubectl describe on the pod.
func Describe(pod *corev1.Pod) string {
	return fmt.Sprintf("see kubectl -n %s describe pod %s", pod.Namespace, pod.Name)
}

func explain(pod *corev1.Pod) (reason, fix string) {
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
	if MarkedUnready(pod) {
		return "was marked not Ready with its Node, and kubelet has not reported on it since", ""
	}
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodReady && c.Message != "" {
			return "is not Ready: " + c.Message, ""
		}
	}
	return "has not been started by kubelet", ""
}

func explainContainer(pod *corev1.Pod, kind string, status corev1.ContainerStatus) (reason, fix string) {
	logs := fmt.Sprintf("see kubectl -n %s logs %s -c %s", pod.Namespace, pod.Name, status.Name)
	waiting := cmp.Or(status.State.Waiting, &corev1.ContainerStateWaiting{})
	exit := cmp.Or(status.State.Terminated, status.LastTerminationState.Terminated)
	switch {
	case status.State.Running != nil && kind == "init container":
		return "is running init container " + status.Name, logs
	case status.State.Running != nil:
		return "is not Ready: container " + status.Name + " has not passed its probe", logs
	case strings.Contains(waiting.Reason, "Image"):
		// The message alternates between the error and a back-off notice; the pre-pull's status has the error.
		return "cannot pull the image " + status.Image, ""
	case exit != nil && (status.State.Terminated != nil || waiting.Reason == "CrashLoopBackOff"):
		return fmt.Sprintf("is crashing: %s %s ended with exit code %d (%s)", kind, status.Name, exit.ExitCode, exit.Reason), logs + " --previous"
	case waiting.Message != "":
		return fmt.Sprintf("cannot start %s %s: %s", kind, status.Name, waiting.Message), ""
	}
	return "is starting: pulling images or mounting volumes", ""
}

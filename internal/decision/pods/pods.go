// Package pods reads what a pod's spec and status say. It is pure.
package pods

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeinit/nodeinit/internal/api"
)

// Ready reports whether kubelet says that the pod is Ready.
func Ready(pod *corev1.Pod) bool { return has(pod, corev1.PodReady) }

// MarkedUnready reports whether the pod is unready only because the node lifecycle controller marked it so. That controller marks each
// pod of a Node that is not Ready, but leaves the containers' statuses alone. Kubelet corrects the pod at a later sync.
func MarkedUnready(pod *corev1.Pod) bool {
	return !Ready(pod) && has(pod, corev1.ContainersReady) && GatesOpen(pod)
}

// GatesOpen reports whether the condition of each of the pod's readiness gates is true.
func GatesOpen(pod *corev1.Pod) bool {
	return !slices.ContainsFunc(pod.Spec.ReadinessGates, func(gate corev1.PodReadinessGate) bool { return !has(pod, gate.ConditionType) })
}

func has(pod *corev1.Pod, condition corev1.PodConditionType) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == condition && c.Status == corev1.ConditionTrue
	})
}

// ChangedAcross reports whether the pod's readiness changed after a moment, while a container with a probe was running from before that
// moment. If so, it returns the longest period of those probes. The times in a pod's status are whole seconds.
func ChangedAcross(pod *corev1.Pod, moment time.Time) (period time.Duration, across bool) {
	if slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.LastTransitionTime.Time.Before(moment.Truncate(time.Second))
	}) {
		return 0, false
	}
	statuses := slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		older := slices.ContainsFunc(statuses, func(s corev1.ContainerStatus) bool {
			return s.Name == c.Name && s.State.Running != nil && s.State.Running.StartedAt.Time.Before(moment)
		})
		for _, probe := range []*corev1.Probe{c.StartupProbe, c.ReadinessProbe} {
			if older && probe != nil {
				period, across = max(period, time.Duration(probe.PeriodSeconds)*time.Second), true
			}
		}
	}
	return period, across
}

// ReadySince is when the pod's Ready condition last changed, in whole seconds.
func ReadySince(pod *corev1.Pod) time.Time {
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodReady {
			return c.LastTransitionTime.Time
		}
	}
	return time.Time{}
}

// LastingContainers has the status of each container that a Ready pod runs: its sidecars and its regular ones.
func LastingContainers(pod *corev1.Pod) []corev1.ContainerStatus {
	sidecars := slices.DeleteFunc(slices.Clone(pod.Status.InitContainerStatuses), func(s corev1.ContainerStatus) bool { return s.State.Running == nil })
	return append(sidecars, pod.Status.ContainerStatuses...)
}

// Probed reports whether the named container must pass a probe to be ready.
func Probed(pod *corev1.Pod, container string) bool {
	return slices.ContainsFunc(slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers), func(c corev1.Container) bool {
		return c.Name == container && (c.ReadinessProbe != nil || c.StartupProbe != nil)
	})
}

// ContainerID is the runtime's name for a container.
func ContainerID(status corev1.ContainerStatus) string {
	_, id, _ := strings.Cut(status.ContainerID, "://")
	return id
}

// ContainerIDs returns the sorted IDs of the LastingContainers.
func ContainerIDs(pod *corev1.Pod) (ids []string) {
	for _, status := range LastingContainers(pod) {
		ids = append(ids, ContainerID(status))
	}
	slices.Sort(ids)
	return ids
}

// ByDaemonSet groups, by namespace/name, the pods that are, or may yet become, Ready.
func ByDaemonSet(pods []*corev1.Pod) map[string][]*corev1.Pod {
	groups := map[string][]*corev1.Pod{}
	for _, pod := range pods {
		if key := DaemonSet(pod); key != "" && Active(pod) && pod.DeletionTimestamp == nil {
			groups[key] = append(groups[key], pod)
		}
	}
	return groups
}

// DaemonSet returns the namespace/name of the pod's DaemonSet, or "" if it has none. Any API group's counts, such as OpenKruise's.
func DaemonSet(pod *corev1.Pod) string {
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil || owner.Kind != "DaemonSet" {
		return ""
	}
	return pod.Namespace + "/" + owner.Name
}

// Active reports whether the pod takes one of the node's slots.
func Active(pod *corev1.Pod) bool {
	return pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed
}

// ForToken returns the node's pod of nodeinit's own DaemonSet, to which a service account
// token can be bound, or nil. The pod need not be running.
func ForToken(bound []*corev1.Pod) *corev1.Pod {
	for _, pod := range bound {
		if pod.Namespace == api.Namespace && pod.Spec.ServiceAccountName == api.Name && pod.DeletionTimestamp == nil {
			return pod
		}
	}
	return nil
}

package pods

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Workload reports whether the pod is active and does not belong to the node, as static pods and DaemonSets' do.
func Workload(pod *corev1.Pod) bool {
	_, static := pod.Annotations[corev1.MirrorPodAnnotationKey]
	return Active(pod) && !static && DaemonSet(pod) == ""
}

// BeingEvicted reports whether someone has evicted the pod through the API, as a drain does, and it has yet to go.
func BeingEvicted(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp != nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.DisruptionTarget && c.Status == corev1.ConditionTrue && c.Reason == "EvictionByEvictionAPI"
	})
}

// cluster-autoscaler's annotations, by which a pod says whether it may be evicted, and which volumes it can lose.
const (
	safeToEvict        = "cluster-autoscaler.kubernetes.io/safe-to-evict"
	safeToEvictVolumes = safeToEvict + "-local-volumes"
)

// A Protection is why a drain leaves a workload where it is.
type Protection int

// The protections.
const (
	Unprotected Protection = iota
	NoController
	Annotated
	HasEmptyDir
)

// Protected says why a drain must not evict a workload.
func Protected(pod *corev1.Pod, deleteEmptyDirData bool) Protection {
	// Each key protects with any value but the one given here. Karpenter's also takes a duration.
	for key, unprotected := range map[string]string{
		safeToEvict:                   "true",
		"karpenter.sh/do-not-disrupt": "false",
	} {
		if value, set := pod.Annotations[key]; set && value != unprotected {
			return Annotated
		}
	}
	switch {
	case metav1.GetControllerOfNoCopy(pod) == nil:
		return NoController
	case !deleteEmptyDirData && pod.Annotations[safeToEvict] != "true" && wouldLoseData(pod):
		return HasEmptyDir
	}
	return Unprotected
}

func wouldLoseData(pod *corev1.Pod) bool {
	disposable := strings.FieldsFunc(pod.Annotations[safeToEvictVolumes], func(r rune) bool { return r == ',' || r == ' ' })
	return slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.EmptyDir != nil && !slices.Contains(disposable, v.Name) })
}

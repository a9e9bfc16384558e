package pods

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Workload reports whether the pod is active and does not belong to the node, as static pods and DaemonSets' do.
func Workload(pod *corev1.Pod) bool {
	_, static := pod.Annotations[corev1.MirrorPodAnnotationKey]
	// Any API group's DaemonSet, such as OpenKruise's, would only put its pod back.
	owner := metav1.GetControllerOfNoCopy(pod)
	return Active(pod) && !static && (owner == nil || owner.Kind != "DaemonSet")
}

// Evictable reports whether a drain may take the pod: a workload that something will replace, and that has not asked to stay.
func Evictable(pod *corev1.Pod) bool {
	// Each key protects with any value but the one given here. Karpenter's also takes a duration.
	for key, unprotected := range map[string]string{
		"cluster-autoscaler.kubernetes.io/safe-to-evict": "true",
		"karpenter.sh/do-not-disrupt":                    "false",
		"karpenter.sh/do-not-evict":                      "false",
	} {
		if value, set := pod.Annotations[key]; set && value != unprotected {
			return false
		}
	}
	return Workload(pod) && metav1.GetControllerOfNoCopy(pod) != nil
}

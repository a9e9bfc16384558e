package plan

import (
	"slices"
	"strings"

	"github.com/go-logr/logr"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	scheduling "k8s.io/component-helpers/scheduling/corev1"
)

// Taints that a new node carries only until something has started.
const (
	CloudProviderTaint = "node.cloudprovider.kubernetes.io/uninitialized"
	KarpenterTaint     = "karpenter.sh/unregistered"
)

func isPassing(key string, more []string) bool {
	switch key {
	case corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable, corev1.TaintNodeNetworkUnavailable,
		CloudProviderTaint, KarpenterTaint, "cni.istio.io/not-ready":
		return true
	}
	switch prefix, name, _ := strings.Cut(key, "/"); prefix {
	case "startup-taint.cluster-autoscaler.kubernetes.io", "ignore-taint.cluster-autoscaler.kubernetes.io", "readiness.k8s.io":
		return true
	default:
		// Cilium and the CSI drivers of AWS and Azure share this name.
		return name == "agent-not-ready" || slices.Contains(more, key)
	}
}

// Tolerates reports whether the DaemonSet gets a pod in spite of the taint.
func Tolerates(ds *appsv1.DaemonSet, taint corev1.Taint) bool {
	spec := &ds.Spec.Template.Spec
	return taint.Effect == corev1.TaintEffectPreferNoSchedule || toleratedByController(taint, spec.HostNetwork) || PodTolerates(spec, taint)
}

// PodTolerates goes by the pod's own tolerations alone.
func PodTolerates(spec *corev1.PodSpec, taint corev1.Taint) bool {
	// A toleration that compares numbers can only exist where the cluster has turned that on.
	return scheduling.TolerationsTolerateTaint(logr.Discard(), spec.Tolerations, &taint, true)
}

// toleratedByController covers the tolerations that the DaemonSet controller adds to each pod.
func toleratedByController(taint corev1.Taint, hostNetwork bool) bool {
	switch taint.Key {
	case corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable:
		return taint.Effect == corev1.TaintEffectNoExecute
	case corev1.TaintNodeDiskPressure, corev1.TaintNodeMemoryPressure, corev1.TaintNodePIDPressure, corev1.TaintNodeUnschedulable:
		return taint.Effect == corev1.TaintEffectNoSchedule
	case corev1.TaintNodeNetworkUnavailable:
		return hostNetwork && taint.Effect == corev1.TaintEffectNoSchedule
	}
	return false
}

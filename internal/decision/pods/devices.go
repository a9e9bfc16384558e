package pods

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// IsDevicePlugin reports whether the pod mounts kubelet's device-plugins directory. A mount of a
// parent directory does not count: every CSI driver has one.
func IsDevicePlugin(spec *corev1.PodSpec) bool {
	return slices.ContainsFunc(spec.Volumes, func(v corev1.Volume) bool {
		return v.HostPath != nil && slices.Contains(strings.Split(v.HostPath.Path, "/"), "device-plugins")
	})
}

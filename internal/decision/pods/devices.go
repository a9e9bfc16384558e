package pods

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// IsDevicePlugin goes by the directory's own name. A mount of one above it is no sign: every CSI driver has that.
func IsDevicePlugin(spec *corev1.PodSpec) bool {
	return slices.ContainsFunc(spec.Volumes, func(v corev1.Volume) bool {
		return v.HostPath != nil && slices.Contains(strings.Split(v.HostPath.Path, "/"), "device-plugins")
	})
}

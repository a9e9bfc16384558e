package pods

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// TakenHostPort returns a host port that the spec needs and that a bound pod already has,
// with that pod. holder is nil if there is no clash.
func TakenHostPort(spec *corev1.PodSpec, bound []*corev1.Pod) (port int32, holder *corev1.Pod) {
	for _, wanted := range hostPorts(spec) {
		clashes := func(other corev1.ContainerPort) bool {
			return other.HostPort == wanted.HostPort && other.Protocol == wanted.Protocol && (other.HostIP == wanted.HostIP || other.HostIP == "" || wanted.HostIP == "")
		}
		for _, pod := range bound {
			if Active(pod) && slices.ContainsFunc(hostPorts(&pod.Spec), clashes) {
				return wanted.HostPort, pod
			}
		}
	}
	return 0, nil
}

func hostPorts(spec *corev1.PodSpec) (ports []corev1.ContainerPort) {
	for _, c := range spec.Containers {
		for _, port := range c.Ports {
			// The API server defaults hostPort like this for a pod, but not for a pod template.
			if spec.HostNetwork {
				port.HostPort = port.ContainerPort
			}
			if port.Protocol = cmp.Or(port.Protocol, corev1.ProtocolTCP); port.HostPort != 0 {
				ports = append(ports, port)
			}
		}
	}
	return ports
}

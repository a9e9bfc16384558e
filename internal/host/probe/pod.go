package probe

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// longRunning lists the containers that a Ready pod runs: its sidecars and its regular containers.
func longRunning(pod *corev1.Pod) []*corev1.Container {
	var specs []*corev1.Container
	for i := range pod.Spec.InitContainers {
		if spec := &pod.Spec.InitContainers[i]; spec.RestartPolicy != nil && *spec.RestartPolicy == corev1.ContainerRestartPolicyAlways {
			specs = append(specs, spec)
		}
	}
	for i := range pod.Spec.Containers {
		specs = append(specs, &pod.Spec.Containers[i])
	}
	return specs
}

// statusOf returns the status of the container with this ID, or nil if the pod's status does not name that ID.
func statusOf(pod *corev1.Pod, id string) *corev1.ContainerStatus {
	for _, statuses := range [][]corev1.ContainerStatus{pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses} {
		for i := range statuses {
			if _, named, _ := strings.Cut(statuses[i].ContainerID, "://"); named == id {
				return &statuses[i]
			}
		}
	}
	return nil
}

func hasPostStart(spec *corev1.Container) bool {
	return spec.Lifecycle != nil && spec.Lifecycle.PostStart != nil
}

// runnable reports whether nodeinit can run the probe with the same result as kubelet. How kubelet treats unencrypted HTTP/2
// and gRPC over TLS depends on its feature gates.
func runnable(probe *corev1.Probe) bool {
	switch {
	case probe == nil, probe.Exec != nil:
		return false
	case probe.HTTPGet != nil:
		return probe.HTTPGet.Protocol == nil || *probe.HTTPGet.Protocol == corev1.HTTPProtocolHTTP1
	case probe.TCPSocket != nil:
		return true
	case probe.GRPC != nil:
		return probe.GRPC.Mode == nil || *probe.GRPC.Mode == corev1.GRPCProbeModePlaintext
	}
	return false
}

// endpointOf returns the host and port of a runnable probe. An empty host stands for the pod's address.
func endpointOf(probe *corev1.Probe) (host string, port intstr.IntOrString) {
	switch {
	case probe.HTTPGet != nil:
		return probe.HTTPGet.Host, probe.HTTPGet.Port
	case probe.TCPSocket != nil:
		return probe.TCPSocket.Host, probe.TCPSocket.Port
	}
	return "", intstr.FromInt32(probe.GRPC.Port)
}

// portNumber resolves a port. As in kubelet, a name is looked up only among the container's own ports.
func portNumber(port intstr.IntOrString, spec *corev1.Container) (int, error) {
	text := port.String()
	if i := slices.IndexFunc(spec.Ports, func(p corev1.ContainerPort) bool { return p.Name == text }); i >= 0 {
		return int(spec.Ports[i].ContainerPort), nil
	}
	number, err := strconv.ParseUint(text, 10, 16)
	if err != nil || number == 0 {
		return 0, fmt.Errorf("cannot find port %q in container %s", text, spec.Name)
	}
	return int(number), nil
}

// otherFamily reports whether one address is IPv4 and the other IPv6.
func otherFamily(a, b string) bool {
	return a != "" && b != "" && strings.Contains(a, ":") != strings.Contains(b, ":")
}

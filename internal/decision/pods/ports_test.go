package pods

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestTakenHostPort(t *testing.T) {
	spec := func(hostNetwork bool, port corev1.ContainerPort) corev1.PodSpec {
		return corev1.PodSpec{HostNetwork: hostNetwork, Containers: []corev1.Container{{Ports: []corev1.ContainerPort{port}}}}
	}
	bound := []*corev1.Pod{{Spec: spec(false, corev1.ContainerPort{ContainerPort: 80, HostPort: 9100, Protocol: corev1.ProtocolTCP})}}
	for name, c := range map[string]struct {
		spec corev1.PodSpec
		want int32
	}{
		"on the host's network": {spec(true, corev1.ContainerPort{ContainerPort: 9100}), 9100},
		"in its own":            {spec(false, corev1.ContainerPort{ContainerPort: 9100}), 0},
		"of another protocol":   {spec(false, corev1.ContainerPort{HostPort: 9100, Protocol: corev1.ProtocolUDP}), 0},
	} {
		if got, _ := TakenHostPort(&c.spec, bound); got != c.want {
			t.Errorf("%s: got %d", name, got)
		}
	}
}

package pods

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestWhatADrainTakes(t *testing.T) {
	const safeToEvict = "cluster-autoscaler.kubernetes.io/safe-to-evict"
	for _, c := range []struct {
		owner, key, value string
		phase             corev1.PodPhase
		emptyDirs         []string
		deleteData, want  bool
	}{
		{owner: "ReplicaSet", want: true},
		{owner: "Job", phase: corev1.PodSucceeded},
		{owner: "DaemonSet"},
		{owner: "Node", key: corev1.MirrorPodAnnotationKey},
		{key: safeToEvict, value: "true"},
		{owner: "StatefulSet", key: safeToEvict, value: "true", want: true},
		{owner: "StatefulSet", key: safeToEvict, value: "false"},
		{owner: "Job", key: "karpenter.sh/do-not-disrupt", value: "true"},
		{owner: "Job", key: "karpenter.sh/do-not-disrupt", value: "30m"},
		{owner: "Job", emptyDirs: []string{"a"}},
		{owner: "Job", emptyDirs: []string{"a"}, deleteData: true, want: true},
		{owner: "Job", emptyDirs: []string{"a"}, deleteData: true, key: safeToEvict, value: "false"},
		{owner: "Job", emptyDirs: []string{"a"}, key: safeToEvict, value: "true", want: true},
		{owner: "Job", emptyDirs: []string{"a", "b"}, key: safeToEvict + "-local-volumes", value: "a"},
		{owner: "Job", emptyDirs: []string{"a", "b"}, key: safeToEvict + "-local-volumes", value: "a, b", want: true},
	} {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{c.key: c.value}}, Status: corev1.PodStatus{Phase: c.phase}}
		if c.owner != "" {
			pod.OwnerReferences = []metav1.OwnerReference{{Kind: c.owner, Controller: new(true)}}
		}
		for _, name := range c.emptyDirs {
			pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}})
		}
		if got := Workload(pod) && Protected(pod, c.deleteData) == Unprotected; got != c.want {
			t.Errorf("%+v: got %t", c, got)
		}
	}
}

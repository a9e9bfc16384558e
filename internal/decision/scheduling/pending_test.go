package scheduling

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeinit/nodeinit/internal/api"
)

func amounts(pairs ...string) corev1.ResourceList {
	list := corev1.ResourceList{}
	for i := 0; i < len(pairs); i += 2 {
		list[corev1.ResourceName(pairs[i])] = resource.MustParse(pairs[i+1])
	}
	return list
}

func unschedulable(images string, requests corev1.ResourceList) *corev1.Pod {
	pod := &corev1.Pod{Status: corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodScheduled, Reason: corev1.PodReasonUnschedulable}}}}
	for image := range strings.FieldsSeq(images) {
		pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{Image: image})
	}
	pod.Spec.Containers[0].Resources.Requests = requests
	return pod
}

func heldNode() NewNode {
	node := Node("n", map[string]string{"pool": "a"}, []corev1.Taint{{Key: api.DefaultTaintKey, Effect: corev1.TaintEffectNoSchedule}})
	node.Status.Allocatable = amounts("cpu", "4", "pods", "1", "hugepages-2Mi", "0")
	return NewNode{Node: node, MaxPods: 110, Transient: []string{api.DefaultTaintKey}, Bound: []*corev1.Pod{unschedulable("cni", amounts("cpu", "1"))}}
}

func TestWhichPendingPodsWouldFit(t *testing.T) {
	const gpu = "nvidia.com/gpu"
	taint := func(n *NewNode, key string) {
		n.Spec.Taints = append(n.Spec.Taints, corev1.Taint{Key: key, Effect: corev1.TaintEffectNoSchedule})
	}
	request := func(p *corev1.Pod, pairs ...string) { p.Spec.Containers[0].Resources.Requests = amounts(pairs...) }
	tolerant := []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	for name, c := range map[string]struct {
		edit func(*NewNode, *corev1.Pod)
		fits bool
	}{
		"any":                         {func(*NewNode, *corev1.Pod) {}, true},
		"with a scheduling gate":      {func(_ *NewNode, p *corev1.Pod) { p.Status.Conditions[0].Reason = corev1.PodReasonSchedulingGated }, false},
		"being deleted":               {func(_ *NewNode, p *corev1.Pod) { p.DeletionTimestamp = new(metav1.Now()) }, false},
		"of a DaemonSet":              {func(_ *NewNode, p *corev1.Pod) { p.OwnerReferences = []metav1.OwnerReference{{Kind: "DaemonSet"}} }, false},
		"for another pool":            {func(_ *NewNode, p *corev1.Pod) { p.Spec.NodeSelector = map[string]string{"pool": "b"} }, false},
		"for Windows":                 {func(_ *NewNode, p *corev1.Pod) { p.Spec.OS = &corev1.PodOS{Name: corev1.Windows} }, false},
		"that lacks a toleration":     {func(n *NewNode, _ *corev1.Pod) { taint(n, "dedicated") }, false},
		"under a transient taint":     {func(n *NewNode, _ *corev1.Pod) { taint(n, "node.cilium.io/agent-not-ready") }, true},
		"that needs all that is left": {func(_ *NewNode, p *corev1.Pod) { request(p, "cpu", "3") }, true},
		"with a RuntimeClass's extra": {func(_ *NewNode, p *corev1.Pod) { request(p, "cpu", "3"); p.Spec.Overhead = amounts("cpu", "1m") }, false},
		"that needs huge pages":       {func(_ *NewNode, p *corev1.Pod) { request(p, "hugepages-2Mi", "2Mi") }, false},
		"for a GPU, with no sign":     {func(_ *NewNode, p *corev1.Pod) { request(p, gpu, "1") }, false},
		"for a GPU, by a taint":       {func(n *NewNode, p *corev1.Pod) { request(p, gpu, "1"); taint(n, gpu); p.Spec.Tolerations = tolerant }, true},
		"for a GPU, by a label": {func(n *NewNode, p *corev1.Pod) {
			request(p, gpu, "1")
			n.Labels["karpenter.k8s.aws/instance-gpu-count"] = "1"
		}, true},
		"for a GPU, by its selector": {func(_ *NewNode, p *corev1.Pod) {
			request(p, gpu, "1")
			p.Spec.NodeSelector = map[string]string{"pool": "a"}
		}, true},
		"for more GPUs than there are": {func(n *NewNode, p *corev1.Pod) {
			request(p, gpu, "2")
			n.Status.Allocatable[gpu] = resource.MustParse("1")
		}, false},
	} {
		node, pod := heldNode(), unschedulable("app", nil)
		c.edit(&node, pod)
		pending, waits := NewPendingPods(pod)
		if got := waits && len(node.Guess([]PendingPods{pending}, 8)) == 1; got != c.fits {
			t.Errorf("a pod %s: got %t", name, got)
		}
	}
}

func TestTheMostWantedImagesThatThereIsRoomFor(t *testing.T) {
	var pending []PendingPods
	for _, c := range []struct {
		images, cpu string
		count       int
	}{{"rare mesh", "1", 1}, {"web mesh", "2", 9}, {"huge", "8", 99}, {"api mesh", "2", 5}, {"batch", "1", 3}} {
		p, _ := NewPendingPods(unschedulable(c.images, amounts("cpu", c.cpu)))
		p.Count = c.count
		pending = append(pending, p)
	}
	for most, want := range map[int]string{8: "mesh web batch", 2: "mesh web"} {
		if got := strings.Join(heldNode().Guess(pending, most), " "); got != want {
			t.Errorf("with at most %d: got %s, want %s", most, got, want)
		}
	}
}

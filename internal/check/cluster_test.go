package check

import (
	"context"
	"errors"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

type fakeCluster struct {
	node            *corev1.Node
	pods            []*corev1.Pod
	running         map[string]bool
	drivers         []storagev1.CSINodeDriver
	err, runtimeErr error
	requests        int // for the CSINode
}

func (f *fakeCluster) Node(context.Context) (*corev1.Node, error)  { return f.node, f.err }
func (f *fakeCluster) Pods(context.Context) ([]*corev1.Pod, error) { return f.pods, f.err }

func (f *fakeCluster) Running(context.Context) (map[string]bool, error) {
	return f.running, f.runtimeErr
}

func (f *fakeCluster) CSINode(context.Context) (*storagev1.CSINode, error) {
	f.requests++
	return &storagev1.CSINode{Spec: storagev1.CSINodeSpec{Drivers: f.drivers}}, f.err
}

func TestResourceAndNodeCondition(t *testing.T) {
	node := &corev1.Node{Status: corev1.NodeStatus{
		Capacity:    corev1.ResourceList{"a/broken": resource.MustParse("1")},
		Allocatable: corev1.ResourceList{"a/gpu": resource.MustParse("4"), "a/broken": resource.MustParse("0")},
		Conditions: []corev1.NodeCondition{
			{Type: "Fine", Status: "True"}, {Type: "Deadlock", Status: "True", Reason: "TaskHung"}, {Type: "Unsure", Status: "Unknown"},
		},
	}}
	for keys, want := range map[string]string{
		"resource: {name: a/gpu}":                        "pass",
		"resource: {name: a/gpu, min: 4}":                "pass",
		"resource: {name: a/gpu, min: 8}":                "fail: has 4 allocatable a/gpu, and needs 8",
		"resource: {name: a/broken}":                     "fail: no allocatable a/broken",
		"resource: {name: a/absent}":                     "fail: no allocatable a/absent",
		"nodeCondition: {type: Fine}":                    "pass",
		"nodeCondition: {type: Deadlock, status: false}": "fail: Deadlock is True (TaskHung), not False",
		"nodeCondition: {type: Unsure}":                  "unknown: Unsure is Unknown",
		"nodeCondition: {type: Absent, status: false}":   "unknown: no condition Absent",
	} {
		expect(t, build(t, Env{Cluster: &fakeCluster{node: node}}, "%s", keys), want)
		expect(t, build(t, Env{Cluster: &fakeCluster{}}, "%s", keys), "unknown: not registered")
		expect(t, build(t, Env{Cluster: &fakeCluster{node: node, err: errors.New("refused")}}, "%s", keys), "unknown: refused")
	}
}

func TestDaemonSet(t *testing.T) {
	pod := func(namespace, name string, ready corev1.ConditionStatus) *corev1.Pod {
		return &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, OwnerReferences: []metav1.OwnerReference{
				{APIVersion: "apps/v1", Kind: "DaemonSet", Name: "cni", Controller: new(true)},
			}},
			Status: corev1.PodStatus{
				Phase:             corev1.PodRunning,
				Conditions:        []corev1.PodCondition{{Type: corev1.PodReady, Status: ready}},
				ContainerStatuses: []corev1.ContainerStatus{{ContainerID: "containerd://id"}},
			},
		}
	}
	ready, unready, running := pod("net", "cni-b", "True"), pod("net", "cni-a", "False"), map[string]bool{"id": true}
	leaving := ready.DeepCopy()
	leaving.DeletionTimestamp = &metav1.Time{}
	marked := unready.DeepCopy()
	marked.Status.ContainerStatuses[0].Ready = true
	marked.Status.Conditions = append(marked.Status.Conditions, corev1.PodCondition{Type: corev1.ContainersReady, Status: "True"})
	gated := marked.DeepCopy()
	gated.Spec.ReadinessGates = []corev1.PodReadinessGate{{ConditionType: "example.com/attached"}}
	for _, tc := range []struct {
		cluster fakeCluster
		want    string
	}{
		{fakeCluster{pods: []*corev1.Pod{ready}, running: running}, "pass"},
		{fakeCluster{pods: []*corev1.Pod{unready, ready}, running: running}, "pass"},
		{fakeCluster{pods: []*corev1.Pod{unready}, running: running}, "fail: cni-a"},
		{fakeCluster{pods: []*corev1.Pod{marked}, running: running}, "unknown: cni-a was marked not Ready with its Node"},
		{fakeCluster{pods: []*corev1.Pod{gated}, running: running}, "fail: cni-a"},
		{fakeCluster{pods: []*corev1.Pod{leaving, pod("other", "cni-c", "True")}, running: running}, "fail: net/cni has no pod"},
		{fakeCluster{pods: []*corev1.Pod{ready}}, "fail: its containers are not running"},
		{fakeCluster{pods: []*corev1.Pod{ready}, runtimeErr: errors.New("down")}, "unknown: cannot be confirmed"},
		{fakeCluster{err: errors.New("refused")}, "unknown: refused"},
	} {
		expect(t, build(t, Env{Cluster: &tc.cluster}, "daemonSet: {name: net/cni}"), tc.want)
	}
}

package fleet

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeinit/nodeinit/internal/api"
)

func TestFirstWorkloadsGoByWhatTheTimestampsShow(t *testing.T) {
	at := func(seconds int) metav1.Time { return metav1.NewTime(time.Unix(1e9+int64(seconds), 0)) }
	node := func(name string, phase api.Phase) Node {
		return Node{Name: name, Phase: phase, Object: &corev1.Node{ObjectMeta: metav1.ObjectMeta{CreationTimestamp: at(0)}}}
	}
	f := NewFirstPods([]Node{node("held", api.Released), node("stock", ""), node("idle", "")})
	for _, p := range []struct {
		node, owner             string
		created, started, ready int
		restarts                int32
	}{
		{"held", "DaemonSet", 1, 5, 10, 0}, {"held", "Job", -60, 12, 14, 0}, {"held", "Job", -60, 11, 12, 1},
		{"held", "DaemonSet", 900, 901, 902, 0}, {"held", "DaemonSet", 1, 5, 86400, 0},
		{"stock", "DaemonSet", 1, 20, 25, 0}, {"stock", "Job", -60, 8, 30, 0}, {"stock", "Job", 3, 26, 40, 0},
		{"idle", "DaemonSet", 1, 5, 10, 0}, {"idle", "Job", 600, 601, 602, 0}, {"unlisted", "Job", -60, 1, 2, 0},
	} {
		f.Add(&corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{CreationTimestamp: at(p.created), OwnerReferences: []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: p.owner, Name: "a", Controller: new(true)}}},
			Spec:       corev1.PodSpec{NodeName: p.node},
			Status: corev1.PodStatus{
				Phase:             corev1.PodRunning,
				Conditions:        []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue, LastTransitionTime: at(p.ready)}},
				ContainerStatuses: []corev1.ContainerStatus{{RestartCount: p.restarts, State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: at(p.started)}}}},
			},
		})
	}
	want := []FirstWorkloads{{Times{"with nodeinit", 1, 14, 14, 14, 14}, 1, 1, 0}, {Times{"without nodeinit", 1, 30, 30, 30, 30}, 2, 2, 1}}
	if diff := cmp.Diff(want, f.SumUp()); diff != "" {
		t.Error(diff)
	}
}

package health

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/decision/waits"
)

func check(t *testing.T, keys string) config.Check {
	t.Helper()
	cfg, err := config.Parse("c.yaml", []byte("{apiVersion: nodeinit/v1, kind: Config, checks: [{name: c, "+keys+"}]}"))
	if err != nil {
		t.Fatal(err)
	}
	return cfg.Checks[0]
}

func pod(name string, conditions ...corev1.PodConditionType) *corev1.Pod {
	p := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "net", Name: name, OwnerReferences: []metav1.OwnerReference{{Kind: "DaemonSet", Name: "cni", Controller: new(true)}}}}
	p.Spec.Containers = []corev1.Container{{ReadinessProbe: &corev1.Probe{}}}
	p.Status.Phase, p.Status.ContainerStatuses = corev1.PodRunning, []corev1.ContainerStatus{{ContainerID: "containerd://id"}}
	for _, condition := range conditions {
		p.Status.Conditions = append(p.Status.Conditions, corev1.PodCondition{Type: condition, Status: corev1.ConditionTrue})
	}
	return p
}

func healthyNode() *observed.State {
	current := observed.Source{Current: true}
	return &observed.State{
		NodeSource: current, PodSource: current, RunningSource: current, Kubelet: observed.Kubelet{Running: true},
		Pods: []*corev1.Pod{pod("cni-b", corev1.PodReady)}, Running: map[string]observed.Instant{"id": 1},
		Node: &corev1.Node{Status: corev1.NodeStatus{
			Allocatable: corev1.ResourceList{"a/gpu": resource.MustParse("4"), "a/broken": resource.MustParse("0")},
			Conditions:  []corev1.NodeCondition{{Type: corev1.NodeReady, Status: "True"}, {Type: "Deadlock", Status: "True"}, {Type: "Unsure", Status: "Unknown"}},
		}},
	}
}

func TestChecksOfClusterObjects(t *testing.T) {
	const cni = "daemonSet: {name: net/cni}"
	withPods := func(pods ...*corev1.Pod) func(*observed.State) { return func(s *observed.State) { s.Pods = pods } }
	for _, c := range []struct {
		keys    string
		change  func(*observed.State)
		outcome observed.Outcome
		code    waits.Code
	}{
		{"resource: {name: a/gpu, min: 4}", nil, observed.Pass, ""},
		{"resource: {name: a/gpu, min: 8}", nil, observed.Fail, waits.TooLittleResource},
		{"resource: {name: a/broken}", nil, observed.Fail, waits.NoResource},
		{"resource: {name: a/gpu}", func(s *observed.State) { s.BootID = "the next" }, observed.Unknown, waits.NotReported},
		{"resource: {name: a/gpu}", func(s *observed.State) { s.NodeSource.Current = false }, observed.Unknown, waits.NotReported},
		{"nodeCondition: {type: Deadlock}", nil, observed.Pass, ""},
		{"nodeCondition: {type: Deadlock, status: false}", nil, observed.Fail, waits.WrongCondition},
		{"nodeCondition: {type: Unsure}", nil, observed.Unknown, waits.WrongCondition},
		{"nodeCondition: {type: Absent, status: false}", nil, observed.Unknown, waits.NoCondition},
		{cni, nil, observed.Pass, ""},
		{cni, withPods(pod("cni-a"), pod("cni-b", corev1.PodReady)), observed.Pass, ""},
		{cni, withPods(pod("cni-a")), observed.Fail, waits.Reported},
		{cni, withPods(pod("cni-a"), pod("cni-b", corev1.ContainersReady)), observed.Unknown, waits.Reported},
		{cni, withPods(), observed.Fail, waits.CheckFindsNoPod},
		{cni, func(s *observed.State) { s.Running = nil }, observed.Fail, waits.PodNotRunning},
		{cni, func(s *observed.State) { s.RunningSource.Current = false }, observed.Unknown, waits.PodNotConfirmed},
		{cni, func(s *observed.State) { s.Node.Status.Conditions[0].Status = "Unknown" }, observed.Unknown, waits.KubeletSilent},
	} {
		seen := healthyNode()
		if c.change != nil {
			c.change(seen)
		}
		if got := CheckOnce(check(t, c.keys), seen, observed.Instant(time.Hour)); got.Outcome != c.outcome || got.Code != c.code {
			t.Errorf("%s: got %+v, want the outcome %d and the code %q", c.keys, got, c.outcome, c.code)
		}
	}
}

// The loop decides at each change of any pod, which must not bring a threshold nearer.
func TestAThresholdTakesItsIntervals(t *testing.T) {
	for _, busy := range []bool{false, true} {
		seen, in := healthyNode(), Input{Released: true, Checks: []config.Check{check(t, "interval: 10s, failureThreshold: 3, nodeCondition: {type: Deadlock}")}}
		clock := observed.Clock{Now: observed.Instant(61 * time.Second)}
		_, state := Evaluate(config.Config{}, seen, in, State{}, &clock)
		if clock.WakeAt != 0 {
			t.Errorf("a check that passes wakes the loop at %d", clock.WakeAt)
		}
		for seen.Node.Status.Conditions[1].Status = "False"; ; clock.WakeAt = 0 {
			if _, state = Evaluate(config.Config{}, seen, in, state, &clock); state.Checks["c"].Failing || clock.WakeAt == 0 {
				break
			} else if busy {
				clock.WakeAt = min(clock.WakeAt, clock.Now.Add(time.Second))
			}
			clock.Now = clock.WakeAt
		}
		if !state.Checks["c"].Failing || time.Duration(clock.Now) != 90*time.Second {
			t.Errorf("busy=%t: at %s it is %+v", busy, time.Duration(clock.Now), state.Checks["c"])
		}
	}
}

func TestAReadinessFlapIsIgnoredOnlyAfterAPlannedRestart(t *testing.T) {
	for _, planned := range []bool{true, false} {
		seen, clock := healthyNode(), observed.Clock{Now: 1}
		seen.Kubelet.ReducedMaxPods, seen.DaemonSetSource.Current = 16, true
		_, state := Evaluate(config.Default(), seen, Input{}, State{}, &clock)
		seen.Kubelet.ReducedMaxPods, seen.Pods[0].Status.Conditions = 0, nil
		for _, want := range []bool{planned, false} {
			var verdicts Verdicts
			if verdicts, state = Evaluate(config.Default(), seen, Input{PlannedRestart: planned}, state, &clock); verdicts.DaemonSets[0].Passes() != want {
				t.Errorf("planned=%t: at %s, got %+v", planned, time.Duration(clock.Now), verdicts.DaemonSets[0].Verdict)
			}
			clock.Now = clock.Now.Add(Flap)
		}
	}
}

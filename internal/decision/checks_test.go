package decision_test

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
)

// addCheck configures a check, which has not been tried yet.
func (w *world) addCheck(name string, whenFailing config.WhenFailing) *config.Check {
	w.cfg.Checks = append(w.cfg.Checks, config.Check{
		Name: name, WhenFailing: whenFailing, Condition: "Healthy" + name, Interval: 10 * time.Second, FailureThreshold: 3, SuccessThreshold: 1,
	})
	return &w.cfg.Checks[len(w.cfg.Checks)-1]
}

var held = observed.Lease{Held: true, Lasting: true}

type outcome = observed.Outcome

const passed, failed, unknown = observed.Pass, observed.Fail, observed.Unknown

// attempt makes attempts at a check, each followed by all that the loop can do.
func (w *world) attempt(name string, outcomes ...outcome) {
	for _, o := range outcomes {
		w.tally(name, o)
		w.settle()
	}
}

func (w *world) tally(name string, o outcome) {
	reason := map[outcome]string{failed: "is down", unknown: "cannot tell"}[o]
	w.seen.Checks[name] = observed.CheckResult{Attempts: w.seen.Checks[name].Add(o), Reason: reason, Began: w.now, Ended: w.now}
}

// working is a released node with one check, a, that passes.
func working(t *testing.T, whenFailing config.WhenFailing) *world {
	w := newWorld(t)
	w.addCheck("a", whenFailing)
	w.boot().attempt("a", passed, passed)
	w.wantPhase(api.Released)
	w.events = nil
	return w
}

func (w *world) addWorkload(name string) *corev1.Pod {
	pod := w.bind("work", name)
	pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: name, Controller: new(true)}}
	return pod
}

func (w *world) wantEvictions(names ...string) {
	w.t.Helper()
	var got []string
	for _, pod := range w.want.Evict {
		got = append(got, pod.Name)
	}
	if !slices.Equal(got, names) {
		w.t.Fatalf("the evictions are %v, want %v", got, names)
	}
}

func (w *world) wantLeases(taint, drain bool) {
	w.t.Helper()
	if w.want.TaintLease != taint || w.want.DrainLease != drain {
		w.t.Fatalf("it asks for a Lease to taint: %t, and to drain: %t", w.want.TaintLease, w.want.DrainLease)
	}
}

func TestChecksMustPassAfreshAfterTheRestart(t *testing.T) {
	w := newWorld(t)
	w.addCheck("a", config.Report)
	w.boot().attempt("a", unknown)
	w.wantPhase(api.Holding, "check a: cannot tell")
	w.attempt("a", passed)
	w.wantPhase(api.Uncapping, "check a must pass once more")
	w.attempt("a", failed)
	w.wantPhase(api.Holding, "check a: is down")
	w.attempt("a", passed)
	w.wantPhase(api.Released)
}

func TestThresholds(t *testing.T) {
	for name, c := range map[string]struct {
		outcomes []outcome
		status   corev1.ConditionStatus
		phase    api.Phase
	}{
		"too few failures":        {[]outcome{failed, failed, passed, passed, failed, failed}, corev1.ConditionTrue, api.Released},
		"enough":                  {[]outcome{failed, failed, failed}, corev1.ConditionFalse, api.Degraded},
		"too few passes":          {[]outcome{failed, failed, failed, passed}, corev1.ConditionFalse, api.Degraded},
		"a recovery":              {[]outcome{failed, failed, failed, passed, passed}, corev1.ConditionTrue, api.Released},
		"not knowing is no fault": {[]outcome{unknown, unknown, unknown}, corev1.ConditionUnknown, api.Released},
		"nor does it fix a fault": {[]outcome{failed, failed, failed, unknown, unknown, unknown}, corev1.ConditionUnknown, api.Degraded},
	} {
		t.Run(name, func(t *testing.T) {
			w := working(t, config.Report)
			w.cfg.Checks[0].SuccessThreshold = 2
			w.attempt("a", c.outcomes...)
			w.wantPhase(c.phase)
			w.wantNode(configuredPods)
			if got := w.want.Conditions[1]; got.Type != "Healthya" || got.Status != c.status {
				t.Errorf("the condition is %+v, want %s", got, c.status)
			}
		})
	}
}

func TestACheckThatWasGivenUpCountsOnlyOnceItHasPassed(t *testing.T) {
	w := newWorld(t)
	w.addCheck("a", config.TaintNode).Optional = true
	w.seen.TaintLease = held
	w.boot().attempt("a", failed)
	w.pass(w.cfg.Deadline.Optional)
	w.attempt("a", failed, failed, failed, failed)
	w.wantPhase(api.Released, "Gave up on check a")
	w.attempt("a", passed, failed, failed, failed)
	w.wantNode(configuredPods, status)
}

func TestBeforePullAndNodeSelector(t *testing.T) {
	w := newWorld(t, "ns/cni")
	w.addCheck("disk", config.Report).BeforePull = true
	gpu := w.addCheck("gpu", config.Report)
	gpu.BeforePull, gpu.NodeSelector = true, map[string]string{"pool": "gpu"}
	w.boot().attempt("disk", failed)
	if w.want.Pulls.Start || len(w.want.Checks) != 1 {
		t.Fatalf("it pulls %v, and checks %v", w.want.Pulls, w.want.Checks)
	}
	if w.attempt("disk", passed); !w.want.Pulls.Start {
		t.Error("it pulls nothing")
	}
}

func TestANodeGoesOnlyAsFarAsItsLeases(t *testing.T) {
	w := working(t, config.DrainNode)
	w.addWorkload("app")
	w.seen.TaintLease, w.seen.DrainLease = observed.Lease{Full: true, Size: 20}, observed.Lease{Full: true, Size: 3}
	w.attempt("a", failed, failed, failed)
	w.wantPhase(api.Degraded, "none of the 20 is free, so this node stays untainted")
	w.wantNode(configuredPods)
	w.wantLeases(true, false)

	w.seen.TaintLease = held
	w.settle()
	w.wantPhase(api.Degraded, "none of the 3 is free, so this node keeps its pods")
	w.wantNode(configuredPods, status)
	w.wantEvictions()

	w.seen.DrainLease = held
	w.settle()
	w.wantEvictions("app")
	w.attempt("a", unknown)
	w.wantEvictions()

	w.seen.Pods = w.seen.Pods[:1]
	w.settle()
	w.wantLeases(true, false)
	w.tally("a", passed)
	w.turn()
	w.wantLeases(true, false)
	w.settle()
	w.wantLeases(false, false)
	w.wantNode(configuredPods)
	w.wantEvents("CheckFailed", "NoLease", "Tainted", "NoLease", "Draining", "Drained", "CheckRecovered")
}

func TestADrainEnds(t *testing.T) {
	draining := func(t *testing.T) *world {
		w := working(t, config.DrainNode)
		w.addWorkload("app").Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
		w.seen.TaintLease, w.seen.DrainLease = held, held
		w.attempt("a", failed, failed, failed)
		w.wantEvictions("app")
		return w
	}
	t.Run("at its timeout", func(t *testing.T) {
		w := draining(t)
		w.pass(w.cfg.Drain.Timeout)
		w.settle()
		w.wantPhase(api.Degraded, "Gave up draining", "1 pod left")
		w.wantLeases(true, false)
		w.wantEvictions()
	})
	t.Run("though a pod that tolerates the taint comes back", func(t *testing.T) {
		w := draining(t)
		w.seen.Pods[1].UID = "its successor"
		w.settle()
		w.wantPhase(api.Degraded, "Drained.")
	})
	t.Run("when the operator releases the node", func(t *testing.T) {
		w := draining(t)
		w.annotate(api.OverrideRelease)
		w.attempt("a", failed, failed)
		w.wantPhase(api.Released)
		w.wantNode(configuredPods)
		w.wantEvictions()
	})
}

func TestObserveNeitherTaintsNorEvicts(t *testing.T) {
	w := working(t, config.DrainNode)
	w.cfg.Mode = config.Observe
	w.addWorkload("app")
	w.pass(time.Minute)
	w.attempt("a", failed, failed, failed)
	w.wantPhase(api.Degraded, "Only observing")
	w.wantLeases(false, false)
	w.wantNode(configuredPods)
}

func TestARestartKeepsTheChecksThatTheNodesLabelsSelect(t *testing.T) {
	w := working(t, config.TaintNode)
	w.edit(func(node *corev1.Node) { node.Labels = map[string]string{"pool": "gpu"} })
	w.cfg.Checks[0].NodeSelector, w.seen.TaintLease.Held = w.seen.Node.Labels, true
	w.attempt("a", failed, failed, failed)
	node := w.seen.Node
	w.seen.Node, w.seen.NodeSource, w.seen.Checks = nil, observed.Source{}, map[string]observed.CheckResult{}
	w.decide()
	w.seen.Node, w.seen.NodeSource.Current = node, true
	w.settle()
	w.wantNode(configuredPods, status)
}

func TestTheTaintDoesNotKeepAwayThePodThatWouldEndIt(t *testing.T) {
	w := working(t, config.TaintNode)
	w.cfg.Checks[0].DaemonSet, w.seen.TaintLease.Held = &config.DaemonSetCheck{Name: "ns/cni"}, true
	w.pass(time.Minute)
	w.runPod("ns/cni", false)
	w.intervals(3)
	w.wantNode(configuredPods, status)
	w.seen.Pods = w.seen.Pods[:1]
	w.settle()
	w.wantPhase(api.Degraded)
	w.wantNode(configuredPods)
}

func TestANodeThatRegainsItsLeaseDrainsAgain(t *testing.T) {
	w := working(t, config.DrainNode)
	w.seen.TaintLease, w.seen.DrainLease = held, held
	w.attempt("a", failed, failed, failed)
	w.wantPhase(api.Degraded, "Drained.")
	w.seen.TaintLease = observed.Lease{Full: true}
	w.settle()
	w.addWorkload("app")
	w.seen.TaintLease = held
	w.settle()
	w.wantEvictions("app")
}

func TestACheckThatHasNeverPassedDrainsNothing(t *testing.T) {
	w := newWorld(t).release()
	w.addWorkload("app")
	w.seen.TaintLease, w.seen.DrainLease = held, held
	w.addCheck("a", config.DrainNode)
	w.attempt("a", failed, failed, failed, failed)
	w.wantPhase(api.Degraded, "has never passed here")
	w.wantNode(configuredPods, status)
	w.wantEvictions()
	w.attempt("a", passed, failed, failed, failed)
	w.wantEvictions("app")
}

func TestChecksPauseWhileKubeletIsStoppedOrNew(t *testing.T) {
	for name, c := range map[string]struct {
		kind   config.Check
		pauses bool
	}{
		"daemonSet":           {config.Check{DaemonSet: &config.DaemonSetCheck{Name: "ns/cni"}}, true},
		"resource":            {config.Check{Resource: &config.ResourceCheck{Name: "a/gpu", Min: 1}}, true},
		"a registered driver": {config.Check{CSI: &config.CSICheck{Driver: "ebs"}}, true},
		"kubelet's condition": {config.Check{NodeCondition: &config.NodeConditionCheck{Type: "Ready", Status: "False"}}, true},
		"another's condition": {config.Check{NodeCondition: &config.NodeConditionCheck{Type: "KernelDeadlock", Status: "False"}}, false},
		"a driver's socket":   {config.Check{CSI: &config.CSICheck{}}, false},
	} {
		t.Run(name, func(t *testing.T) {
			w := working(t, config.Report)
			check := &w.cfg.Checks[0]
			check.DaemonSet, check.Resource, check.CSI, check.NodeCondition = c.kind.DaemonSet, c.kind.Resource, c.kind.CSI, c.kind.NodeCondition
			w.edit(func(node *corev1.Node) {
				node.Status.Conditions = append(node.Status.Conditions, corev1.NodeCondition{Type: "KernelDeadlock", Status: "True"})
			})
			w.stopKubelet()
			w.attempt("a", failed, failed, failed)
			w.intervals(3)
			if c.pauses {
				w.wantPaused(api.Released)
				w.startKubelet()
				w.attempt("a", failed)
				w.wantPaused(api.Released)
				w.intervals(4)
			}
			w.wantPhase(api.Degraded)
		})
	}
}

// intervals lets so many attempts at a check of the cluster come due.
func (w *world) intervals(n int) {
	for w.settle(); n > 0; n-- {
		w.pass(10 * time.Second)
		w.settle()
	}
}

func TestADaemonSetCheckPausesUntilANewKubeletHasProbed(t *testing.T) {
	for name, c := range map[string]struct {
		readyBefore      bool
		paused, inTheEnd api.Phase
	}{
		"a false Ready":    {false, api.Degraded, api.Released},
		"a readiness flap": {true, api.Released, api.Degraded},
	} {
		t.Run(name, func(t *testing.T) {
			w := working(t, config.Report)
			w.cfg.Checks[0].DaemonSet = &config.DaemonSetCheck{Name: "ns/cni"}
			w.runProbedPod("ns/cni", c.readyBefore)
			w.intervals(6)

			w.startKubelet()
			w.changeReadiness("ns/cni", !c.readyBefore)
			w.pass(14 * time.Second)
			w.settle()
			w.wantPaused(c.paused)
			w.intervals(3)
			w.wantPhase(c.inTheEnd)
		})
	}
}

func (w *world) wantPaused(phase api.Phase) {
	w.t.Helper()
	w.wantPhase(phase)
	if check := w.want.Checks[0]; !check.Paused() {
		w.t.Fatalf("it runs %+v", check)
	}
}

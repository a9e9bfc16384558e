package decision_test

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/decision/report"
	"github.com/nodeinit/nodeinit/internal/decision/scheduling"
)

const (
	closed   = startupKey + ":NoSchedule"
	softened = startupKey + ":PreferNoSchedule"
	onItsWay = corev1.TaintNodeNotReady + "=nodeinit:PreferNoSchedule"
)

// beforeWindow is a held node whose next turn opens a window for ns/logs.
func beforeWindow(t *testing.T) *world {
	w := newWorld(t)
	w.addDaemonSet("ns/logs").Spec.Template.Spec.Tolerations = nil
	return w.boot()
}

func (w *world) wantScheduling(cordoned bool, taints ...string) {
	w.t.Helper()
	var got []string
	for _, t := range w.seen.Node.Spec.Taints {
		got = append(got, t.ToString())
	}
	slices.Sort(got)
	slices.Sort(taints)
	if w.seen.Node.Spec.Unschedulable != cordoned || !slices.Equal(got, taints) || scheduling.HasCordonRecord(w.seen.Node) != slices.Contains(taints, onItsWay) {
		w.t.Fatalf("the Node has %+v and %v, want cordoned=%t and %v", w.seen.Node.Spec, w.seen.Node.Annotations, cordoned, taints)
	}
}

func TestAWindowClosesWhenThePodsAreBound(t *testing.T) {
	w := beforeWindow(t)
	w.turn()
	w.wantScheduling(true, softened, onItsWay)
	w.runPod("ns/logs", false)
	w.turn()
	w.wantScheduling(false, closed)
	w.settle()
	w.wantPhase(api.Holding, "DaemonSet ns/logs")
	w.release().wantEvents("Holding", "Released")
}

func TestNoCallComesBetweenTheReadAndTheWriteThatCloseAnOverdueWindow(t *testing.T) {
	w := beforeWindow(t)
	w.turn()
	w.pass(time.Minute)
	if request := w.decide().Write.Request; request != decision.ReadPods {
		t.Fatalf("the request is %d", request)
	}
	if timeout := w.saved.CallTimeout(w.now); timeout != 100*time.Millisecond {
		t.Errorf("the runtime may take %s", timeout)
	}
}

// pauseAfterAWindow lets a window pass in which no pod comes.
func (w *world) pauseAfterAWindow() time.Duration {
	w.t.Helper()
	w.turn()
	w.wantScheduling(true, softened, onItsWay)
	w.pass(1600 * time.Millisecond)
	w.turn()
	w.wantScheduling(false, closed)
	w.decide()
	closedAt := w.now
	for w.decide().Cordon != scheduling.SetCordon {
		w.now = w.want.WakeAt
	}
	return w.now.Sub(closedAt).Round(100 * time.Millisecond)
}

func TestWindowsBackOffWhileNoPodComes(t *testing.T) {
	w := beforeWindow(t)
	w.cfg.DaemonSets.Require = []string{"ns/logs"}
	var pauses []time.Duration
	for range 40 {
		pauses = append(pauses, w.pauseAfterAWindow())
	}
	if pauses[0] != time.Second || pauses[7] > 3*time.Second || pauses[39] != time.Minute || !slices.IsSorted(pauses) {
		t.Errorf("the pauses are %v", pauses)
	}
}

func TestAWindowWaitsForAControlPlaneThatIsBehind(t *testing.T) {
	for name, c := range map[string]struct {
		edit func(*world)
		want time.Duration
	}{
		"until no more pods come":       {func(*world) {}, 50 * time.Second},
		"not for an ignored DaemonSet":  {func(w *world) { w.cfg.DaemonSets.Ignore = []string{"ns/logs"} }, 2 * time.Second},
		"not once nodeinit is stopping": {func(w *world) { w.seen.Stopping = true }, 0},
	} {
		w := newWorld(t)
		w.addDaemonSet("ns/logs").Spec.Template.Spec.Tolerations = nil
		w.settle()
		w.pass(10 * time.Second)
		w.boot().turn()
		w.wantScheduling(true, softened, onItsWay)
		opened := w.now
		for c.edit(w); w.decide().Cordon == scheduling.SetCordon; {
			w.now = w.want.WakeAt
		}
		if got := w.now.Sub(opened).Round(time.Second); got != c.want {
			t.Errorf("%s: the window lasts %s, want %s", name, got, c.want)
		}
	}
}

func TestWhenNoWindowOpens(t *testing.T) {
	for name, arrange := range map[string]func(*world){
		"never":           func(w *world) { w.cfg.DaemonSets.CordonWindow = config.NoWindow },
		"Karpenter":       func(w *world) { w.seen.Node.Labels = map[string]string{"karpenter.sh/nodepool": "a"} },
		"another's taint": func(w *world) { w.setTaint("node.cilium.io/agent-not-ready", true) },
		"an override":     func(w *world) { w.annotate("release") },
		"a second, for a DaemonSet that is given up": func(w *world) {
			w.decide()
			w.pass(w.cfg.Deadline.Optional)
			w.decide()
		},
		"another party's cordon": func(w *world) { w.seen.Node.Spec.Unschedulable = true },
		"no token's pod":         func(w *world) { w.seen.Pods = nil },
		"pods are not current":   func(w *world) { w.seen.PodSource = observed.Source{} },
		"an eviction under way":  func(w *world) { w.evict(w.bind("work", "a")) },
		"the old pod is going": func(w *world) {
			pod := w.bind("ns", "logs-old")
			pod.DeletionTimestamp, pod.OwnerReferences = &metav1.Time{}, []metav1.OwnerReference{{Kind: "DaemonSet", Name: "logs", Controller: new(true)}}
		},
	} {
		w := beforeWindow(t)
		if arrange(w); w.decide().Cordon == scheduling.SetCordon {
			t.Errorf("%s: a window opens", name)
		}
	}
}

func (w *world) evict(pod *corev1.Pod) {
	pod.DeletionTimestamp = &metav1.Time{}
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue, Reason: "EvictionByEvictionAPI"}}
}

func TestWhoseCordonItIsAfterAWindow(t *testing.T) {
	cordonedBy := func(manager string) func(*world) {
		return func(w *world) {
			w.seen.Node.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: manager, FieldsV1: metav1.NewFieldsV1(`{"f:spec":{"f:unschedulable":{}}}`)}}
		}
	}
	taint := func(key string) func(*world) { return func(w *world) { w.setTaint(key, true) } }
	for name, c := range map[string]struct {
		meanwhile func(*world)
		kept      bool
	}{
		"nodeinit's own write":  {cordonedBy("nodeinit"), false},
		"a new cordon":          {cordonedBy("kubectl"), true},
		"the cordon's mirror":   {taint(corev1.TaintNodeUnschedulable), false},
		"a startup taint":       {taint("ebs.csi.aws.com/agent-not-ready"), false},
		"a machine that is off": {taint("node.cloudprovider.kubernetes.io/shutdown"), false},
		"an ordinary taint":     {taint("example.com/dedicated"), false},
		"a deprovisioning":      {taint("example.com/deprovisioning"), true},
		"Karpenter's drain":     {taint("karpenter.sh/disrupted"), true},
		"a scale-down":          {taint("ToBeDeletedByClusterAutoscaler"), true},
		"out of service":        {taint(corev1.TaintNodeOutOfService), true},
		"an eviction that is over before the write": {func(w *world) {
			w.evict(w.bind("work", "a"))
			w.decide()
			w.seen.Pods = w.seen.Pods[:1]
		}, true},
		"a reboot":        {func(w *world) { w.reboot() }, false},
		"another config":  {func(w *world) { w.cfg.Taint.LiftedBy = config.ByController }, false},
		"lost state":      {func(w *world) { w.saved = lostState() }, false},
		"a removed taint": {func(w *world) { w.setTaint(startupKey, false) }, false},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.seen.Kubelet.Taints = []corev1.Taint{{Key: "dedicated", Effect: corev1.TaintEffectNoSchedule}}
			w.addDaemonSet("ns/logs").Spec.Template.Spec.Tolerations = []corev1.Toleration{{Key: "dedicated", Operator: corev1.TolerationOpExists}}
			w.boot().turn()
			w.wantScheduling(true, "dedicated:NoSchedule", softened, onItsWay)
			c.meanwhile(w)
			w.pass(2 * time.Second)
			w.turn()
			node, warned := w.seen.Node, slices.ContainsFunc(w.events, func(e report.Event) bool { return e.Reason == "CordonKept" })
			if node.Spec.Unschedulable != c.kept || warned != c.kept || scheduling.HasCordonRecord(node) || slices.ContainsFunc(node.Spec.Taints, soft) {
				t.Errorf("the Node has %+v and %v, after %v", node.Spec, node.Annotations, w.events)
			}
		})
	}
}

func TestAWindowWaitsForAnotherPartysCordon(t *testing.T) {
	w := beforeWindow(t)
	w.decide()
	w.seen.Node.Spec.Unschedulable = true // The write that opens the window has met a conflict.
	for range 3 {
		w.pass(2 * time.Second)
		w.turn()
		w.wantScheduling(true, closed)
	}
	w.wantPhase(api.Holding, "someone else has the node cordoned")
	w.seen.Node.Spec.Unschedulable = false
	w.turn()
	w.wantScheduling(true, softened, onItsWay)
}

func TestAWindowsTaintThatComesBackIsRemoved(t *testing.T) {
	w := newWorld(t).release()
	theirs := corev1.Taint{Key: corev1.TaintNodeNotReady, Effect: corev1.TaintEffectNoSchedule}
	w.seen.Node.Spec.Taints = []corev1.Taint{theirs, scheduling.CordonTaint}
	w.turn()
	w.wantScheduling(false, theirs.ToString())

	theirs.Effect = corev1.TaintEffectPreferNoSchedule
	w.seen.Node.Spec.Taints = []corev1.Taint{theirs}
	w.turn()
	w.wantScheduling(false, theirs.ToString())
}

func TestARefusedWindowHoldsNoNode(t *testing.T) {
	w := beforeWindow(t)
	w.seen.WindowRefused = api.Problem{Reason: "denied", Fix: "apply the manifests"}
	w.decide()
	w.pass(2 * time.Second)
	w.settle()
	w.wantPhase(api.Released, "do not tolerate the taint: ns/logs")
}

func TestAWindowRaisesMaxPodsFirst(t *testing.T) {
	w := newWorld(t)
	w.cfg.MaxPods.Startup = 2
	for _, key := range []string{"ns/a", "ns/b", "ns/c"} {
		w.addDaemonSet(key).Spec.Template.Spec.Tolerations = nil
	}
	w.boot().turn()
	if !w.seen.Node.Spec.Unschedulable || w.capacity() != 6 {
		t.Errorf("the Node has room for %d pods, and %+v", w.capacity(), w.seen.Node.Spec)
	}
}

func TestARefusedWindowDoesNotWaitForTheControlPlane(t *testing.T) {
	w := newWorld(t)
	w.addDaemonSet("ns/logs").Spec.Template.Spec.Tolerations = nil
	w.settle()
	w.pass(10 * time.Second)
	w.seen.WindowRefused, w.seen.TaintWrite = api.Problem{Reason: "denied"}, api.Problem{Reason: "denied"}
	w.boot().turn()
	w.pass(2 * time.Second)
	if w.decide().Cordon == scheduling.SetCordon {
		t.Error("the window is still asked for")
	}
}

func TestAPodThatNeverComesSaysNothingOfTheOthersLag(t *testing.T) {
	w := beforeWindow(t)
	for range 40 {
		w.turn()
		w.pass(time.Second / 2)
	}
	w.addDaemonSet("ns/prompt")
	w.turn()
	w.runPod("ns/prompt", false)
	if w.turn(); w.saved.Startup.Hold.Window.Lag > time.Second {
		t.Errorf("the lag is %s", w.saved.Startup.Hold.Window.Lag)
	}
}

package e2e

import (
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeinit/nodeinit/test/lab"
	"github.com/nodeinit/nodeinit/test/lab/history"
)

const noWindow = "daemonSets: {cordonWindow: never}\n"

// whenAWindowOpens gives the request that opens the node's first cordon window to handle.
func (s *scenario) whenAWindowOpens(handle func(call)) nodeOption {
	var seen atomic.Bool
	return s.withAPIFront(func(c call) {
		if c.step == "PATCH window" && seen.CompareAndSwap(false, true) {
			handle(c)
		} else {
			c.pass()
		}
	})
}

// bootIntoWindow returns with a window open, and nodeinit stopped until resume.
func (s *scenario) bootIntoWindow(options ...nodeOption) (n *node, resume func()) {
	opened := make(chan struct{})
	n = s.machine(append(options, s.withAPIFront(func(c call) {
		select {
		case <-opened:
			c.pass()
			return
		default:
		}
		if c.step != "PATCH window" {
			c.pass()
			return
		}
		// The write may meet a conflict.
		if c.apply(); n.object().Spec.Unschedulable {
			n.exec("systemctl", "kill", "--signal=STOP", "nodeinit")
			close(opened)
		}
		hangUp()
	}))...)
	n.powerOn()
	select {
	case <-opened:
	case <-time.After(patience):
		s.t.Fatal("no cordon window opened")
	}
	return n, func() { n.run("systemctl", "kill", "--signal=CONT", "nodeinit") }
}

// wantWindows waits until at least count cordon windows have closed.
func (n *node) wantWindows(count int) {
	n.s.t.Helper()
	n.s.eventually("cordon windows", func() error {
		windows := n.recorder.History().Windows()
		return unless(len(windows) >= count, "there have been %v", windows)
	})
}

func (n *node) wantClosedWindow(cordoned bool) {
	n.s.t.Helper()
	n.wantNode("to have no cordon window", func(object *corev1.Node) error {
		soft := slices.ContainsFunc(object.Spec.Taints, func(t corev1.Taint) bool { return t.Effect == corev1.TaintEffectPreferNoSchedule })
		return unless(object.Spec.Unschedulable == cordoned && !soft && object.Annotations[history.CordonAnnotation] == "", "it has %+v", object.Spec)
	})
}

func TestEveryDaemonSetStartsFirst(t *testing.T) {
	s := newScenario(t)
	s.service("cni")
	logs := s.service("logs", intolerant, unready)
	s.service("gpu", edited(func(ds *appsv1.DaemonSet) {
		ds.Spec.Template.Spec.Tolerations = []corev1.Toleration{{Key: "nvidia.com/gpu", Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoSchedule}}
	}))
	crowd := s.crowd(4)
	n := s.boot(withConfig("daemonSets: {require: [" + logs.ID() + "]}\nmaxPods: {startup: 2}"))
	first := logs.wantReady(n, false)
	n.wantHeld(logs.ID(), "has not passed its probe")
	n.wantEvent("CapRaised", "need 4 pods")
	n.wantClosedWindow(false)
	crowd.wantPending()
	must(t, contains(n.nodeinit("plan", "--labels", poolLabel+"="+s.name).Stdout, "required; gets its pod in the cordon window"))

	t.Log("a DaemonSet that is rolled, and one that is created, get another window")
	late := s.service("late", intolerant)
	s.kubectl("rollout", "restart", "daemonset", logs.Name)
	late.wantReady(n, true)
	s.eventually("the pod to be replaced", func() error { return unless(logs.wantReady(n, false).UID != first.UID, "it is not") })
	crowd.wantPending()

	logs.setReady(n, true)
	must(t, unless(!n.wantReleased("services are healthy").Spec.Unschedulable, "it is cordoned"))
	crowd.wantRunning()
	n.wantNoEvent("DaemonSetNotTolerant", time.Second)
}

func TestNoWindowOpensWithoutNeed(t *testing.T) {
	s := newScenario(t)
	s.service("cni")
	s.service("elsewhere", intolerant, notAwaited, selecting("gpu", "yes"))
	n := s.boot()
	n.wantReleased("services are healthy")
	must(t, unless(len(n.recorder.History().Windows()) == 0, "a window opened"))
}

// A network plugin may tolerate a Node that is not Ready, and nothing else.
func TestAWindowForWhatMakesTheNodeReady(t *testing.T) {
	s := newScenario(t)
	cni := s.service("cni", edited(func(ds *appsv1.DaemonSet) {
		ds.Spec.Template.Spec.Tolerations = []corev1.Toleration{{Key: corev1.TaintNodeNotReady, Operator: corev1.TolerationOpExists}}
	}))
	n := s.boot(withFile("/etc/cni/net.d/lab.conflist", ""))
	cni.wantReady(n, true)
	n.wantClosedWindow(false)
	n.wantHeld("Node: not Ready")
}

func TestAWindowDoesNotWaitForTheControlPlane(t *testing.T) {
	s := newScenario(t, ownCluster)
	logs, crowd := s.service("logs", intolerant), s.crowd(4)
	resumeControllers := make(chan func() error, 1)
	n := s.boot(s.whenAWindowOpens(func(c call) {
		resume, err := s.cluster.Stall("kube-controller-manager")
		if resumeControllers <- resume; err != nil {
			t.Error(err)
		}
		c.pass()
	}))
	n.wantWindows(2)
	n.wantHeld(logs.ID(), "no cordon window has given it a pod yet")

	resumeScheduler, err := s.cluster.Stall("kube-scheduler")
	must(t, err)
	must(t, (<-resumeControllers)())
	s.eventually("the pod to be created", func() error {
		pods, err := s.pods(metav1.ListOptions{LabelSelector: lab.ServiceLabel})
		return unless(len(pods) == 1, "there are %d: %v", len(pods), err)
	})
	n.wantClosedWindow(false)
	must(t, resumeScheduler())
	n.wantReleased("services are healthy")
	crowd.wantRunning()
}

func TestFaultsInAWindow(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(n *node, resume func()){
		"a lost reply": func(_ *node, resume func()) { resume() },
		"a crash":      func(n *node, _ func()) { n.run("systemctl", "kill", "--signal=KILL", "nodeinit") },
		"a power cut":  func(n *node, _ func()) { n.reboot() },
		"a stop": func(n *node, _ func()) {
			n.run("systemctl", "stop", "nodeinit")
			n.wantClosedWindow(false)
			n.run("systemctl", "start", "nodeinit")
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScenario(t)
			logs, crowd := s.service("logs", intolerant, unready), s.crowd(2)
			n, resume := s.bootIntoWindow()
			crowd.wantPending()
			fault(n, resume)
			n.wantClosedWindow(false)
			logs.setReady(n, true)
			n.wantReleased("services are healthy")
			crowd.wantRunning()
		})
	}
}

func TestOthersCordonsOutlastAWindow(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		meanwhile func(*node)
		sign      string
	}{
		"a scale-down": {func(n *node) { n.s.kubectl("taint", "node", n.Name, "ToBeDeletedByClusterAutoscaler=1:NoSchedule") }, "ToBeDeletedByClusterAutoscaler"},
		"kubectl drain": {func(n *node) {
			n.s.apply(`{apiVersion: v1, kind: Pod, metadata: {namespace: $NAMESPACE, name: app, finalizers: [example.com/slow]},
  spec: {nodeName: ` + n.Name + `, tolerations: [{operator: Exists}], hostNetwork: true, containers: [{name: app, image: ` + lab.AppImage + `}]}}`)
			n.s.eventually("the pod to run", func() error { return contains(n.s.kubectl("get", "pod", "app"), "Running") })
			_, err := n.s.cluster.Kubectl(n.s.ctx, "drain", n.Name, "--ignore-daemonsets", "--force", "--timeout=3s")
			must(n.s.t, unless(err != nil && strings.Contains(err.Error(), "timeout"), "the drain ended with %v", err))
		}, "/app has been evicted"},
		"a cordon of its own": {func(n *node) {
			n.recorder.Waive(history.NoEarlyRelease, "the operator opens the node")
			n.s.kubectl("uncordon", n.Name)
			n.s.kubectl("cordon", n.Name)
		}, "kubectl has cordoned it too"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScenario(t)
			logs := s.service("logs", intolerant)
			n, resume := s.bootIntoWindow()
			logs.wantReady(n, true)
			c.meanwhile(n)
			resume()
			n.wantWarning("CordonKept", c.sign, "kubectl uncordon "+n.Name)
			n.wantReleased()
			n.wantClosedWindow(true)
		})
	}
}

func TestAnOrdinaryTaintInAWindowIsNoDrain(t *testing.T) {
	s := newScenario(t)
	logs := s.service("logs", intolerant)
	n, resume := s.bootIntoWindow()
	logs.wantReady(n, true)
	s.kubectl("taint", "node", n.Name, "example.com/pool=db:NoSchedule")
	resume()
	n.wantReleased()
	n.wantClosedWindow(false)
}

// The test stands in for kubectl taint, which writes the list that it has read with no precondition.
func TestTheNotReadyTaintOfAWindowGoesIfItComesBack(t *testing.T) {
	s := newScenario(t)
	logs := s.service("logs", intolerant)
	n, resume := s.bootIntoWindow()
	logs.wantReady(n, true)
	stale := n.wantNode("to be in its window only", func(object *corev1.Node) error {
		notReady := corev1.Taint{Key: corev1.TaintNodeNotReady, Effect: corev1.TaintEffectNoSchedule}
		return unless(!slices.ContainsFunc(object.Spec.Taints, func(t corev1.Taint) bool { return t.MatchTaint(&notReady) }), "it is not Ready")
	}).Spec.Taints
	resume()
	n.wantReleased()
	n.recorder.Waive(history.NoHarm, "the test writes the window's taint")
	n.update(func(object *corev1.Node) { object.Spec.Taints = stale })
	n.wantReleased()
	n.wantClosedWindow(false)
}

func TestAWindowAfterAReboot(t *testing.T) {
	s := newScenario(t)
	gate := s.service("gate")
	n := s.boot()
	n.wantReleased()
	s.kubectl("cordon", n.Name) // As kured does, until the node is back.
	gate.setReady(n, false)
	n.reboot()
	n.wantStatusTaint(gate.ID())
	logs := s.service("logs", intolerant)
	n.run("systemctl", "restart", "nodeinit") // It lists the DaemonSets at once.
	n.wantStatusTaint(logs.ID(), "someone else has the node cordoned")
	n.wantClosedWindow(true)

	s.kubectl("uncordon", n.Name)
	logs.wantReady(n, true)
	n.wantClosedWindow(false)
	gate.setReady(n, true)
	must(t, unless(!n.wantReleased().Spec.Unschedulable, "it is cordoned"))
}

// The front stands for the policy of the last release, or for someone's webhook.
func TestARefusedWindowHoldsNoNode(t *testing.T) {
	s := newScenario(t)
	logs := s.service("logs", intolerant, notAwaited)
	n := s.boot(s.withAPIFront(func(c call) {
		if c.step == "PATCH window" {
			c.refuse(http.StatusUnprocessableEntity)
		} else {
			c.pass()
		}
	}))
	n.wantWarning("DaemonSetNotTolerant", logs.ID(), "the API server denies it: the test says no", "nodeinit manifests --apply")
	n.wantReleased("do not tolerate the taint: " + logs.ID())
	logs.wantReady(n, true)
}

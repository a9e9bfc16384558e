package sim

import (
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeinit/nodeinit/test/lab/history"
	"github.com/nodeinit/nodeinit/test/sim/apiserver"
)

const noWindow = "daemonSets: {cordonWindow: never}\n"

// window is an open cordon window, whose first write nodeinit has had no reply to. So nodeinit cannot close it yet.
type window struct {
	caughtCall
	reply *httptest.ResponseRecorder
}

func (w window) resume() { w.deliver(w.reply) }

// openWindow lets time pass until a cordon window is open on a Ready Node.
func (n *node) openWindow() window {
	n.s.t.Helper()
	for {
		write := n.catch(openWindow)
		w := window{write, write.apply()}
		if w.reply.Code == http.StatusOK {
			return w
		}
		w.resume() // It has met a conflict.
	}
}

// wantWindows waits until at least count cordon windows have closed.
func (n *node) wantWindows(count int) {
	n.s.t.Helper()
	n.s.eventually("cordon windows", func() error {
		windows := n.history().Windows()
		return unless(len(windows) >= count, "there have been %v", windows)
	})
}

func (n *node) wantClosedWindow(cordoned bool) {
	n.s.t.Helper()
	n.wantNode("to have no cordon window", func(object *corev1.Node) error { return hasNoWindow(object, cordoned) })
}

func hasNoWindow(object *corev1.Node, cordoned bool) error {
	soft := slices.ContainsFunc(object.Spec.Taints, func(t corev1.Taint) bool { return t.Effect == corev1.TaintEffectPreferNoSchedule })
	return unless(object.Spec.Unschedulable == cordoned && !soft && object.Annotations[history.CordonAnnotation] == "", "it has %+v", object.Spec)
}

// evictAPod is what kubectl drain does to a node that is cordoned already.
func (n *node) evictAPod() {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "app", Finalizers: []string{"example.com/slow"}},
		Spec:       corev1.PodSpec{NodeName: n.name, Tolerations: tolerating(""), Containers: []corev1.Container{{Name: "main"}}},
	}
	n.s.must(n.s.api.Create(pod))
	n.s.api.Evict(pod)
	n.s.pass(time.Millisecond)
}

func TestNoWindowOpensWithoutNeed(t *testing.T) {
	simulate(t, func(s *scenario) {
		s.service("cni")
		s.service("elsewhere", intolerant, notAwaited, selecting("gpu", "yes"))
		n := s.boot()
		n.wantReleased(healthy)
		s.require(len(n.calls(openWindow)) == 0, "a window opened")
	})
}

// A network plugin may tolerate a Node that is not Ready, and nothing else.
func TestAWindowForWhatMakesTheNodeReady(t *testing.T) {
	simulate(t, func(s *scenario) {
		cni := s.service("cni", func(svc *service) { svc.pod().Tolerations = tolerating(corev1.TaintNodeNotReady) })
		n := s.boot(withoutNetworkPlugin)
		cni.wantReady(n, true)
		n.wantClosedWindow(false)
		n.wantHeld("Node: not Ready")
	})
}

func TestAWindowDoesNotWaitForTheControlPlane(t *testing.T) {
	simulate(t, func(s *scenario) {
		logs, crowd := s.service("logs", intolerant), s.crowd(4)
		n := s.boot()
		w := n.openWindow()
		s.locked(func() { s.daemonSetsStalled = true })
		w.resume()
		n.wantWindows(2)
		n.wantHeld(logs.id(), "no cordon window has given it a pod yet")

		s.locked(func() { s.daemonSetsStalled, s.schedulerIsStalled = false, true })
		n.wantWindows(len(n.history().Windows()) + 2)
		s.require(slices.Max(n.history().Windows()) <= 2*time.Second, "the windows have lasted %v", n.history().Windows())
		s.require(slices.ContainsFunc(apiserver.List[*corev1.Pod](s.api), func(pod *corev1.Pod) bool { return ownerOf(pod) == logs.id() }), "the pod has not been created")

		s.locked(func() { s.schedulerIsStalled = false })
		n.wantReleased(healthy)
		crowd.wantRunning()
	})
}

func TestFaultsInAWindow(t *testing.T) {
	simulateEach(t, map[string]func(*node, window){
		"a lost reply": func(_ *node, w window) { w.drop() },
		"no reply":     func(*node, window) {},
		"a lost reply and a stalled watch": func(n *node, w window) {
			resume := n.stallWatches("nodes")
			defer resume()
			w.drop()
			n.s.pass(3 * time.Second)
			n.s.must(hasNoWindow(n.object(), false))
		},
		"a crash": func(n *node, _ window) {
			n.kill()
			n.s.pass(time.Minute)
			n.start()
		},
		"a crash that loses the state": func(n *node, _ window) {
			n.kill()
			n.s.must(n.store.Clear())
			n.start()
		},
		"a power cut": func(n *node, _ window) { n.reboot() },
		"a stop": func(n *node, _ window) {
			n.stop()
			n.s.must(hasNoWindow(n.object(), false))
			n.start()
		},
		"a closing write that fails": func(n *node, w window) {
			w.resume()
			n.catch(setTaint).drop()
		},
		"a closing write that hangs": func(n *node, w window) {
			w.resume()
			n.catch(setTaint)
			n.s.pass(4 * time.Second)
			n.s.must(hasNoWindow(n.object(), false))
		},
	}, func(s *scenario, fault func(*node, window)) {
		logs, crowd := s.service("logs", intolerant, unready), s.crowd(2)
		n := s.boot()
		fault(n, n.openWindow())
		n.wantClosedWindow(false)
		crowd.wantPending()
		logs.setReady(n, true)
		n.wantReleased(healthy)
		crowd.wantRunning()
	})
}

func TestAWindowThatOpensLateIsClosed(t *testing.T) {
	simulate(t, func(s *scenario) {
		s.service("logs", intolerant, unready)
		crowd := s.crowd(2)
		n := s.boot()
		// The write must find the Node as nodeinit has read it, long after nodeinit has given up on it.
		late := n.catch(openWindow)
		n.onRequest(func(c call) {
			if c.Method == http.MethodPatch {
				hangUp()
			}
			c.pass()
		})
		s.pass(10 * time.Second)
		s.require(late.apply().Code == http.StatusOK, "the late write has not taken effect")
		n.onRequest(nil)
		s.pass(time.Second)
		n.wantWindows(1)
		crowd.wantPending()
	})
}

func TestACordonJustBeforeAWindowIsKept(t *testing.T) {
	simulate(t, func(s *scenario) {
		logs := s.service("logs", intolerant)
		n := s.boot()
		opening := n.catch(openWindow)
		n.cordon(true)
		opening.proceed()
		n.wantHeld(logs.id(), "someone else has the node cordoned")
		n.wantAllThrough(time.Minute, func(object *corev1.Node) error { return hasNoWindow(object, true) })
		n.cordon(false)
		n.wantReleased(healthy)
	})
}

func TestOthersCordonsOutlastAWindow(t *testing.T) {
	type race struct {
		// meanwhile happens in the window, and must let nodeinit go on.
		meanwhile func(*node, window)
		sign      string
	}
	const scaleDown = "ToBeDeletedByClusterAutoscaler"
	cordonAgain := func(n *node) {
		n.waive("the operator opens the node", history.NoEarlyRelease)
		n.cordon(false)
		n.cordon(true)
	}
	simulateEach(t, map[string]race{
		"a scale-down":        {func(n *node, w window) { n.addTaint(scaleDown, corev1.TaintEffectNoSchedule); w.resume() }, scaleDown},
		"a drain":             {func(n *node, w window) { n.evictAPod(); w.resume() }, "/app has been evicted"},
		"a cordon of its own": {func(n *node, w window) { cordonAgain(n); w.resume() }, "kubectl has cordoned it too"},
		"a scale-down as the window closes": {func(n *node, w window) {
			w.resume()
			closing := n.catch(setTaint)
			n.addTaint(scaleDown, corev1.TaintEffectNoSchedule)
			closing.proceed()
		}, scaleDown},
		"a cordon while nodeinit is down": {func(n *node, _ window) { n.kill(); cordonAgain(n); n.start() }, "kubectl has cordoned it too"},
		"a drain that a late watch hides": {func(n *node, w window) {
			thaw, resume := n.freeze(), n.stallWatches("pods")
			w.resume()
			n.s.pass(5 * time.Second)
			n.evictAPod()
			thaw()
			n.s.pass(time.Second)
			resume()
		}, "/app has been evicted"},
	}, func(s *scenario, c race) {
		logs := s.service("logs", intolerant)
		n := s.boot()
		w := n.openWindow()
		s.pass(5 * reaction) // The pod is created and bound.
		c.meanwhile(n, w)
		n.wantWarning("CordonKept", c.sign, "kubectl uncordon "+n.name)
		logs.wantReady(n, true)
		s.must(hasNoWindow(n.wantReleased(), true))
	})
}

func TestAnOrdinaryTaintInAWindowIsNoDrain(t *testing.T) {
	simulate(t, func(s *scenario) {
		s.service("logs", intolerant)
		n := s.boot()
		w := n.openWindow()
		s.pass(5 * reaction)
		n.addTaint("example.com/pool", corev1.TaintEffectNoSchedule)
		w.resume()
		s.must(hasNoWindow(n.wantReleased(), false))
	})
}

// The test stands in for kubectl taint, which writes the list that it has read with no precondition.
func TestTheNotReadyTaintOfAWindowGoesIfItComesBack(t *testing.T) {
	simulate(t, func(s *scenario) {
		s.service("logs", intolerant)
		n := s.boot()
		w := n.openWindow()
		s.pass(5 * reaction)
		stale := n.object().Spec.Taints
		w.resume()
		n.wantReleased()
		n.waive("the test writes the window's taint", history.NoHarm)
		n.update(func(object *corev1.Node) { object.Spec.Taints = slices.Clone(stale) })
		n.wantReleased()
		n.wantClosedWindow(false)
	})
}

func TestAWindowAfterAReboot(t *testing.T) {
	simulate(t, func(s *scenario) {
		gate := s.service("gate")
		n := s.boot()
		n.wantReleased()
		n.cordon(true) // As kured does, until the node is back.
		gate.setReady(n, false)
		n.reboot()
		n.wantStatusTaint(gate.id())
		logs := s.service("logs", intolerant)
		s.must(hasNoWindow(n.wantStatusTaint(logs.id(), "someone else has the node cordoned"), true))

		n.cordon(false)
		logs.wantReady(n, true)
		n.wantClosedWindow(false)
		gate.setReady(n, true)
		s.must(hasNoWindow(n.wantReleased(), false))
	})
}

// The refusal stands for the policy of an earlier release, or for someone's webhook.
func TestARefusedWindowHoldsNoNode(t *testing.T) {
	simulateEach(t, map[string]int{"403": http.StatusForbidden, "422": http.StatusUnprocessableEntity}, func(s *scenario, code int) {
		logs := s.service("logs", intolerant, notAwaited)
		n := s.machine()
		n.onStep(openWindow, func(c call) { c.refuse(code) })
		n.powerOn()
		n.wantWarning("DaemonSetNotTolerant", logs.id(), "the API server denies it: the test says no", "nodeinit manifests --apply")
		n.wantReleased("do not tolerate the taint: " + logs.id())
		logs.wantReady(n, true)
	})
}

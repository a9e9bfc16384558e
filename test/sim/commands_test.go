package sim

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/cli/fleet"
	"github.com/nodeinit/nodeinit/internal/kube"
	"github.com/nodeinit/nodeinit/test/lab/history"
	"github.com/nodeinit/nodeinit/test/sim/apiserver"
)

// laptop is an operator's access to the cluster. Its commands return when the real ones would.
type laptop struct {
	s *scenario
	fleet.Cluster
	// before, if it is set, is called ahead of each request.
	before func(step string)
}

func (s *scenario) laptop() *laptop {
	l := &laptop{s: s}
	endpoint := apiserver.Listen(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			return
		}
		c := call{Request: r, body: string(body), w: w, api: s.api}
		if l.before != nil {
			l.before(stepOf(r, c.body))
		}
		c.pass()
	}))
	context.AfterFunc(s.ctx, endpoint.Close)
	user, err := kube.NewUser("sim", endpoint.Config("admin"))
	s.must(err)
	l.Cluster = fleet.Connect(s.ctx, user)
	return l
}

var (
	release      = fleet.Change{Override: "release", Timeout: 2 * time.Minute}
	forceRelease = fleet.Change{Override: "release", Timeout: 2 * time.Minute, Force: true}
	hold         = fleet.Change{Override: "hold", Timeout: 2 * time.Minute}
	undoHold     = fleet.Change{Timeout: 2 * time.Minute}

	byOperator = waive("the operator releases it", history.NoEarlyRelease)
)

// override runs nodeinit release or hold for one node, and requires whether that succeeds and each text in what it says.
func (l *laptop) override(change fleet.Change, n *node, done bool, texts ...string) {
	l.s.t.Helper()
	nodes, err := l.Named(l.s.ctx, n.name)
	l.s.must(err)
	result := l.Override(l.s.ctx, nodes, change)[0]
	l.s.require(result.Done == done, "the result is %+v", result)
	l.s.must(contains(result.Message, texts...))
}

func (l *laptop) wantStuck(n *node, texts ...string) {
	l.s.t.Helper()
	l.s.eventually("nodeinit nodes --stuck", func() error {
		nodes, err := l.Nodes(l.s.ctx, "")
		l.s.must(err)
		return contains(fleet.ByCause(fleet.Stuck(nodes), false, time.Now()), append(texts, n.name)...)
	})
}

// wantCause waits for the condition's reason, and requires the cause in the record of the boot.
func (n *node) wantCause(reason, cause string) {
	n.s.t.Helper()
	object := n.wantNode("to give the reason "+reason, func(object *corev1.Node) error { return contains(fmt.Sprint(object.Status.Conditions), " "+reason+" ") })
	n.s.must(contains(object.Annotations[api.BootAnnotation], `"cause":"`+cause+`"`))
}

func TestReleasingALiveNode(t *testing.T) {
	simulate(t, func(s *scenario) {
		cni := s.service("cni", unready)
		n, l := s.boot(byOperator), s.laptop()
		n.wantHeld(cni.id(), "has not passed its probe")
		l.override(fleet.Change{Override: "release", DryRun: true}, n, true, "would be released", cni.id())
		n.wantStillHeld(time.Minute)

		l.before = func(step string) {
			if step == removeTaint {
				t.Error("the command has removed the taint itself")
			}
		}
		l.override(release, n, true, "is released")
		s.must(n.isOpen(n.object()))
		n.wantCause("ReleasedByOverride", "Override")
		l.override(release, n, true, "is not held")
	})
}

func TestReleasingForADeadNodeinit(t *testing.T) {
	simulate(t, func(s *scenario) {
		cni := s.service("cni", unready)
		reduced := s.boot(byOperator, waive("the operator forces it", history.TaintGoesLast))
		full := s.boot(byOperator, withConfig("maxPods: {startup: none}"))
		for _, n := range s.nodes {
			n.wantHeld(cni.id())
			n.stop()
		}
		l := s.laptop()
		l.override(release, full, true, "is released: its taint was removed from here")
		s.must(full.isOpen(full.object()))

		l.override(release, reduced, false, "keeps its taint", "--force")
		reduced.wantStillHeld(time.Second)
		l.override(forceRelease, reduced, true, "removed from here")
		reduced.start()
		reduced.wantOpen()
		reduced.wantCause("ReleasedBySomeoneElse", "SomeoneElse")
	})
}

func TestReleasingANodeWhereNodeinitNeverRan(t *testing.T) {
	simulate(t, func(s *scenario) {
		n := s.machine(byOperator, withTaint(history.StartupKey, corev1.TaintEffectNoSchedule), withConfig("maxPods: {startup: none}"))
		n.onRequest(func(call) { hangUp() })
		n.powerOn()
		s.pass(10 * time.Second)
		n.kill()
		l := s.laptop()
		l.wantStuck(n, "has never started")
		l.override(hold, n, false, "nodeinit is not running there")
		l.override(release, n, true, "removed from here")
		s.must(n.isOpen(n.object()))
	})
}

func TestReleasingForADeadNodeinitKeepsAnothersTaint(t *testing.T) {
	simulate(t, func(s *scenario) {
		cni := s.service("cni", unready)
		n, l := s.boot(byOperator, withConfig("maxPods: {startup: none}")), s.laptop()
		n.wantHeld(cni.id())
		n.kill()
		theirs := sync.OnceFunc(func() {
			apiserver.Update(s.api, n.object(), "kubectl", func(object *corev1.Node) {
				object.Spec.Taints = append(object.Spec.Taints, corev1.Taint{Key: "example.com/theirs", Effect: corev1.TaintEffectNoSchedule})
			})
		})
		l.before = func(step string) {
			if step == removeTaint {
				theirs()
			}
		}
		l.override(release, n, true, "removed from here")
		s.require(hasTaint(n.wantOpen(), "example.com/theirs"), "the other party's taint is lost")
	})
}

func TestReleasingForANodeinitThatDiedInAWindow(t *testing.T) {
	simulateEach(t, map[string]func(*node){
		"alone":                             nil,
		"and someone has cordoned the node": func(n *node) { n.cordon(false); n.cordon(true) },
		"and a drain has evicted a pod":     (*node).evictAPod,
	}, func(s *scenario, takeOver func(*node)) {
		s.service("logs", intolerant, unready)
		n := s.boot(byOperator, withConfig("maxPods: {startup: none}"))
		n.openWindow()
		n.kill()
		if takeOver != nil {
			takeOver(n)
		}
		s.laptop().override(release, n, true, "removed from here")
		s.must(hasNoWindow(n.wantOpen(), takeOver != nil))
	})
}

func TestHoldingANode(t *testing.T) {
	simulateEach(t, map[string]bool{"whose nodeinit runs": false, "whose nodeinit is dead": true}, func(s *scenario, dead bool) {
		n, l := s.boot(), s.laptop()
		n.wantReleased()
		s.pass(time.Minute)
		var byCommand []string
		if dead {
			n.kill()
			byCommand = []string{"from here"}
		}
		l.override(hold, n, true, append(byCommand, "is held")...)
		crowd := s.crowd(1)
		crowd.wantPending()
		l.override(undoHold, n, true, byCommand...)
		s.must(n.isOpen(n.object()))
		crowd.wantRunning()
	})
}

func TestReleasingAllNodes(t *testing.T) {
	simulate(t, func(s *scenario) {
		cni := s.service("cni", unready)
		live, dead, onHold := s.boot(byOperator), s.boot(byOperator, withConfig("maxPods: {startup: none}")), s.boot()
		for _, n := range s.nodes {
			n.wantHeld(cni.id())
		}
		dead.kill()
		onHold.setOverride("hold")
		l := s.laptop()
		results, err := l.ReleaseAll(s.ctx, time.Now().Add(30*time.Minute), release)
		s.must(err)
		s.require(len(results) == 2 && results[0].Done && results[0].Message == "is released" && results[1].Done, "the results are %+v", results)
		live.wantCause("ReleasedByOverride", "Override")
		s.must(dead.isOpen(dead.object()))
		onHold.wantStillHeld(time.Minute)

		t.Log("a node that boots is released, until the override is removed")
		s.boot(byOperator).wantReleased("by the override on DaemonSet", "without waiting for")
		s.must(l.EndReleaseAll(s.ctx))
		later := s.boot()
		later.wantHeld(cni.id())
		later.wantStillHeld(time.Minute)
	})
}

func TestTheOverrideForAllNodesEnds(t *testing.T) {
	simulate(t, func(s *scenario) {
		cni := s.service("cni", unready)
		_, err := s.laptop().ReleaseAll(s.ctx, time.Now().Add(30*time.Minute), release)
		s.must(err)
		s.pass(31 * time.Minute)
		n := s.boot()
		n.wantWarning("OverrideIgnored", "it ended at")
		n.wantHeld(cni.id())
		n.wantStillHeld(time.Minute)
	})
}

func TestAMisspeltOverride(t *testing.T) {
	simulate(t, func(s *scenario) {
		n := s.boot()
		n.wantReleased()
		n.setOverride("released")
		n.wantWarning("OverrideIgnored", `"released"`, "use release or hold")
		n.wantStatus(`\"released\"`)
		n.setOverride("Hold")
		n.wantStatusTaint("nodeinit/override=hold")
	})
}

func TestClearingAReleaseErasesNoHold(t *testing.T) {
	simulate(t, func(s *scenario) {
		n := s.boot()
		n.wantReleased()
		s.pass(time.Minute)
		thaw := n.freeze()
		n.setOverride("release")
		time.AfterFunc(time.Second, thaw)
		clearing := n.catch("PATCH status")
		s.must(contains(clearing.body, `"nodeinit/override":null`))
		n.setOverride("hold")
		clearing.proceed()
		n.wantStatusTaint("nodeinit/override=hold")
	})
}

func TestUninstallLeavesNothingInTheCluster(t *testing.T) {
	simulateEach(t, map[string]func(*node){
		"a held node": func(n *node) { n.breakCheck(); n.powerOn(); n.wantHeld("check ok") },
		"a tainted node": func(n *node) {
			n.powerOn()
			n.wantReleased()
			n.breakCheck()
			n.wantStatusTaint()
			n.wantLeases("taint")
		},
		"a node in a window": func(n *node) { n.s.service("logs", intolerant); n.powerOn(); n.openWindow(); n.kill(); n.start() },
		"lost replies": func(n *node) {
			n.breakCheck()
			n.powerOn()
			n.wantHeld("check ok")
			n.onStep(removeTaint, func(c call) { c.apply(); hangUp() })
		},
	}, func(s *scenario, arrange func(*node)) {
		n := s.machine(withCheck("taint", ""), waive("uninstall lets go", history.NoEarlyRelease))
		arrange(n)
		s.must(n.uninstall(time.Minute))
		object := n.object()
		s.must(errors.Join(n.isOpen(object), hasNoWindow(object, false)))
		left := fmt.Sprint(object.Labels, object.Annotations, object.Status.Conditions)
		s.require(!strings.Contains(strings.ToLower(left), "nodeinit"), "the Node still has %s", left)
		n.wantLeases()
	})
}

func TestAnUninstallThatCannotRemoveTheTaintFails(t *testing.T) {
	simulate(t, func(s *scenario) {
		cni := s.service("cni", unready)
		n := s.boot()
		n.wantHeld(cni.id())
		n.onStep(removeTaint, func(c call) { c.refuse(http.StatusInternalServerError) })
		s.must(contains(fmt.Sprint(n.uninstall(30*time.Second)), "cannot undo nodeinit's changes"))
		n.wantHeld("is being uninstalled", "run nodeinit uninstall again")

		t.Log("the service goes on where it was")
		n.onRequest(nil)
		n.start()
		n.wantHeld(cni.id())
		n.wantStillHeld(time.Minute)
		cni.setReady(n, true)
		n.wantReleased(healthy)
	})
}

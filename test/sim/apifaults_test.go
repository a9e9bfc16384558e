package sim

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeinit/nodeinit/test/sim/apiserver"
)

const healthy = "services are healthy"

func TestAnAPIServerThatMisbehaves(t *testing.T) {
	refuse := func(code int) func(call) { return func(c call) { c.refuse(code) } }
	simulateEach(t, map[string]func(call){
		"401": refuse(401), "403": refuse(403), "409": refuse(409), "422": refuse(422), "429": refuse(429), "500": refuse(500),
		"slow":          func(c call) { time.Sleep(2 * time.Second); c.pass() },
		"lost requests": func(call) { hangUp() },
		"lost replies and cut watches": func(c call) {
			if !strings.HasPrefix(c.step, "WATCH") {
				c.apply()
			}
			hangUp()
		},
	}, func(s *scenario, fault func(call)) {
		s.service("cni")
		crowd := s.crowd(2)
		n := s.machine()
		// Each kind of request meets the fault twice.
		n.onRequest(func(c call) {
			if c.nth <= 2 {
				fault(c)
			} else {
				c.pass()
			}
		})
		n.powerOn()
		n.wantReleased(healthy)
		crowd.wantRunning()
	})
}

func TestA429IsWaitedOut(t *testing.T) {
	simulate(t, func(s *scenario) {
		n := s.machine()
		n.onStep(removeTaint, func(c call) {
			if c.nth == 1 {
				c.refuse(http.StatusTooManyRequests)
			} else {
				c.pass()
			}
		})
		n.powerOn()
		n.wantReleased()
		tries := n.calls(removeTaint)
		s.require(tries[1].at.Sub(tries[0].at) >= retryAfter, "asked to wait for %s, it came back after %s", retryAfter, tries[1].at.Sub(tries[0].at))
	})
}

func TestAnEventWhoseReplyIsLostIsNotDoubled(t *testing.T) {
	simulate(t, func(s *scenario) {
		s.service("cni", unready)
		n := s.boot()
		event := n.catch("POST events")
		event.apply()
		event.drop()
		s.pass(time.Minute)
		s.require(len(n.calls("POST events")) > 1 && len(n.events("Holding")) == 1, "the events are %v", n.events("Holding"))
	})
}

func TestATaintThatArrivesBeforeTheReleaseIsKept(t *testing.T) {
	simulate(t, func(s *scenario) {
		n := s.boot()
		release := n.catch(removeTaint)
		n.stallWatches("nodes") // Only the conflict can tell nodeinit of the taint.
		n.addTaint("example.com/theirs", corev1.TaintEffectNoSchedule)
		release.proceed()
		s.require(hasTaint(n.wantOpen(), "example.com/theirs"), "the other party's taint is lost")
	})
}

func TestOthersEditTaintsAtTheSameTime(t *testing.T) {
	simulate(t, func(s *scenario) {
		theirs := func(i int) corev1.Taint {
			return corev1.Taint{Key: fmt.Sprint("example.com/other-", i), Effect: corev1.TaintEffectPreferNoSchedule}
		}
		n := s.boot(withTaint(theirs(0).Key, theirs(0).Effect))
		edits := 0
		// Three times in a row, another party replaces its taint while nodeinit's write is on its way.
		race := func(step string) {
			for range 3 {
				write := n.catch(step)
				n.removeTaint(theirs(edits).Key)
				edits++
				n.addTaint(theirs(edits).Key, theirs(edits).Effect)
				write.proceed()
			}
		}
		wantOnlyTheirLast := func(object *corev1.Node) {
			t.Helper()
			s.require(hasTaint(object, theirs(edits).Key) && strings.Count(fmt.Sprint(object.Spec.Taints), "other-") == 1, "the taints are %v", object.Spec.Taints)
		}
		race(removeTaint)
		wantOnlyTheirLast(n.wantReleased())
		thaw := n.freeze()
		n.setOverride("hold")
		time.AfterFunc(time.Second, thaw)
		race(setTaint)
		wantOnlyTheirLast(n.wantStatusTaint("nodeinit/override=hold"))
	})
}

func TestAReleaseThatArrivesLateUndoesNoHold(t *testing.T) {
	simulate(t, func(s *scenario) {
		n := s.boot()
		release := n.catch(removeTaint)
		n.setOverride("hold")
		n.wantHeld("nodeinit/override=hold")
		s.require(release.apply().Code == http.StatusConflict, "the late write has taken effect")
		n.wantStillHeld(time.Minute)
	})
}

func TestAWatchThatGoesSilent(t *testing.T) {
	simulateEach(t, map[string]string{"of pods": "WATCH pods", "of the Node": "WATCH nodes"}, func(s *scenario, step string) {
		s.service("cni")
		n := s.machine()
		n.onStep(step, func(c call) {
			if c.nth > 1 {
				c.pass()
				return
			}
			c.w.Header().Set("Content-Type", "application/json")
			c.w.(http.Flusher).Flush()
			<-c.Context().Done()
		})
		n.powerOn()
		n.wantReleased(healthy)
		s.require(len(n.calls(step)) == 2, "there were %d watches", len(n.calls(step)))
	})
}

func TestAQuietWatchIsKept(t *testing.T) {
	simulate(t, func(s *scenario) {
		n := s.boot()
		n.wantReleased()
		s.pass(20 * time.Minute)
		s.require(len(n.calls("WATCH pods")) == 1 && len(n.calls("WATCH nodes")) == 1, "a watch that had only bookmarks was replaced")
	})
}

func TestAWatchThatHasFallenBehindIsReplacedByAList(t *testing.T) {
	simulate(t, func(s *scenario) {
		a, b := s.service("a", unready), s.service("b", unready)
		n := s.boot()
		n.wantHeld(a.id(), "has not passed its probe")
		resume := n.stallWatches("pods")
		for _, svc := range []*service{a, b} {
			svc.setReady(n, true)
			svc.wantReady(n, true)
		}
		lists := len(n.calls("GET pods"))
		s.api.Compact()
		resume()
		n.wantReleased(healthy)
		s.require(len(n.calls("GET pods")) == lists+1, "the 410 was followed by %d lists", len(n.calls("GET pods"))-lists)
	})
}

// A list at resource version 0 may be answered by an API server whose cache is far behind.
func TestAListAfterAnOutageDoesNotGoBackInTime(t *testing.T) {
	simulate(t, func(s *scenario) {
		cni := s.service("cni")
		n := s.machine(withCheck("report", "maxPods: {startup: none}"))
		n.breakCheck()
		n.powerOn()
		cni.wantReady(n, true)
		whileReady, _ := s.api.Writes()
		cni.setReady(n, false)
		n.wantHeld(cni.id())
		n.fixCheck()

		n.onStep("GET pods", func(c call) {
			if c.URL.Query().Get("resourceVersion") == "0" {
				s.api.ListAsOf(len(whileReady), c.w, c.Request)
			} else {
				c.pass()
			}
		})
		lists := len(n.calls("GET pods"))
		n.setOffline(true)
		s.pass(10 * time.Second)
		n.stallWatches("pods")
		n.setOffline(false)
		n.wantStillHeld(time.Minute)
		s.require(len(n.calls("GET pods")) > lists, "the pods were not listed again")
	})
}

func TestTheAPIServerIsUnreachableForMinutes(t *testing.T) {
	simulate(t, func(s *scenario) {
		cni := s.service("cni", unready)
		n := s.boot(withConfig("daemonSets: {require: [" + cni.id() + "]}"))
		cni.wantReady(n, false)
		n.setOffline(true)
		cni.setReady(n, true)
		n.wantStatus("cannot reach the API server")
		n.wantStillHeld(5 * time.Minute)
		n.setOffline(false)
		n.wantReleased(healthy)
	})
}

func TestATokenThatIsRevokedIsReplaced(t *testing.T) {
	simulate(t, func(s *scenario) {
		n := s.boot()
		release := n.catch(removeTaint)
		for _, pod := range n.pods() {
			s.api.Delete(pod) // The token is bound to it.
		}
		release.proceed()
		n.wantReleased()
		s.require(len(n.calls("POST token")) > 1, "it has used only one token")
	})
}

// The budget of requests is the judge.
func TestAPodThatOutlivesItsDaemonSetSetsOffNoLoop(t *testing.T) {
	simulate(t, func(s *scenario) {
		gate, gone := s.service("gate", unready), s.service("gone", unready, notAwaited)
		n := s.boot()
		pod := gone.wantReady(n, false)
		s.api.Delete(gone.DaemonSet)
		apiserver.Update(s.api, pod, "kube-controller-manager", func(pod *corev1.Pod) {
			pod.Finalizers, pod.DeletionTimestamp = []string{"example.com/slow"}, new(metav1.Now())
		})
		n.restart()
		n.wantStillHeld(time.Minute)
		gate.setReady(n, true)
		n.wantReleased(healthy)
	})
}

func TestARefusedLabelHoldsNothingElseUp(t *testing.T) {
	simulate(t, func(s *scenario) {
		n := s.machine(withConfig("rolloutLabels: [{key: forbidden}]\ndeadline: {optional: 5s}"))
		n.onRequest(func(c call) {
			if strings.Contains(c.body, `"forbidden":`) {
				c.refuse(http.StatusUnprocessableEntity)
			} else {
				c.pass()
			}
		})
		n.powerOn()
		n.wantReleased("Gave up on label forbidden")
		n.wantStatus("rolloutLabels are not set", "the test says no")
	})
}

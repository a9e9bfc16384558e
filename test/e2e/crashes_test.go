package e2e

import (
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nodeinit/nodeinit/internal/decision/startup"
	"github.com/nodeinit/nodeinit/test/lab"
	"github.com/nodeinit/nodeinit/test/lab/history"
)

// withSmallCap leaves room for one service, so that a small crowd is more than the cap.
func withSmallCap(more string) nodeOption { return withConfig("maxPods: {startup: 3}\n" + more) }

func TestKilledAtEachStep(t *testing.T) {
	t.Parallel()
	for _, when := range []string{"before", "after"} {
		t.Run(when, func(t *testing.T) {
			s := newScenario(t)
			s.service("cni")
			crowd := s.crowd(4)
			var calls tally
			var n *node
			n = s.machine(withSmallCap(""), s.withAPIFront(func(c call) {
				if len(calls.add(c)) > 1 || strings.HasPrefix(c.step, "WATCH") {
					c.pass()
					return
				}
				if when == "after" {
					c.apply()
				}
				_, _ = n.Exec(s.ctx, "systemctl", "kill", "--signal=KILL", "nodeinit") // Another call may have done so.
				hangUp()
			}))
			n.powerOn()
			n.wantReleased("services are healthy")
			crowd.wantRunning()
			for _, step := range []string{"GET nodes", "GET daemonsets", "PATCH status Holding", "POST token", "PATCH taints", "PATCH status Released"} {
				must(t, unless(calls.count(step) > 0, "there was no step %q", step))
			}
		})
	}
}

func TestThePowerIsCutAtEachStep(t *testing.T) {
	t.Parallel()
	for _, step := range []string{"GET nodes", "PATCH status Holding", "PATCH status Uncapping", "PATCH taints", "PATCH status Released"} {
		t.Run(step, func(t *testing.T) {
			s := newScenario(t)
			s.service("cni")
			crowd := s.crowd(4)
			var n *node
			var once sync.Once
			var off atomic.Bool
			n = s.machine(withSmallCap(""), s.withAPIFront(func(c call) {
				if c.step == step {
					once.Do(func() {
						c.apply()
						off.Store(n.PowerOff() == nil)
						hangUp()
					})
				}
				c.pass()
			}))
			n.powerOn()
			s.eventually("the power to be cut", func() error { return unless(off.Load(), "it is on") })
			n.powerOn()
			n.wantStatus("Phase: Released")
			n.wantReleased()
			crowd.wantRunning()
		})
	}
}

func TestStateThatCannotBeKept(t *testing.T) {
	t.Parallel()
	for name, spoil := range map[string]string{
		"corrupt":   `for f in /run/nodeinit/*.json /var/lib/nodeinit/*; do echo '{"version": 1, "sta' >$f; done`,
		"disk full": `mount -t tmpfs -o size=4k none /var/lib/nodeinit && fallocate -l 4k /var/lib/nodeinit/filler`,
		"run full":  `mount -t tmpfs -o size=4k none /run/nodeinit && fallocate -l 4k /run/nodeinit/filler`,
	} {
		t.Run(name, func(t *testing.T) {
			s := newScenario(t)
			// Lost state drops the cap, and the new kubelet calls the service Ready for up to a probe period.
			svc, crowd := s.service("cni", unready, probedEvery(5*time.Second)), s.crowd(4)
			n := s.boot(withSmallCap(""))
			svc.wantReady(n, false)
			n.run("sh", "-c", "systemctl stop nodeinit && "+spoil+" && systemctl start nodeinit")
			crowd.wantPending()
			svc.setReady(n, true)
			n.wantReleased()
			crowd.wantRunning()
			svc.setReady(n, false) // If the restart were taken for a reboot, this would keep the status taint on.
			n.run("systemctl", "restart", "nodeinit", "kubelet")
			s.consistently("the node to stay open", 3*time.Second, func() error { return n.isOpen(n.object()) })
		})
	}
}

func TestTheTaintIsRemovedByHand(t *testing.T) {
	s := newScenario(t)
	s.service("cni", unready)
	n := s.boot(waive("the test removes the taint", history.TaintGoesLast, history.NoEarlyRelease))
	must(t, unless(capacity(n.wantHeld()) == startup.DefaultStartupMaxPods, "maxPods is not reduced"))
	s.kubectl("taint", "node", n.Name, history.StartupKey+"-")
	n.wantReleased("by someone else")
}

func TestARebootTrustsNoOldStatus(t *testing.T) {
	s := newScenario(t)
	svc, crowd := s.service("cni"), s.crowd(5)
	n := s.boot(withSmallCap("kubelet: {start: never}"), withUserData(lab.NodeinitUserData+"  - [systemctl, start, kubelet]\n"))
	crowd.wantRunning()
	must(t, n.PowerOff())
	n.powerOn()

	t.Log("the API still shows the Node and its pods as Ready, and kubelet is not running")
	svc.wantReady(n, true)
	n.wantStatusTaint("kubelet")
	svc.setReady(n, false)
	n.run("systemctl", "start", "kubelet")
	n.wantStatusTaint(svc.ID(), "has not passed its probe")
	svc.setReady(n, true)
	n.wantReleased()
	crowd.wantRunning()
}

func TestAnImageOfAMachineThatRanNodeinit(t *testing.T) {
	s := newScenario(t)
	svc := s.service("cni", unready)
	builder := s.boot()
	svc.setReady(builder, true)
	builder.wantReleased()
	const state = "/var/lib/nodeinit/state.json"
	// An image builder should empty the machine's id, but many do not.
	for _, kept := range [][]string{{state}, {state, "/etc/machine-id"}} {
		var options []nodeOption
		for _, path := range kept {
			options = append(options, withFile(path, builder.readFile(path)))
		}
		n := s.boot(options...)
		svc.wantReady(n, false)
		must(t, unless(capacity(n.wantHeld(svc.ID())) == startup.DefaultStartupMaxPods, "with %v, maxPods is not reduced", kept))
		n.wantEvent("Holding", "maxPods reduced to 16")
	}
}

func TestACapThatIsTooLowIsRaised(t *testing.T) {
	s := newScenario(t)
	s.services(4)
	n := s.boot(withConfig("maxPods: {startup: 2}"))
	n.wantEvent("CapRaised", "from 2 to 7")
	n.wantReleased("services are healthy")
}

func TestAnUnreadableConfig(t *testing.T) {
	s := newScenario(t)
	n := s.boot(withConfig("cheks: []"), withHAProxy(""))
	n.wantHeld("config", lab.ConfigPath+":3", `did you mean "checks"`)
	n.run("systemctl", "start", "haproxy")
	n.writeConfig(`checks: [{name: kept, http: {url: "http://127.0.0.1:8404/healthz?full=1", status: 200-599}, whenFailing: taint, interval: 1s}]`)
	n.wantReleased()

	t.Log("a released node keeps its last good one, whole and private")
	n.breakCheck("systemctl", "stop", "haproxy")
	n.wantStatusTaint("check kept")
	n.writeConfig("cheks: []")
	n.run("systemctl", "restart", "nodeinit")
	n.wantStatus("Phase: Degraded", "using the last good config", "failing  kept")
	readable := n.run("sh", "-c", "find $(grep -rl full=1 /run/nodeinit /var/lib/nodeinit) -perm /077")
	must(t, unless(readable == "", "others can read %s", readable))
	n.fixCheck("systemctl", "start", "haproxy")
	n.wantStatus("Phase: Released", "ok       kept")
}

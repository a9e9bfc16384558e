package e2e

import (
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nodeinit/nodeinit/test/lab"
)

// withSmallCap leaves room for one service, so that a small crowd is more than the cap.
func withSmallCap(more string) nodeOption { return withConfig("maxPods: {startup: 3}\n" + more) }

// A real kubelet must get its configured maxPods at the next boot, or it would reject the pods that have been bound meanwhile.
func TestThePowerIsCutAsTheTaintIsRemoved(t *testing.T) {
	s := newScenario(t)
	s.service("cni")
	crowd := s.crowd(4)
	var n *node
	var once sync.Once
	var off atomic.Bool
	n = s.machine(withSmallCap(""), s.withAPIFront(func(c call) {
		if c.step == "PATCH taints" {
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
}

// The hook writes to /run too.
func TestARunDirectoryThatIsFull(t *testing.T) {
	s := newScenario(t)
	// Lost state restores maxPods, and the new kubelet calls the service Ready for up to a probe period.
	svc, crowd := s.service("cni", unready, probedEvery(5*time.Second)), s.crowd(4)
	n := s.boot(withSmallCap(""))
	svc.wantReady(n, false)
	n.run("sh", "-ec", "systemctl stop nodeinit; mount -t tmpfs -o size=4k none /run/nodeinit; fallocate -l 4k /run/nodeinit/filler; systemctl start nodeinit")
	crowd.wantPending()
	svc.setReady(n, true)
	n.wantReleased()
	crowd.wantRunning()
	svc.setReady(n, false) // If the restart were taken for a reboot, this would keep the status taint on.
	n.run("systemctl", "restart", "nodeinit", "kubelet")
	s.consistently("the node to stay open", 3*time.Second, func() error { return n.isOpen(n.object()) })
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
	copies := strings.Fields(n.run("grep", "-rl", "full=1", "/run/nodeinit", "/var/lib/nodeinit"))
	readable := n.run(slices.Concat([]string{"find"}, copies, []string{"-perm", "/077"})...)
	must(t, unless(readable == "", "others can read %s", readable))
	n.fixCheck("systemctl", "start", "haproxy")
	n.wantStatus("Phase: Released", "ok       kept")
}

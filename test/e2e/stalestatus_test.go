package e2e

import (
	"testing"
	"time"
)

// checkedNode is a released node that taints itself soon after the service turns unready.
// With no cap, kubelet is restarted only by the test.
func (s *scenario) checkedNode(svc *service) *node {
	s.t.Helper()
	n := s.boot(withConfig("maxPods: {startup: none}\nchecks: [{name: cni, daemonSet: {name: " + svc.ID() + "}, whenFailing: taint, interval: 1s}]"))
	n.wantReleased()
	return n
}

func TestARestartedKubeletMendsNoCheck(t *testing.T) {
	s := newScenario(t)
	cni := s.service("cni", probedEvery(10*time.Second))
	n := s.checkedNode(cni)
	cni.setReady(n, false)
	n.wantStatusTaint("check cni")

	n.run("systemctl", "restart", "kubelet") // It shows the pod as Ready until its first probe.
	n.wantNoEvent("CheckRecovered", 18*time.Second)
	cni.setReady(n, true)
	n.wantReleased()
}

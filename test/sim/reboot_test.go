package sim

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/test/lab/history"
)

// rebootedWithoutItsDisk is a working node whose check stops passing at a reboot, as on a disk that is not mounted again.
func (s *scenario) rebootedWithoutItsDisk(whenFailing string) (*node, *crowd) {
	s.t.Helper()
	crowd := s.crowd(1)
	n := s.boot(withCheck(whenFailing, "deadline: {optional: 5s}"))
	crowd.wantRunning()
	n.powerOff()
	n.breakCheck()
	n.reboot()
	return n, crowd
}

func TestAReportCheckTaintsNoNodeForGoodAfterAReboot(t *testing.T) {
	simulate(t, func(s *scenario) {
		n, _ := s.rebootedWithoutItsDisk("report")
		n.waive("the optional deadline ends the hold", history.NoEarlyRelease)
		n.wantWarning("CheckFailed", "the test has broken it")
		s.must(hasCondition(n.wantOpen(), history.Condition, corev1.ConditionFalse, "check ok"))
		n.wantLeases()
	})
}

func TestADrainCheckDrainsAfterAReboot(t *testing.T) {
	simulate(t, func(s *scenario) {
		n, crowd := s.rebootedWithoutItsDisk("drain")
		n.wantWarning("CheckFailed", "the test has broken it")
		n.wantEvent("Drained")
		crowd.wantPending()
		n.wantStatus(`"phase":"Degraded"`)
		n.wantLeases("taint")

		t.Log("a boot that fixes it gives the Lease back")
		n.powerOff()
		n.writeConfig("")
		n.fixCheck()
		n.reboot()
		n.wantReleased()
		n.wantLeases()
	})
}

// The promises fail the test for a cordon or a NoSchedule taint.
func TestARebootLeavesWorkloadsAlone(t *testing.T) {
	simulate(t, func(s *scenario) {
		gate, crowd := s.service("gate"), s.crowd(1)
		n := s.boot()
		crowd.wantRunning()
		s.service("too-large", intolerant, notAwaited, unschedulable)
		gate.setReady(n, false)
		n.reboot()
		n.wantStatusTaint(gate.id(), "has not passed its probe")
		gate.setReady(n, true)
		n.wantReleased(healthy)
	})
}

func TestARebootShowsWithoutSavedState(t *testing.T) {
	simulate(t, func(s *scenario) {
		cni := s.service("cni")
		n := s.machine()
		n.breakDisk()
		n.powerOn()
		n.wantReleased()
		cni.setReady(n, false)
		n.reboot()
		n.wantEvent("Holding", "has rebooted")
		n.wantStatusTaint(cni.id())
		cni.setReady(n, true)
		n.wantReleased(healthy)
	})
}

func TestARebootTrustsNoOldStatus(t *testing.T) {
	simulate(t, func(s *scenario) {
		cni, crowd := s.service("cni"), s.crowd(5)
		n := s.boot(withConfig(smallMaxPods + "kubelet: {start: never}"))
		s.locked(n.startKubelet)
		crowd.wantRunning()
		n.powerOff()
		n.powerOn()

		t.Log("the API still shows the Node and its pods as Ready, and kubelet is not running")
		n.wantStatusTaint("kubelet")
		s.pass(time.Minute)
		cni.wantReady(n, true)
		cni.setReady(n, false)
		s.locked(n.startKubelet)
		n.wantStatusTaint(cni.id(), "has not passed its probe")
		cni.setReady(n, true)
		n.wantReleased()
		crowd.wantRunning()
	})
}

package e2e

import (
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/nodeinit/nodeinit/test/lab"
	"github.com/nodeinit/nodeinit/test/lab/history"
)

// rebootedWithoutItsDisk is a working node whose check stops passing at a reboot, as on a disk that is not mounted again.
func (s *scenario) rebootedWithoutItsDisk(whenFailing string) (*node, *crowd) {
	s.t.Helper()
	crowd := s.crowd(1)
	n := s.boot(failingCheck, withConfig("deadline: {optional: 5s}\nchecks: [{name: disk, file: {path: /run/disk}, interval: 1s, whenFailing: "+whenFailing+"}]"))
	n.fixCheck("touch", "/run/disk")
	crowd.wantRunning()
	n.recorder.NoteFault(aCheck, 0)
	n.reboot()
	return n, crowd
}

func TestAReportCheckTaintsNoNodeForGoodAfterAReboot(t *testing.T) {
	n, _ := newScenario(t).rebootedWithoutItsDisk("report")
	n.recorder.Waive(history.NoEarlyRelease, "the optional deadline ends the hold")
	n.wantWarning("CheckFailed", "disk")
	n.wantOpen()
	n.wantCondition(history.Condition, corev1.ConditionFalse, "check disk")
	n.wantLeases()
}

func TestADrainCheckDrainsAfterAReboot(t *testing.T) {
	n, crowd := newScenario(t).rebootedWithoutItsDisk("drain")
	n.wantWarning("CheckFailed", "disk")
	n.wantEvent("Drained")
	crowd.wantReplaced()
	n.wantStatus("Phase: Degraded")
	n.wantLeases("taint")

	t.Log("a boot that fixes it gives the Lease back")
	n.writeConfig("")
	n.recorder.NoteFix(aCheck)
	n.reboot()
	n.wantReleased()
	n.wantLeases()
}

func TestARollingRebootKeepsToTheDisruptionLimit(t *testing.T) {
	s := newScenario(t, ownCluster)
	cni := s.service("cni")
	for range 2 {
		s.boot(withConfig("deadline: {optional: 5s}\ndaemonSets: {require: [" + cni.ID() + "]}"))
	}
	for _, n := range s.nodes {
		n.wantReleased()
		cni.setReady(n, false)
		n.reboot()
		n.wantWarning("CheckFailed", cni.ID())
		if n == s.nodes[0] {
			n.wantLeases("taint")
		}
	}
	first, second := s.nodes[0], s.nodes[1]
	second.recorder.Waive(history.NoEarlyRelease, "the disruption limit is reached")
	second.wantEvent("NoLease")
	second.wantOpen()
	first.wantStatusTaint(cni.ID())
	cni.setReady(first, true)
	first.wantReleased("Gave up on")
}

// The recorder fails the test for a cordon or a NoSchedule taint.
func TestARebootLeavesWorkloadsAlone(t *testing.T) {
	s := newScenario(t)
	gate, crowd := s.service("gate"), s.crowd(1)
	n := s.boot()
	crowd.wantRunning()
	s.service("too-large", intolerant, notAwaited, edited(func(ds *appsv1.DaemonSet) {
		ds.Spec.Template.Spec.Containers[0].Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1000")}
	}))
	gate.setReady(n, false)
	gate.wantReady(n, false)
	n.reboot()
	n.wantStatusTaint(gate.ID())
	gate.wantReady(n, false)
	n.wantStatus("has not passed its probe")
	gate.setReady(n, true)
	n.wantReleased("services are healthy")
}

func TestARebootShowsWithoutSavedState(t *testing.T) {
	s := newScenario(t)
	svc := s.service("cni")
	n := s.boot(withUserData(lab.NodeinitUserData + "bootcmd:\n  - mkdir -p /var/lib/nodeinit && mount -t tmpfs -o ro none /var/lib/nodeinit\n"))
	n.wantReleased()
	svc.setReady(n, false)
	n.reboot()
	n.wantEvent("Holding", "has rebooted")
	n.wantStatusTaint(svc.ID())
	svc.setReady(n, true)
	n.wantReleased("services are healthy")
}

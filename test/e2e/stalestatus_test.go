package e2e

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// checkedNode is a released node that taints itself soon after the service turns unready.
// With no cap, kubelet is restarted only by the test.
func (s *scenario) checkedNode(svc *service) *node {
	s.t.Helper()
	n := s.boot(withConfig("maxPods: {startup: none}\nchecks: [{name: cni, daemonSet: {name: " + svc.ID() + "}, whenFailing: taint, interval: 1s}]"))
	n.wantReleased()
	return n
}

func TestAStoppedKubeletFailsNoCheck(t *testing.T) {
	s := newScenario(t)
	cni := s.service("cni")
	n := s.checkedNode(cni)
	n.run("systemctl", "stop", "kubelet")

	// What kubelet leaves if it stops in the blip after its restart, which is too short to aim at.
	pods, err := s.pods(metav1.ListOptions{})
	must(t, err)
	pod := &pods[0]
	pod.Status.ContainerStatuses[0].Ready = false
	for i, c := range pod.Status.Conditions {
		if c.Type == corev1.PodReady || c.Type == corev1.ContainersReady {
			pod.Status.Conditions[i].Status = corev1.ConditionFalse
		}
	}
	pod.ResourceVersion = ""
	_, err = s.cluster.Client.CoreV1().Pods(s.name).UpdateStatus(s.ctx, pod, metav1.UpdateOptions{})
	must(t, err)
	n.wantNoEvent("CheckFailed", 12*time.Second)
	n.wantStatus("paused while kubelet is not running: check cni")

	t.Log("the check goes on when kubelet is back")
	n.run("systemctl", "start", "kubelet")
	cni.wantReady(n, true)
	n.wantNoEvent("CheckFailed", time.Second)
	cni.setReady(n, false)
	n.wantStatusTaint("check cni")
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

func TestAKubeletThatWasSilentFailsNoCheck(t *testing.T) {
	s := newScenario(t)
	cni := s.service("cni")
	n := s.checkedNode(cni)
	n.run("systemctl", "kill", "--signal=STOP", "--kill-whom=main", "kubelet")
	cni.wantReady(n, false) // The control plane's doing. Kubelet undoes it some seconds after the Node is Ready again.
	n.run("systemctl", "kill", "--signal=CONT", "--kill-whom=main", "kubelet")
	cni.wantReady(n, true)
	n.wantNoEvent("CheckFailed", 2*time.Second)
}

package sim

import (
	"net/http"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeinit/nodeinit/test/sim/apiserver"
)

func TestADrainThatIsRefusedIsTriedAgain(t *testing.T) {
	simulate(t, func(s *scenario) {
		guarded, free := s.crowd(1), s.crowd(1)
		n := s.boot(withCheck("drain", "drain: {timeout: 20s}"))
		guarded.wantRunning()
		free.wantRunning()
		n.onStep("POST eviction", func(c call) {
			if strings.Contains(c.URL.Path, guarded.name) {
				c.refuse(http.StatusTooManyRequests, metav1.StatusCause{Type: policyv1.DisruptionBudgetCause})
			} else {
				c.pass()
			}
		})
		n.breakCheck()
		n.wantEvent("DrainTimedOut", "a disruption budget forbids the eviction of pod "+namespace+"/"+guarded.name)
		n.wantStatusTaint("Gave up draining")
		n.wantLeases("taint")
		free.wantPending()

		n.onRequest(nil)
		n.wantEvent("Drained")
		guarded.wantPending()
	})
}

func TestADrainLeavesEmptyDirData(t *testing.T) {
	simulate(t, func(s *scenario) {
		scratch := func(pod *corev1.Pod) {
			pod.Spec.Volumes = []corev1.Volume{{Name: "scratch", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}}
		}
		kept := s.crowd(1, scratch)
		willing := s.crowd(1, scratch, func(pod *corev1.Pod) {
			pod.Annotations = map[string]string{"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"}
		})
		n := s.boot(withCheck("drain", ""))
		kept.wantRunning()
		willing.wantRunning()

		n.breakCheck()
		n.wantEvent("Drained", "emptyDir", namespace+"/"+kept.name)
		willing.wantPending()
		kept.wantRunning() // A replacement could not run while the node is tainted.

		n.fixCheck()
		n.wantReleased()
		withCheck("drain", "drain: {deleteEmptyDirData: true}")(n)
		n.restart()
		n.breakCheck()
		s.pass(time.Minute)
		kept.wantPending()
	})
}

// checkedNode is a released node that taints itself soon after the service turns unready.
func (s *scenario) checkedNode(svc *service) *node {
	s.t.Helper()
	n := s.boot(withConfig("maxPods: {startup: none}\nchecks: [{name: cni, daemonSet: {name: " + svc.id() + "}, whenFailing: taint, interval: 1s}]"))
	n.wantReleased()
	return n
}

func TestAStoppedKubeletFailsNoCheck(t *testing.T) {
	simulate(t, func(s *scenario) {
		cni := s.service("cni")
		n := s.checkedNode(cni)
		s.locked(n.startKubelet)
		s.pass(untilPods + reaction + reaction/2)
		n.stopKubelet() // It stops in the readiness flap after its restart.
		cni.wantReady(n, false)
		n.wantNoEvent("CheckFailed", time.Minute)
		n.wantStatus("paused while kubelet is not running")

		t.Log("the check goes on when kubelet is back")
		s.locked(n.startKubelet)
		cni.wantReady(n, true)
		n.wantNoEvent("CheckFailed", time.Second)
		cni.setReady(n, false)
		n.wantStatusTaint("check cni")
	})
}

func TestAKubeletThatWasSilentFailsNoCheck(t *testing.T) {
	simulate(t, func(s *scenario) {
		cni := s.service("cni")
		n := s.checkedNode(cni)
		s.locked(func() { n.kubeletHangs = true })
		// The node lifecycle controller does this when the heartbeats stop.
		n.update(func(object *corev1.Node) { setNodeReady(object, corev1.ConditionUnknown) })
		apiserver.Update(s.api, cni.wantReady(n, true), "kube-controller-manager", func(pod *corev1.Pod) {
			pod.Status.Conditions[0].Status, pod.Status.Conditions[0].LastTransitionTime = corev1.ConditionFalse, metav1.Now()
		})
		cni.wantReady(n, false)
		s.pass(time.Minute)

		// Kubelet corrects the pod some seconds after the Node.
		n.update(func(object *corev1.Node) { setNodeReady(object, corev1.ConditionTrue) })
		s.pass(10 * time.Second)
		s.locked(func() { n.kubeletHangs = false })
		cni.wantReady(n, true)
		n.wantNoEvent("CheckFailed", time.Minute)
	})
}

func TestARestartedKubeletFixesNoCheck(t *testing.T) {
	simulate(t, func(s *scenario) {
		cni := s.service("cni", func(svc *service) { svc.pod().Containers[0].ReadinessProbe.PeriodSeconds = 10 })
		n := s.checkedNode(cni)
		cni.setReady(n, false)
		n.wantStatusTaint("check cni")

		s.locked(func() {
			n.startKubelet()
			n.kubelet.trustsUntil = time.Now().Add(10 * time.Second)
		})
		cni.wantReady(n, true)
		n.wantNoEvent("CheckRecovered", time.Minute)
		cni.setReady(n, true)
		n.wantReleased()
	})
}

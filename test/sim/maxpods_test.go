package sim

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/nodeinit/nodeinit/test/lab/history"
)

func TestAMaxPodsThatIsTooLowIsRaised(t *testing.T) {
	simulate(t, func(s *scenario) {
		for i := range 4 {
			s.service(fmt.Sprint("svc-", i))
		}
		n := s.boot(withConfig("maxPods: {startup: 2}"))
		n.wantEvent("CapRaised", "from 2 to 7")
		n.wantReleased(healthy)
	})
}

// A number in the config reduces maxPods on EC2 too, until the CNI shows among the DaemonSets.
func TestTheVPCCNIGetsFullCapacityBeforeItsPod(t *testing.T) {
	simulate(t, func(s *scenario) {
		s.service("aws-node", unschedulable, func(svc *service) { svc.pod().Containers[0].Image = "registry.example/amazon-k8s-cni:1" })
		n := s.boot(withConfig("maxPods: {startup: 9}"))
		s.pass(3 * time.Second)
		s.require(capacity(n.wantHeld("aws-node")) == configuredMaxPods, "maxPods is still reduced")
		n.wantStatus("Amazon VPC CNI")
	})
}

func TestADevicePluginThatDoesNotReturnIsNamed(t *testing.T) {
	simulate(t, func(s *scenario) {
		plugin := s.service("plugin", unready)
		n := s.boot(withConfig("deadline: {optional: 3s}\ndaemonSets: {require: [" + plugin.id() + "]}"))
		plugin.wantReady(n, false)
		for _, amount := range []string{"1", "0"} {
			n.update(func(object *corev1.Node) {
				object.Status.Capacity["example.com/gpu"], object.Status.Allocatable["example.com/gpu"] = resource.MustParse(amount), resource.MustParse(amount)
			})
		}
		plugin.setReady(n, true)
		n.wantReleased("Gave up on resource example.com/gpu")
		n.wantWarning("GaveUp", "example.com/gpu")
	})
}

func (n *node) wantWave(pods int, effect corev1.TaintEffect) {
	n.s.t.Helper()
	n.wantNode(fmt.Sprintf("to be at %d pods and %s", pods, effect), func(object *corev1.Node) error {
		has := slices.Contains(object.Spec.Taints, corev1.Taint{Key: history.StartupKey, Effect: effect})
		return unless(has && capacity(object) == pods, "it is at %d, with %v", capacity(object), object.Spec.Taints)
	})
}

func TestARampStopsForAFailingCheckAndSurvivesAPowerCut(t *testing.T) {
	simulate(t, func(s *scenario) {
		s.service("cni")
		slow := s.crowd(6, func(pod *corev1.Pod) {
			pod.Spec.ReadinessGates = []corev1.PodReadinessGate{{ConditionType: "example.com/never"}}
		})
		n := s.boot(withCheck("report", "maxPods: {startup: 3, ramp: [5, 7], rampTimeout: 5m}"))
		n.wantWave(5, corev1.TaintEffectPreferNoSchedule)
		n.wantHeld("the wave to 5 pods: has 3 pods still starting")

		n.breakCheck()
		n.wantWave(5, corev1.TaintEffectNoSchedule)
		withCheck("report", "maxPods: {startup: 3, ramp: [5, 7], rampTimeout: 1s}")(n)
		n.restart()
		n.wantStillHeld(20 * time.Second)
		n.wantCapacities(3, 5)

		n.reboot()
		n.wantWave(configuredMaxPods, corev1.TaintEffectNoSchedule)
		n.fixCheck()
		n.wantReleased()
		slow.wantRunning()
	})
}

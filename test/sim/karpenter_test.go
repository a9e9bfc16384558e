package sim

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/test/lab/history"
)

const unregistered = "karpenter.sh/unregistered"

var launchedByKarpenter = withTaint(unregistered, corev1.TaintEffectNoExecute)

func (n *node) registerWithKarpenter() {
	n.update(func(object *corev1.Node) { object.Labels["karpenter.sh/registered"] = "true" })
	n.removeTaint(unregistered)
}

func TestKarpenterPutsTheDeclaredTaintBack(t *testing.T) {
	simulate(t, func(s *scenario) {
		s.service("cni")
		n := s.boot(launchedByKarpenter, withTaint(history.StartupKey, corev1.TaintEffectNoSchedule))
		n.wantHeld("Karpenter: has not registered")
		n.wantStillHeld(time.Minute)
		n.registerWithKarpenter()
		n.wantReleased()

		n.addTaint(history.StartupKey, corev1.TaintEffectNoSchedule) // As a retry of the registration does.
		n.wantReleased()
		n.wantCapacities(configuredMaxPods)
		s.require(n.kubeletStarts == 1, "kubelet was restarted")
	})
}

func TestKarpenterKnowsATaintByItsPrefix(t *testing.T) {
	simulate(t, func(s *scenario) {
		cni := s.service("cni", unready)
		n := s.boot(launchedByKarpenter, withConfig("taint: {key: readiness.k8s.io/nodeinit}"))
		n.registerWithKarpenter()
		n.wantHeld(cni.id())
		n.wantStatus("Karpenter")
		cni.setReady(n, true)
		n.wantReleased(healthy)
		n.wantCapacities(configuredMaxPods)
		s.require(n.kubeletStarts == 1, "kubelet was restarted")
	})
}

func TestKarpentersOwnHostIsAnOrdinaryNode(t *testing.T) {
	simulate(t, func(s *scenario) {
		s.service("cni")
		n := s.machine(withTaint("karpenter.sh/controller", corev1.TaintEffectNoSchedule))
		n.labels["karpenter.sh/controller"] = "true"
		n.powerOn()
		n.wantReleased(healthy)
		n.wantCapacities(16, configuredMaxPods)
	})
}

package sim

import (
	"net/http"
	"slices"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/nodeinit/nodeinit/test/lab/history"
	"github.com/nodeinit/nodeinit/test/sim/apiserver"
)

// Each cluster here has fewer than ten nodes, so its disruption limit is one.

// setHolder gives a Lease to a node that is not simulated, or frees it.
func (s *scenario) setHolder(name, holder string, renewed time.Time) {
	apiserver.Update(s.api, apiserver.Get[*coordinationv1.Lease](s.api, "nodeinit", name), "kubectl", func(lease *coordinationv1.Lease) {
		lease.Spec = coordinationv1.LeaseSpec{HolderIdentity: &holder, RenewTime: new(metav1.NewMicroTime(renewed))}
	})
}

// releasedNodes boots nodes whose check has this effect when it fails.
func (s *scenario) releasedNodes(count int, whenFailing string) []*node {
	s.t.Helper()
	for range count {
		s.boot(withCheck(whenFailing, "maxPods: {startup: none}"))
	}
	for _, n := range s.nodes {
		n.wantReleased()
	}
	return slices.Clone(s.nodes)
}

// wantOneTainted waits until one of the nodes has the status taint, and the others say why they have not.
func (s *scenario) wantOneTainted(nodes []*node) (tainted *node) {
	s.t.Helper()
	s.eventually("one node to be tainted", func() error {
		tainted = nil
		for _, n := range nodes {
			if hasTaint(n.object(), history.StatusKey) {
				tainted = n
			} else if err := hasCondition(n.object(), history.Condition, corev1.ConditionFalse, "none of the 1 is free"); err != nil {
				return err
			}
		}
		return unless(tainted != nil, "none is")
	})
	return tainted
}

// wantDisruptionLimitKept requires that no two Nodes have ever had the status taint together.
func (s *scenario) wantDisruptionLimitKept() {
	s.t.Helper()
	tainted := sets.New[string]()
	writes, _ := s.api.Writes()
	for _, w := range writes {
		if object, ok := w.Object.(*corev1.Node); ok && hasTaint(object, history.StatusKey) {
			s.require(tainted.Insert(object.Name).Len() == 1, "at resource version %s, %v are tainted", object.ResourceVersion, sets.List(tainted))
		} else if ok {
			tainted.Delete(object.Name)
		}
	}
}

func TestOneFaultTaintsOnlySoManyNodes(t *testing.T) {
	simulate(t, func(s *scenario) {
		s.setHolder("nodeinit-taint-0", "a-node-that-died", time.Now().Add(-time.Hour))
		failing := s.releasedNodes(3, "taint")
		for _, n := range failing {
			n.breakCheck()
		}
		first := s.wantOneTainted(failing)

		t.Log("the holder keeps its Lease through a restart, and hands it on when it recovers")
		first.restart()
		s.pass(3 * time.Minute)
		s.require(s.wantOneTainted(failing) == first, "another node is tainted")
		first.fixCheck()
		first.wantReleased()
		second := s.wantOneTainted(slices.DeleteFunc(failing, func(n *node) bool { return n == first }))
		second.wantEvent("NoLease", "stays untainted")
		first.wantLeases()
		s.wantDisruptionLimitKept()
	})
}

func TestTwoNodesReachForTheLastLease(t *testing.T) {
	simulate(t, func(s *scenario) {
		nodes := s.releasedNodes(2, "taint")
		slow, quick := nodes[0], nodes[1]
		slow.breakCheck()
		taking := slow.catch("PATCH lease")
		quick.breakCheck()
		quick.wantStatusTaint()
		taking.proceed()
		s.require(s.wantOneTainted(nodes) == quick, "the Lease has changed hands")
		slow.wantLeases()
		s.wantDisruptionLimitKept()
	})
}

func TestALeaseWhoseReplyIsLostIsGivenBack(t *testing.T) {
	simulate(t, func(s *scenario) {
		n := s.releasedNodes(1, "taint")[0]
		n.breakCheck()
		n.catch("PATCH lease").apply()
		n.wantLeases("taint")
		n.fixCheck()
		n.wantReleased()
		n.wantLeases()
	})
}

func TestNoTaintWithoutALease(t *testing.T) {
	simulate(t, func(s *scenario) {
		n := s.releasedNodes(1, "taint")[0]
		n.onStep("PATCH lease", func(c call) { c.refuse(http.StatusForbidden) })
		n.breakCheck()
		n.wantAllThrough(time.Minute, n.isOpen)
		n.wantStatus("not permitted to write to Lease")
		n.onRequest(nil)
		n.wantStatusTaint("check ok")
	})
}

func TestALeaseStaysWithItsHolderThroughAnOutage(t *testing.T) {
	simulate(t, func(s *scenario) {
		nodes := s.releasedNodes(2, "taint")
		holder, waiter := nodes[0], nodes[1]
		holder.breakCheck()
		holder.wantStatusTaint()
		waiter.breakCheck()
		s.wantOneTainted(nodes)
		for _, offline := range []bool{true, false} {
			waiter.setOffline(offline)
			holder.setOffline(offline)
			s.pass(3 * time.Minute)
		}
		holder.wantLeases("taint")
		s.wantDisruptionLimitKept()
	})
}

func TestADrainWaitsForItsLease(t *testing.T) {
	simulate(t, func(s *scenario) {
		crowd := s.crowd(1)
		n := s.releasedNodes(1, "drain")[0]
		crowd.wantRunning()
		s.setHolder("nodeinit-drain-0", "another-node", time.Now())
		n.breakCheck()
		n.wantStatusTaint("a Lease to drain", "none of the 1 is free")
		s.pass(20 * time.Second)
		s.require(len(n.calls("POST eviction")) == 0, "it has evicted a pod")

		s.setHolder("nodeinit-drain-0", "", time.Now())
		n.wantEvent("Drained")
		crowd.wantPending()
		n.wantLeases("taint")
	})
}

func TestOneFaultDrainsAFifthOfASmallCluster(t *testing.T) {
	simulate(t, func(s *scenario) {
		nodes := s.releasedNodes(3, "drain")
		for _, n := range nodes {
			s.crowd(1, pinnedTo(n)).wantRunning()
		}
		drained, others := nodes[0], nodes[1:]
		drained.breakCheck()
		drained.wantEvent("Drained")
		for _, n := range others {
			n.breakCheck()
			n.wantEvent("NoLease", "none of the 1 is free")
		}

		t.Log("an autoscaler deletes the empty node, whose Lease outlasts it")
		drained.powerOff()
		s.api.Delete(drained.object())
		s.pass(10 * time.Minute)
		for _, n := range others {
			s.require(len(n.calls("POST eviction")) == 0, "%s has evicted a pod", n.name)
		}
		s.wantDisruptionLimitKept()
	})
}

func TestARollingRebootKeepsToTheDisruptionLimit(t *testing.T) {
	simulate(t, func(s *scenario) {
		cni := s.service("cni")
		config := withConfig("deadline: {optional: 5s}\ndaemonSets: {require: [" + cni.id() + "]}")
		first, second := s.boot(config), s.boot(config, waive("the disruption limit is reached", history.NoEarlyRelease))
		for _, n := range s.nodes {
			n.wantReleased()
			cni.setReady(n, false)
			n.reboot()
			n.wantWarning("CheckFailed", cni.id())
			first.wantLeases("taint")
		}
		second.wantEvent("NoLease")
		second.wantOpen()
		first.wantStatusTaint(cni.id())
		cni.setReady(first, true)
		first.wantReleased("Gave up on")
	})
}

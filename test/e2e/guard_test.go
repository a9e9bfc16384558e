package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodeinit/nodeinit/internal/manifests"
	"github.com/nodeinit/nodeinit/test/lab"
	"github.com/nodeinit/nodeinit/test/lab/history"
)

// withFileCheck gives the node a check that passes until /ok is removed.
func withFileCheck(whenFailing, moreConfig string) nodeOption {
	return func(spec *nodeSpec) {
		withFile("/ok", "")(spec)
		withConfig("checks: [{name: ok, file: {path: /ok}, interval: 1s, whenFailing: " + whenFailing + "}]\n" + moreConfig)(spec)
	}
}

// wantLeases waits until the node holds a Lease of each of these pools, and no other.
func (n *node) wantLeases(pools ...string) {
	n.s.t.Helper()
	n.s.eventually(fmt.Sprintf("%s to hold the Leases %v", n.Name, pools), func() error {
		held := strings.Fields(n.s.kubectl("--namespace", manifests.LeaseNamespace, "get", "leases", "-o",
			`jsonpath={.items[?(@.spec.holderIdentity=="`+n.Name+`")].metadata.labels.nodeinit/pool}`))
		return unless(slices.Equal(held, pools), "it holds %v", held)
	})
}

func TestOneFaultTaintsOnlySoManyNodes(t *testing.T) {
	s := newScenario(t, ownCluster)
	must(t, s.cluster.ApplyManifests(s.ctx, "--max-tainted", "1"))
	s.kubectl("--namespace", manifests.LeaseNamespace, "patch", "lease", manifests.TaintPool.Lease(0), "--type=merge", "--patch",
		`{"spec":{"holderIdentity":"a-node-that-died","renewTime":"2020-01-01T00:00:00.000000Z"}}`)
	for range 3 {
		s.boot(withFileCheck("taint", ""))
	}
	for _, n := range s.nodes {
		n.wantReleased()
		n.run("rm", "/ok")
	}
	failing := slices.Clone(s.nodes)
	oneTainted := func() (tainted *node) {
		s.eventually("one node to be tainted, and the others to say why they are not", func() error {
			tainted = nil
			for _, n := range failing {
				if object := n.object(); hasTaint(object, history.StatusKey) {
					must(t, unless(tainted == nil, "two nodes are tainted"))
					tainted = n
				} else if err := hasCondition(object, history.Condition, corev1.ConditionFalse, "none of the 1 is free"); err != nil {
					return err
				}
			}
			return unless(tainted != nil, "none is")
		})
		return tainted
	}

	first := oneTainted()
	t.Log("the holder keeps its Lease through a restart, and hands it on when it recovers")
	first.run("systemctl", "restart", "nodeinit")
	s.consistently("the same node to be tainted", 3*time.Second, func() error { return unless(oneTainted() == first, "it is another") })
	first.run("touch", "/ok")
	first.wantReleased()
	failing = slices.DeleteFunc(failing, func(n *node) bool { return n == first })
	second := oneTainted()
	second.wantEvent("NoLease", "stays untainted")

	t.Log("a token can take a Lease only for its own node")
	leases := first.tokenClient().CoordinationV1().Leases(manifests.LeaseNamespace)
	for what, patch := range map[string]string{
		"for another node":   `{"spec":{"holderIdentity":"another"}}`,
		"freeing another's":  `{"spec":{"holderIdentity":null}}`,
		"enlarging the pool": `{"metadata":{"annotations":{"` + manifests.SizeAnnotation + `":"9"}},"spec":{"holderIdentity":"` + first.Name + `"}}`,
	} {
		_, err := leases.Patch(s.ctx, manifests.TaintPool.Lease(0), types.MergePatchType, []byte(patch), metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}})
		if !apierrors.IsInvalid(err) || !strings.Contains(err.Error(), "nodeinit may") {
			t.Errorf("%s: got %v, want the policy's denial", what, err)
		}
	}

	t.Log("uninstall gives the Lease back")
	must(t, unless(second.nodeinit("uninstall").Code == 0, "uninstall failed"))
	second.wantOpen()
	second.wantLeases()
}

func TestADrainRespectsDisruptionBudgets(t *testing.T) {
	s := newScenario(t)
	guarded, free := s.crowd(1), s.crowd(1)
	n := s.boot(withFileCheck("drain", "drain: {timeout: 20s}"))
	guarded.wantRunning()
	free.wantRunning()
	s.kubectl("create", "poddisruptionbudget", "all", "--selector", guarded.selector(), "--min-available", "1")
	guardedPod := func() string {
		return s.kubectl("get", "pods", "--selector", guarded.selector(), "-o", "jsonpath={.items[*].metadata['name','deletionTimestamp']}")
	}
	before := guardedPod()

	n.run("rm", "/ok")
	n.wantEvent("DrainTimedOut", "a disruption budget forbids the eviction of pod "+s.name+"/"+guarded.Name)
	n.wantStatusTaint("Gave up draining")
	n.wantLeases("taint")
	must(t, unless(guardedPod() == before, "the guarded pod was %s, and is %s", before, guardedPod()))
	free.wantReplaced()
}

func TestADrainWaitsForItsLease(t *testing.T) {
	s := newScenario(t, ownCluster)
	must(t, s.cluster.ApplyManifests(s.ctx, "--max-draining", "1"))
	setHolder := func(holder string) {
		s.kubectl("--namespace", manifests.LeaseNamespace, "patch", "lease", manifests.DrainPool.Lease(0), "--type=merge", "--patch",
			fmt.Sprintf(`{"spec":{"holderIdentity":%s,"renewTime":%q}}`, holder, time.Now().UTC().Format(metav1.RFC3339Micro)))
	}
	crowd := s.crowd(1)
	n := s.boot(withFileCheck("drain", ""))
	crowd.wantRunning()

	setHolder(`"another-node"`)
	n.run("rm", "/ok")
	n.wantStatusTaint("a Lease to drain", "none of the 1 is free")
	s.consistently("the pod to stay", 2*time.Second, func() error { return crowd.all("Ready", lab.PodReady) })
	setHolder("null")
	n.wantEvent("Drained")
	crowd.wantReplaced()
	n.wantLeases("taint")
}

package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodeinit/nodeinit/test/lab"
	"github.com/nodeinit/nodeinit/test/lab/history"

	"github.com/nodeinit/nodeinit/internal/api"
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
		held := strings.Fields(n.s.kubectl("--namespace", api.LeaseNamespace, "get", "leases", "-o",
			`jsonpath={.items[?(@.spec.holderIdentity=="`+n.Name+`")].metadata.labels.nodeinit/pool}`))
		return unless(slices.Equal(held, pools), "it holds %v", held)
	})
}

func TestTheTokenCanOnlyTakeALeaseForItsOwnNode(t *testing.T) {
	s := newScenario(t)
	holder, other := s.boot(withFileCheck("taint", "")), s.boot()
	holder.wantReleased()
	holder.breakCheck("rm", "/ok")
	holder.wantLeases("taint")
	held := s.kubectl("--namespace", api.LeaseNamespace, "get", "leases", "-o", `jsonpath={.items[?(@.spec.holderIdentity=="`+holder.Name+`")].metadata.name}`)
	other.wantReleased()

	leases := other.tokenClient().CoordinationV1().Leases(api.LeaseNamespace)
	for what, patch := range map[string]string{
		"for another node":   `{"spec":{"holderIdentity":"another"}}`,
		"freeing another's":  `{"spec":{"holderIdentity":null}}`,
		"enlarging the pool": `{"metadata":{"annotations":{"` + api.SizeAnnotation + `":"9"}},"spec":{"holderIdentity":"` + other.Name + `"}}`,
	} {
		_, err := leases.Patch(s.ctx, strings.TrimSpace(held), types.MergePatchType, []byte(patch), metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}})
		if !apierrors.IsInvalid(err) || !strings.Contains(err.Error(), "nodeinit may") {
			t.Errorf("%s: got %v, want the policy's denial", what, err)
		}
	}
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

	n.breakCheck("rm", "/ok")
	n.wantEvent("DrainTimedOut", "a disruption budget forbids the eviction of pod "+s.name+"/"+guarded.Name)
	n.wantStatusTaint("Gave up draining")
	n.wantLeases("taint")
	must(t, unless(guardedPod() == before, "the guarded pod was %s, and is %s", before, guardedPod()))
	free.wantReplaced()
}

// podsOf identifies the scenario's pods on a node and their containers, so that any eviction or restart shows.
func (s *scenario) podsOf(n *node, selector string) string {
	s.t.Helper()
	return s.kubectl("get", "pods", "--field-selector", "spec.nodeName="+n.Name, "--selector", selector, "-o",
		"jsonpath={range .items[*]}{.metadata.uid} {.metadata.deletionTimestamp} {.status.containerStatuses[*].containerID} {end}")
}

func TestInstallingEvictsNoPod(t *testing.T) {
	s := newScenario(t)
	crowd := s.crowd(4)
	n := s.boot(withUserData(lab.PlainUserData), withKubeletConfig("maxPods", 4), expectMaxPods(4), withConfig("mode: observe"),
		waive("it is older than nodeinit", history.NoGap))
	crowd.wantRunning()
	before := s.podsOf(n, crowd.selector())
	tokenPods := func() (count int) {
		pods, err := s.cluster.Client.CoreV1().Pods("kube-system").List(s.ctx, metav1.ListOptions{})
		must(t, err)
		for _, pod := range pods.Items {
			count += strings.Count(pod.Spec.Affinity.String(), "["+n.Name+"]")
		}
		return count
	}
	undisturbed := func() error { return unless(s.podsOf(n, crowd.selector()) == before, "the pods were %s", before) }

	n.run(lab.BinaryPath, "install", "--start")
	n.wantReleased("Only observing")
	s.consistently("no pod to come or go", 4*time.Second, func() error { return errors.Join(undisturbed(), unless(tokenPods() == 0, "there is a token pod")) })

	n.writeConfig("mode: enforce")
	n.run("systemctl", "reload", "nodeinit")
	s.eventually("a token pod", func() error { return unless(tokenPods() == 1, "there are %d", tokenPods()) })
	s.consistently("no pod to go", 4*time.Second, undisturbed)
	held := n.nodeinit("hold")
	must(t, errors.Join(unless(held.Code == 1, "got %+v", held), contains(held.Stderr, "no pod of DaemonSet", "kubectl cordon")))

	t.Log("it takes the first slot that is free")
	s.kubectl("scale", "replicaset", crowd.Name, "--replicas=3")
	n.wantStatusTaint("nodeinit/override=hold")
}

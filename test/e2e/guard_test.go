package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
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

func TestOneFaultTaintsOnlySoManyNodes(t *testing.T) {
	s := newScenario(t, ownCluster)
	must(t, s.cluster.ApplyManifests(s.ctx, "--max-tainted", "1"))
	s.kubectl("--namespace", api.LeaseNamespace, "patch", "lease", api.TaintPool.Lease(0), "--type=merge", "--patch",
		`{"spec":{"holderIdentity":"a-node-that-died","renewTime":"2020-01-01T00:00:00.000000Z"}}`)
	for range 3 {
		s.boot(withFileCheck("taint", ""))
	}
	for _, n := range s.nodes {
		n.wantReleased()
		n.breakCheck("rm", "/ok")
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
	first.fixCheck("touch", "/ok")
	first.wantReleased()
	failing = slices.DeleteFunc(failing, func(n *node) bool { return n == first })
	second := oneTainted()
	second.wantEvent("NoLease", "stays untainted")

	t.Log("a token can take a Lease only for its own node")
	leases := first.tokenClient().CoordinationV1().Leases(api.LeaseNamespace)
	for what, patch := range map[string]string{
		"for another node":   `{"spec":{"holderIdentity":"another"}}`,
		"freeing another's":  `{"spec":{"holderIdentity":null}}`,
		"enlarging the pool": `{"metadata":{"annotations":{"` + api.SizeAnnotation + `":"9"}},"spec":{"holderIdentity":"` + first.Name + `"}}`,
	} {
		_, err := leases.Patch(s.ctx, api.TaintPool.Lease(0), types.MergePatchType, []byte(patch), metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}})
		if !apierrors.IsInvalid(err) || !strings.Contains(err.Error(), "nodeinit may") {
			t.Errorf("%s: got %v, want the policy's denial", what, err)
		}
	}

	t.Log("uninstall gives the Lease back")
	second.recorder.Waive(history.NoEarlyRelease, "uninstall lets go")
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

	n.breakCheck("rm", "/ok")
	n.wantEvent("DrainTimedOut", "a disruption budget forbids the eviction of pod "+s.name+"/"+guarded.Name)
	n.wantStatusTaint("Gave up draining")
	n.wantLeases("taint")
	must(t, unless(guardedPod() == before, "the guarded pod was %s, and is %s", before, guardedPod()))
	free.wantReplaced()

	t.Log("it tries again later")
	s.kubectl("delete", "poddisruptionbudget", "all")
	n.wantEvent("Drained")
	guarded.wantReplaced()
}

func TestADrainWaitsForItsLease(t *testing.T) {
	s := newScenario(t, ownCluster)
	must(t, s.cluster.ApplyManifests(s.ctx, "--max-draining", "1"))
	setHolder := func(holder string) {
		s.kubectl("--namespace", api.LeaseNamespace, "patch", "lease", api.DrainPool.Lease(0), "--type=merge", "--patch",
			fmt.Sprintf(`{"spec":{"holderIdentity":%s,"renewTime":%q}}`, holder, time.Now().UTC().Format(metav1.RFC3339Micro)))
	}
	crowd := s.crowd(1)
	n := s.boot(withFileCheck("drain", ""))
	crowd.wantRunning()

	setHolder(`"another-node"`)
	n.breakCheck("rm", "/ok")
	n.wantStatusTaint("a Lease to drain", "none of the 1 is free")
	s.consistently("the pod to stay", 2*time.Second, func() error { return crowd.all("Ready", history.PodReady) })
	setHolder("null")
	n.wantEvent("Drained")
	crowd.wantReplaced()
	n.wantLeases("taint")
}

func TestADrainLeavesEmptyDirData(t *testing.T) {
	s := newScenario(t)
	scratch := func(spec *corev1.PodSpec) {
		spec.Volumes = []corev1.Volume{{Name: "scratch", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}}
	}
	kept, willing := s.crowd(1, scratch), s.crowd(1, scratch)
	s.kubectl("annotate", "pods", "--selector", willing.selector(), "cluster-autoscaler.kubernetes.io/safe-to-evict=true")
	n := s.boot(withFileCheck("drain", ""))
	kept.wantRunning()
	willing.wantRunning()
	before := s.podsOf(n, kept.selector())

	n.breakCheck("rm", "/ok")
	n.wantEvent("Drained", "emptyDir", s.name+"/"+kept.Name)
	willing.wantReplaced()
	must(t, unless(s.podsOf(n, kept.selector()) == before, "the pod with data was evicted"))

	n.fixCheck("touch", "/ok")
	n.wantReleased()
	n.writeConfig("checks: [{name: ok, file: {path: /ok}, interval: 1s, whenFailing: drain}]\ndrain: {deleteEmptyDirData: true}")
	n.run("systemctl", "reload", "nodeinit")
	n.breakCheck("rm", "/ok")
	kept.wantReplaced()
}

// podsOf identifies the scenario's pods on a node and their containers, so that any eviction or restart shows.
func (s *scenario) podsOf(n *node, selector string) string {
	s.t.Helper()
	return s.kubectl("get", "pods", "--field-selector", "spec.nodeName="+n.Name, "--selector", selector, "-o",
		"jsonpath={range .items[*]}{.metadata.uid} {.metadata.deletionTimestamp} {.status.containerStatuses[*].containerID} {end}")
}

func TestOneFaultDrainsAFifthOfASmallCluster(t *testing.T) {
	s := newScenario(t, ownCluster)
	for range 3 {
		s.boot(withFileCheck("drain", ""))
	}
	for _, n := range s.nodes {
		n.wantReleased()
		s.crowd(1, func(spec *corev1.PodSpec) { spec.NodeSelector[corev1.LabelHostname] = n.Name }).wantRunning()
	}
	drained, others := s.nodes[0], s.nodes[1:]
	drained.breakCheck("rm", "/ok")
	drained.wantEvent("Drained")
	wantSpared := func(period time.Duration) {
		t.Helper()
		s.consistently("the other nodes to keep their pods", period, func() error {
			return errors.Join(others[0].isOpen(others[0].object()), others[1].isOpen(others[1].object()))
		})
	}
	for _, n := range others {
		n.breakCheck("rm", "/ok")
		n.wantEvent("NoLease", "none of the 1 is free")
	}
	wantSpared(time.Second)

	t.Log("an autoscaler deletes the empty node, and ten minutes pass")
	must(t, drained.Remove())
	s.kubectl("delete", "node", drained.Name)
	s.kubectl("--namespace", api.LeaseNamespace, "patch", "lease", api.TaintPool.Lease(0), "--type=merge", "--patch",
		fmt.Sprintf(`{"spec":{"renewTime":%q}}`, time.Now().Add(-10*time.Minute).UTC().Format(metav1.RFC3339Micro)))
	others[0].run("systemctl", "restart", "nodeinit") // It asks again at once.
	wantSpared(25 * time.Second)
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

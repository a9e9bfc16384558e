package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/nodeinit/nodeinit/test/lab"
	"github.com/nodeinit/nodeinit/test/lab/history"

	"github.com/nodeinit/nodeinit/internal/api"
)

func TestLiftedByKubeconfig(t *testing.T) {
	s := newScenario(t, withoutManifests)
	n := s.boot(withFileCheck("taint", "taint: {liftedBy: kubeconfig, kubeconfig: /lifter.conf}"))
	must(t, s.cluster.Apply(s.ctx, n.run(lab.BinaryPath, "manifests")))
	n.wantHeld("cannot use taint.kubeconfig")
	for _, group := range []string{"others", api.LifterGroup} {
		kubeconfig, err := s.cluster.UserKubeconfig(s.ctx, "lifter", group)
		must(t, err)
		n.writeFile("/lifter.conf", kubeconfig)
		if group == "others" {
			n.wantHeld("lacks a permission", api.LifterGroup)
		}
	}
	n.wantReleased()
	n.breakCheck("rm", "/ok")
	n.wantStatusTaint("check ok")
	n.wantLeases("taint")

	lifter := rest.CopyConfig(s.cluster.RESTConfig)
	lifter.Impersonate = rest.ImpersonationConfig{UserName: "lifter", Groups: []string{api.LifterGroup}}
	_, err := kubernetes.NewForConfigOrDie(lifter).CoreV1().Nodes().Patch(s.ctx, n.Name, types.MergePatchType, []byte(`{"spec":{"unschedulable":true}}`), metav1.PatchOptions{})
	must(t, contains(fmt.Sprint(err), "nodeinit may"))
	must(t, unless(s.kubectl("get", "pods", "--all-namespaces", "--output=name") == "", "the manifests started a pod"))
}

// playController does what node-readiness-controller does under the rule: it removes the taint from a node that the rule selects, once the condition is True.
func (n *node) playController(ruleText string) {
	n.s.t.Helper()
	var rule struct {
		Spec struct{ NodeSelector metav1.LabelSelector }
	}
	must(n.s.t, yaml.Unmarshal([]byte(ruleText), &rule))
	selector, err := metav1.LabelSelectorAsSelector(&rule.Spec.NodeSelector)
	must(n.s.t, err)
	// The controller would add the taint to these.
	for _, phase := range []api.Phase{api.Starting, api.Degraded} {
		must(n.s.t, unless(!selector.Matches(labels.Set{history.PhaseLabel: string(phase)}), "the rule selects %s", phase))
	}
	n.wantNode("to be the controller's to release", func(object *corev1.Node) error {
		return errors.Join(hasCondition(object, history.Condition, corev1.ConditionTrue), unless(selector.Matches(labels.Set(object.Labels)), "its labels are %v", object.Labels))
	})
	n.s.kubectl("taint", "node", n.Name, api.ControllerTaintKey+"-")
}

const ruleKind = `apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: nodereadinessrules.readiness.node.x-k8s.io}
spec:
  group: readiness.node.x-k8s.io
  scope: Cluster
  names: {kind: NodeReadinessRule, plural: nodereadinessrules}
  versions: [{name: v1alpha1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]
`

func TestLiftedByController(t *testing.T) {
	s := newScenario(t, withoutManifests)
	svc := s.service("cni", unready)
	n := s.boot(withUserData(idleUserData), withConfig("taint: {liftedBy: controller}\nmaxPods: {startup: 5}"), expectTaintKey(api.ControllerTaintKey))
	n.awaitBoot()
	rule, rights, _ := strings.Cut(n.run(lab.BinaryPath, "manifests"), "\n---\n")
	must(t, contains(rule, "--startup-taint="+api.ControllerTaintKey, "kind: NodeReadinessRule", "type: NodeinitReady", `key: "`+api.ControllerTaintKey))
	must(t, s.cluster.Apply(s.ctx, rights))
	_, err := s.tryManifests("--apply", "--config", n.Path(lab.ConfigPath))
	must(t, contains(fmt.Sprint(err), "install node-readiness-controller first"))
	must(t, s.cluster.Apply(s.ctx, ruleKind))
	s.eventually("the rule's kind to be served", func() error { return s.cluster.Apply(s.ctx, rule) })
	n.run(lab.BinaryPath, "install", "--start")
	must(t, unless(capacity(n.wantHeld(svc.ID())) == 5, "maxPods is not reduced"))

	svc.setReady(n, true)
	ready := n.wantCondition(history.Condition, corev1.ConditionTrue, "node-readiness-controller")
	must(t, unless(hasTaint(ready, api.ControllerTaintKey), "nodeinit has lifted the taint itself"))
	for _, entry := range n.recorder.History() {
		must(t, unless(entry.Node == nil || !strings.HasPrefix(entry.Node.Verdict, "True") || entry.Node.Capacity == lab.VendorMaxPods, "the condition came before the capacity"))
	}
	n.playController(rule)
	n.wantReleased("services are healthy")
	wrote := slices.ContainsFunc(n.requests("nodeinit/"), func(e lab.AuditEvent) bool { return e.Verb == "patch" && e.ObjectRef.Subresource == "" })
	must(t, unless(!wrote, "nodeinit tried to change the Node's taints"))

	t.Log("a node that is uninstalled while it is held does not keep the taint")
	leaving := s.boot(withConfig("taint: {liftedBy: controller}"), expectTaintKey(api.ControllerTaintKey), waive("it is uninstalled", history.NoEarlyRelease))
	leaving.wantHeld(svc.ID())
	uninstall := leaving.start(lab.BinaryPath, "uninstall")
	leaving.playController(rule)
	must(t, unless(uninstall.Wait().Code == 0, "the uninstall failed"))
}

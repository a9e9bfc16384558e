package e2e

import (
	"encoding/json"
	"strings"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/nodeinit/nodeinit/test/lab"
	"github.com/nodeinit/nodeinit/test/lab/history"
)

// tokenClient has the rights that nodeinit has on the node.
func (n *node) tokenClient() kubernetes.Interface {
	s, admin := n.s, n.s.cluster.Client.CoreV1()
	var pod corev1.Pod
	s.eventually("the token's pod", func() error {
		pods, err := admin.Pods("kube-system").List(s.ctx, metav1.ListOptions{FieldSelector: "spec.serviceAccountName=nodeinit,spec.nodeName=" + n.Name})
		if err != nil || len(pods.Items) == 0 {
			return unless(false, "none, error %v", err)
		}
		pod = pods.Items[0]
		return nil
	})
	token, err := admin.ServiceAccounts("kube-system").CreateToken(s.ctx, "nodeinit", &authenticationv1.TokenRequest{
		Spec: authenticationv1.TokenRequestSpec{BoundObjectRef: &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: pod.Name}},
	}, metav1.CreateOptions{})
	must(s.t, err)
	config := rest.AnonymousClientConfig(s.cluster.RESTConfig)
	config.BearerToken = token.Status.Token
	client, err := kubernetes.NewForConfig(config)
	must(s.t, err)
	return client
}

func TestTheTokenCanOnlyChangeItsOwnTaints(t *testing.T) {
	s := newScenario(t)
	n := s.boot(withKubeletFlags("--register-with-taints=theirs:NoSchedule"))
	theirs := n.settledTaints()
	other, err := s.cluster.Client.CoreV1().Nodes().Create(s.ctx, &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: s.name + "-other", Labels: s.pool()},
	}, metav1.CreateOptions{})
	must(t, err)
	nodes := n.tokenClient().CoreV1().Nodes()
	taints := func(more ...corev1.Taint) string {
		list, err := json.Marshal(append(more, theirs...))
		must(t, err)
		return `{"spec":{"taints":` + string(list) + `}}`
	}
	statusTaint := corev1.Taint{Key: history.StatusKey, Effect: corev1.TaintEffectNoSchedule}
	patch := func(name, body string, subresources ...string) error {
		_, err := nodes.Patch(s.ctx, name, types.MergePatchType, []byte(body), metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}}, subresources...)
		return err
	}

	must(t, patch(n.Name, taints(statusTaint)))
	for what, err := range map[string]error{
		"another Node":        patch(other.Name, taints(statusTaint)),
		"removing a taint":    patch(n.Name, `{"spec":{"taints":null}}`),
		"adding a taint":      patch(n.Name, taints(corev1.Taint{Key: history.StartupKey + "2", Effect: corev1.TaintEffectNoSchedule})),
		"NoExecute":           patch(n.Name, taints(corev1.Taint{Key: history.StatusKey, Effect: corev1.TaintEffectNoExecute})),
		"a cordon":            patch(n.Name, `{"spec":{"unschedulable":true}}`),
		"the provider's id":   patch(n.Name, `{"spec":{"providerID":"x"}}`),
		"a label":             patch(n.Name, `{"metadata":{"labels":{"a":"b"}}}`),
		"removing the labels": patch(n.Name, `{"metadata":{"labels":null}}`),
		"an annotation":       patch(n.Name, `{"metadata":{"annotations":{"a":"b"}}}`),
		"a finalizer":         patch(n.Name, `{"metadata":{"finalizers":["example.com/a"]}}`),
		"an owner":            patch(n.Name, `{"metadata":{"ownerReferences":[{"apiVersion":"v1","kind":"Pod","name":"a","uid":"1"}]}}`),
		"the field managers":  patch(n.Name, `{"metadata":{"managedFields":[{}]}}`),
	} {
		if !apierrors.IsInvalid(err) || !strings.Contains(err.Error(), "nodeinit may") {
			t.Errorf("%s: got %v, want the policy's denial", what, err)
		}
	}
	_, listErr := nodes.List(s.ctx, metav1.ListOptions{})
	for what, err := range map[string]error{
		"the status": patch(n.Name, `{"status":{"phase":"Terminated"}}`, "status"),
		"deleting":   nodes.Delete(s.ctx, n.Name, metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}}),
		"listing":    listErr,
	} {
		if !apierrors.IsForbidden(err) {
			t.Errorf("%s: got %v, want a 403", what, err)
		}
	}
}

func TestMissingManifestsAreNamed(t *testing.T) {
	const fix = "nodeinit manifests --apply"
	s := newScenario(t, withoutManifests)
	s.service("cni")
	n := s.boot()
	n.wantHeld("not permitted to list DaemonSets", fix)
	n.wantStatus(fix)
	blind := s.boot(withConfig("daemonSets: {discover: false}\ntaint: {key: example.com/starting}"),
		expectTaintKey("example.com/starting"), waive("it waits for no service", history.NoEarlyRelease))
	blind.wantHeld("no pod of DaemonSet kube-system/nodeinit", fix)

	// Or it could slip through before the API server has compiled the policy.
	blind.run("systemctl", "stop", "nodeinit")
	must(t, s.cluster.ApplyManifests(s.ctx))
	blind.run("systemctl", "start", "nodeinit")
	n.wantReleased()
	blind.wantHeld("not permitted to change the Node's taints", "with this node's config")
	must(t, s.cluster.Apply(s.ctx, blind.run(lab.BinaryPath, "manifests", "--pause-image", lab.PauseImage)))
	blind.wantReleased()
}

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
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

func TestTheTokenCanOnlyCordonInAWindow(t *testing.T) {
	s := newScenario(t)
	svc := s.service("cni", unready)
	n, other := s.boot(), s.boot()
	n.recorder.Waive(history.NoHarm, "the test itself writes a window's taint")
	nodes := n.tokenClient().CoreV1().Nodes()
	for _, n := range s.nodes {
		svc.wantReady(n, false)
		n.run("systemctl", "stop", "nodeinit")
		n.update(func(object *corev1.Node) { metav1.SetMetaDataAnnotation(&object.ObjectMeta, "theirs", "1") })
		n.wantNode("to have only the startup taint", func(object *corev1.Node) error { return unless(len(object.Spec.Taints) == 1, "it has more") })
	}
	const (
		own      = `{"key":"` + history.StartupKey + `","effect":"NoSchedule"}`
		soft     = `{"key":"` + history.StartupKey + `","effect":"PreferNoSchedule"}`
		notReady = `{"key":"node.kubernetes.io/not-ready","value":"nodeinit","effect":"PreferNoSchedule"}`
		unmarked = `{"key":"node.kubernetes.io/not-ready","effect":"PreferNoSchedule"}`
		mirror   = `{"key":"node.kubernetes.io/unschedulable","effect":"NoSchedule"}`
		record   = `"` + history.CordonAnnotation + `":"{}"`
		noRecord = `"` + history.CordonAnnotation + `":null`
	)
	write := func(annotations string, cordoned bool, taints ...string) string {
		return fmt.Sprintf(`{"metadata":{"annotations":{%s}},"spec":{"unschedulable":%t,"taints":[%s]}}`, annotations, cordoned, strings.Join(taints, ","))
	}
	try := func(name, body string) error {
		_, err := nodes.Patch(s.ctx, name, types.MergePatchType, []byte(body), metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}})
		return err
	}
	wantDenied := func(name string, bodies map[string]string) {
		t.Helper()
		for what, body := range bodies {
			if err := try(name, body); !apierrors.IsInvalid(err) || !strings.Contains(err.Error(), "nodeinit may") {
				t.Errorf("%s: got %v, want the policy's denial", what, err)
			}
		}
	}
	// The lifecycle controller would add the mirror at a moment of its own.
	arrange := func(body string) { s.kubectl("patch", "node", n.Name, "--type=merge", "--patch", body) }

	open := write(record, true, soft, notReady)
	must(t, errors.Join(try(n.Name, open), try(n.Name, write(record, true, soft, unmarked))))
	wantDenied(other.Name, map[string]string{"a window on another Node": open})
	wantDenied(n.Name, map[string]string{
		"a cordon with no annotation":         write("", true, soft, notReady),
		"the annotation with no cordon":       write(record, false, soft, notReady),
		"a window with no second taint":       write(record, true, soft),
		"a cordon beside the taint":           write(record, true, own, notReady),
		"a cordon in place of the taint":      write(record, true, notReady),
		"the second taint alone":              write("", false, own, notReady),
		"the second taint as NoSchedule":      write(record, true, soft, notReady, strings.Replace(notReady, "Prefer", "", 1)),
		"the second taint with another value": write(record, true, soft, strings.Replace(notReady, "nodeinit", "x", 1)),
		"another annotation with it":          write(record+`,"a":"b"`, true, soft, notReady),
		"removing an annotation with it":      write(record+`,"theirs":null`, true, soft, notReady),
		"a label with it":                     strings.Replace(open, `"metadata":{`, `"metadata":{"labels":{"a":"b"},`, 1),
		"the provider's id with it":           strings.Replace(open, `"spec":{`, `"spec":{"providerID":"x",`, 1),
		"erasing field managers with it":      strings.Replace(open, `"metadata":{`, `"metadata":{"managedFields":[{}],`, 1),
	})

	// After a reboot, the window is the status taint's.
	s.kubectl("taint", "node", n.Name, history.StatusKey+":NoSchedule")
	must(t, try(n.Name, write(record, true, own, strings.Replace(soft, history.StartupKey, history.StatusKey, 1), notReady)))

	arrange(write(record, true, soft, notReady, mirror))
	must(t, errors.Join(try(n.Name, write(noRecord, false, own, mirror)), try(n.Name, write(noRecord, true, own, mirror))))
	wantDenied(n.Name, map[string]string{
		"uncordoning inside a window": write("", false, soft, notReady, mirror),
		"leaving the second taint":    write(noRecord, false, own, notReady, mirror),
		"removing the mirror":         write(noRecord, false, own),
		"changing the annotation":     write(`"`+history.CordonAnnotation+`":"x"`, true, soft, notReady, mirror),
	})

	arrange(write(noRecord, true, own, mirror, notReady))
	must(t, try(n.Name, write("", true, own, mirror)))
	arrange(write(noRecord, true, own, mirror, unmarked))
	wantDenied(n.Name, map[string]string{"removing a not-ready taint that may be another's": write("", true, own, mirror)})

	arrange(write(noRecord, true, own, mirror))
	wantDenied(n.Name, map[string]string{
		"removing an operator's cordon": write("", false, own, mirror),
		"claiming an operator's cordon": write(record, true, soft, notReady, mirror),
	})
}

// Kubelet has the taint in its own settings here, as under a NodePool that declares it, so the hook cannot leave that out.
func TestMissingManifestsAreNamed(t *testing.T) {
	const fix = "nodeinit manifests --apply"
	s := newScenario(t, withoutManifests)
	s.service("cni")
	n := s.boot(withKubeletFlags("--register-with-taints=" + history.StartupKey + ":NoSchedule"))
	n.wantHeld("not permitted to list DaemonSets", fix)
	n.wantStatus(fix)
	blind := s.boot(withConfig("daemonSets: {discover: false}\ntaint: {key: example.com/starting}"), withKubeletFlags("--register-with-taints=example.com/starting:NoSchedule"),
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

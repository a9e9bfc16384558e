package e2e

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nodeinit/nodeinit/test/lab"
)

// manifests runs nodeinit manifests as an administrator, and must succeed.
func (s *scenario) manifests(args ...string) string {
	s.t.Helper()
	out, err := s.tryManifests(args...)
	must(s.t, err)
	return out
}

func (s *scenario) tryManifests(args ...string) (string, error) {
	return s.cluster.Run(s.ctx, "", s.binary(), append([]string{"manifests"}, args...)...)
}

// mayPatchNodes asks the authorizer, which knows nothing of the policy.
func (s *scenario) mayPatchNodes() bool {
	_, err := s.cluster.Kubectl(s.ctx, "auth", "can-i", "patch", "nodes", "--as=system:serviceaccount:kube-system:nodeinit")
	return err == nil
}

func TestTheGrantNeverOutlivesItsPolicy(t *testing.T) {
	s := newScenario(t, withoutManifests)
	refused := func(args []string, texts ...string) {
		t.Helper()
		_, err := s.tryManifests(append(args, "--apply")...)
		must(t, unless(err != nil, "it succeeded"))
		must(t, errors.Join(contains(err.Error(), texts...), unless(!s.mayPatchNodes(), "the grant is there")))
	}

	t.Log("an administrator who may create all but the policy")
	s.apply(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: almost}, rules: [{apiGroups: ["*"], resources: ["*"], verbs: [get, list]},
  {apiGroups: ["", apps, rbac.authorization.k8s.io, coordination.k8s.io, scheduling.k8s.io], resources: ["*"], verbs: ["*"]}]}`)
	s.kubectl("create", "clusterrolebinding", "almost", "--clusterrole=almost", "--user=almost")
	kubeconfig, err := s.cluster.UserKubeconfig(s.ctx, "almost", "none")
	path := filepath.Join(t.TempDir(), "kubeconfig")
	must(t, errors.Join(err, os.WriteFile(path, []byte(kubeconfig), 0o600)))
	refused([]string{"--kubeconfig", path}, "cannot apply ValidatingAdmissionPolicy nodeinit")

	t.Log("a policy that is accepted, and denies nothing")
	s.apply(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: nodeinit},
  spec: {policyName: nodeinit, validationActions: [Deny], matchResources: {objectSelector: {matchLabels: {no: node}}}}}`)
	refused(nil, "ValidatingAdmissionPolicy nodeinit is not in force")
	s.kubectl("delete", "validatingadmissionpolicybinding", "nodeinit")

	t.Log("what another tool may apply in any order grants nothing")
	s.apply(s.manifests("--no-grant"))
	must(t, unless(!s.mayPatchNodes(), "the grant is there"))

	for _, kind := range []string{"validatingadmissionpolicy", "validatingadmissionpolicybinding"} {
		s.manifests("--apply")
		s.eventually("the grant", func() error { return unless(s.mayPatchNodes(), "it is missing") })
		s.kubectl("delete", kind, "nodeinit")
		s.eventually("the grant to go with the "+kind, func() error { return unless(!s.mayPatchNodes(), "it is there") })
	}
}

// This is the README's three steps, and the way back.
func TestManifestsAreAppliedKeptAndDeleted(t *testing.T) {
	s := newScenario(t, withoutManifests)
	path := filepath.Join(t.TempDir(), "config.yaml")
	must(t, os.WriteFile(path, []byte(configText("taint: {key: example.com/starting}")), 0o600))
	s.manifests("--apply", "--config", path, "--pause-image", lab.PauseImage, "--max-tainted", "2")
	everything := func() string {
		return s.kubectl("get", "--all-namespaces", "--selector", "app.kubernetes.io/name=nodeinit", "-o", "jsonpath={.items[*].metadata.annotations}{.items[*].spec}",
			"validatingadmissionpolicies,validatingadmissionpolicybindings,clusterroles,clusterrolebindings,roles,rolebindings,priorityclasses,daemonsets,leases,serviceaccounts")
	}
	before := everything()
	s.manifests("--apply")
	must(t, unless(everything() == before, "applying them again, with no options, has changed %s to %s", before, everything()))

	svc := s.service("cni", unready)
	n := s.boot(withUserData(lab.NodeinitUserData + "  - [systemctl, enable, --now, --no-block, kubelet]\n"))
	n.wantHeld(svc.ID())
	_, err := s.tryManifests("--delete")
	must(t, unless(err != nil && strings.Contains(err.Error(), n.Name), "deleting them under a held node gave %v", err))
	n.wantHeldThenReleased(svc)
	s.manifests("--delete")
	must(t, unless(everything() == "", "something is left: %s", everything()))
}

package manifests

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"sigs.k8s.io/yaml"

	"github.com/nodeinit/nodeinit/internal/api"
)

// objects are in the order in which they must be applied: the policy before any grant.
type objects struct {
	Policy      admissionv1.ValidatingAdmissionPolicy
	Binding     admissionv1.ValidatingAdmissionPolicyBinding
	Account     corev1.ServiceAccount
	PatchRole   rbacv1.ClusterRole
	ListRole    rbacv1.ClusterRole
	ListBinding rbacv1.ClusterRoleBinding
	FindRole    rbacv1.ClusterRole
	FindBinding rbacv1.ClusterRoleBinding

	ConfigRole    rbacv1.Role
	ConfigBinding rbacv1.RoleBinding

	Namespace          corev1.Namespace
	LeasePolicy        admissionv1.ValidatingAdmissionPolicy
	LeasePolicyBinding admissionv1.ValidatingAdmissionPolicyBinding
	LeaseRole          rbacv1.Role

	LeaseBinding rbacv1.RoleBinding
	PatchBinding rbacv1.ClusterRoleBinding
	Priority     schedulingv1.PriorityClass
	DaemonSet    appsv1.DaemonSet
	Leases       []coordinationv1.Lease
}

func render(t *testing.T, o Options) (all objects) {
	t.Helper()
	out, err := Render(o)
	if err != nil {
		t.Fatal(err)
	}
	fields, next := reflect.ValueOf(&all).Elem(), 0
	for doc := range strings.SplitSeq(string(out), "\n---\n") {
		field := fields.Field(next)
		if strings.Contains(doc, "\nkind: Lease\n") {
			all.Leases = append(all.Leases, coordinationv1.Lease{})
			field = reflect.ValueOf(all.Leases).Index(len(all.Leases) - 1)
		} else {
			next++
		}
		if err := yaml.UnmarshalStrict([]byte(doc), field.Addr().Interface()); err != nil {
			t.Fatalf("%v\nin:\n%s", err, doc)
		}
		same(t, "kind", field.Type().Name(), field.FieldByName("Kind").String())
	}
	return all
}

func same[T any](t *testing.T, what string, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

func TestThePolicyBindsTheAccountAndFailsClosed(t *testing.T) {
	o := render(t, Options{})
	spec := o.Policy.Spec
	same(t, "failurePolicy", admissionv1.Fail, *spec.FailurePolicy)
	same(t, "rule", admissionv1.RuleWithOperations{
		Operations: []admissionv1.OperationType{admissionv1.Update},
		Rule:       admissionv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"nodes"}},
	}, spec.MatchConstraints.ResourceRules[0].RuleWithOperations)
	same(t, "conditions", []admissionv1.MatchCondition{{
		Name: "nodeinit-only",
		Expression: `object.metadata.name == "nodeinit-policy-probe" || request.userInfo.username == "system:serviceaccount:` + o.Account.Namespace + ":" + o.Account.Name + `"` +
			` || request.userInfo.groups.exists(group, group == "` + api.LifterGroup + `")`,
	}}, spec.MatchConditions)
	same(t, "binding", admissionv1.ValidatingAdmissionPolicyBindingSpec{
		PolicyName: o.Policy.Name, ValidationActions: []admissionv1.ValidationAction{admissionv1.Deny},
	}, o.Binding.Spec)
	same(t, "all that no one may create", []string{api.ProbeName}, spec.MatchConstraints.ResourceRules[1].ResourceNames)
	same(t, "number of validations", 10, len(spec.Validations))
	for _, v := range spec.Validations[1:] {
		// A denial and a failed JSON-patch test are both a 422; the message tells them apart.
		if !strings.HasPrefix(v.Message, "nodeinit may") {
			t.Errorf("message %q does not start with %q", v.Message, "nodeinit may")
		}
	}
}

func TestThePolicyNamesExactlyOurKeys(t *testing.T) {
	builtIn := []string{api.DefaultTaintKey, api.StatusTaintKey}
	for key, want := range map[string][]string{
		"":                     builtIn,
		api.DefaultTaintKey:    builtIn,
		"example.com/starting": slices.Concat([]string{"example.com/starting"}, builtIn),
		"true":                 slices.Concat([]string{"true"}, builtIn),
	} {
		o := render(t, Options{TaintKey: key})
		keys := o.Policy.Spec.Variables[0]
		same(t, "the binding's keys", want, strings.Fields(o.PatchBinding.Annotations[api.TaintKeysAnnotation]))
		same(t, "keys", `["`+strings.Join(want, `","`)+`"]`, strings.Join(strings.Fields(keys.Expression), ""))
	}
}

func TestTheGrantsAreMinimal(t *testing.T) {
	o := render(t, Options{})
	same(t, "account's rules", []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"nodes"}, Verbs: []string{"patch"}}}, o.PatchRole.Rules)
	same(t, "account's role", o.PatchRole.Name, o.PatchBinding.RoleRef.Name)
	same(t, "account", []rbacv1.Subject{{Kind: "ServiceAccount", Name: api.Name, Namespace: api.Namespace}}, o.PatchBinding.Subjects)
	same(t, "nodes' rules", []rbacv1.PolicyRule{{APIGroups: []string{"apps"}, Resources: []string{"daemonsets"}, Verbs: []string{"list"}}}, o.ListRole.Rules)
	same(t, "nodes' role", o.ListRole.Name, o.ListBinding.RoleRef.Name)
	same(t, "nodes", []rbacv1.Subject{{APIGroup: rbacv1.GroupName, Kind: "Group", Name: "system:nodes"}}, o.ListBinding.Subjects)
	for _, rule := range o.FindRole.Rules {
		others := slices.ContainsFunc(rule.ResourceNames, func(name string) bool { return !strings.HasPrefix(name, api.Name) })
		same(t, "a bootstrap token may read only nodeinit's objects", true, len(rule.ResourceNames) > 0 && !others)
		same(t, "how", true, slices.Equal(rule.Verbs, []string{"get"}) || slices.Equal(rule.Verbs, []string{"list"}))
	}
}

func TestThePoolsRecordTheirSizes(t *testing.T) {
	o := render(t, Options{MaxTainted: 2})
	var got []string
	for _, lease := range o.Leases {
		got = append(got, fmt.Sprintf("%s/%s %s %s", lease.Namespace, lease.Name, lease.Labels[api.PoolLabel], lease.Annotations[api.SizeAnnotation]))
	}
	same(t, "Leases", []string{"nodeinit/nodeinit-taint-0 taint 2", "nodeinit/nodeinit-taint-1 taint ", "nodeinit/nodeinit-drain-0 drain 0"}, got)
	same(t, "rules", []rbacv1.PolicyRule{{APIGroups: []string{"coordination.k8s.io"}, Resources: []string{"leases"}, Verbs: []string{"create", "list", "patch"}}}, o.LeaseRole.Rules)
	same(t, "role's namespace", o.Namespace.Name, o.LeaseRole.Namespace)
}

func TestTheTokensPod(t *testing.T) {
	o := render(t, Options{})
	ds := o.DaemonSet
	pod := ds.Spec.Template.Spec
	same(t, "name", api.Namespace+"/"+api.Name, ds.Namespace+"/"+ds.Name)
	same(t, "selector", ds.Spec.Template.Labels, ds.Spec.Selector.MatchLabels)
	same(t, "tolerations", []corev1.Toleration{{Operator: corev1.TolerationOpExists}}, pod.Tolerations)
	same(t, "nodeSelector", map[string]string{corev1.LabelOSStable: "linux"}, pod.NodeSelector)
	same(t, "affinity", []corev1.NodeSelectorTerm{{
		MatchExpressions: []corev1.NodeSelectorRequirement{{Key: api.ObservingLabel, Operator: corev1.NodeSelectorOpDoesNotExist}},
		MatchFields:      []corev1.NodeSelectorRequirement{{Key: "metadata.name", Operator: corev1.NodeSelectorOpIn, Values: []string{api.ProbeName}}},
	}, {
		MatchExpressions: []corev1.NodeSelectorRequirement{{Key: api.PhaseLabel, Operator: corev1.NodeSelectorOpExists}, {Key: api.ObservingLabel, Operator: corev1.NodeSelectorOpDoesNotExist}},
	}}, pod.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms)
	same(t, "number of containers", 1, len(pod.Containers)+len(pod.InitContainers))
	c := pod.Containers[0]
	for what, holds := range map[string]bool{
		"runs pause":        c.Image == DefaultPauseImage,
		"has the account":   pod.ServiceAccountName == api.Name,
		"mounts its token":  *pod.AutomountServiceAccountToken,
		"needs no CNI":      pod.HostNetwork,
		"preempts no pod":   pod.PriorityClassName == o.Priority.Name && *o.Priority.PreemptionPolicy == corev1.PreemptNever,
		"stops quickly":     *pod.TerminationGracePeriodSeconds <= 1,
		"asks for little":   c.Resources.Requests.Cpu().IsZero() && c.Resources.Requests.Memory().Value() <= 8<<20,
		"is not root":       *pod.SecurityContext.RunAsNonRoot && !*c.SecurityContext.AllowPrivilegeEscalation,
		"can write nothing": *c.SecurityContext.ReadOnlyRootFilesystem && len(pod.Volumes) == 0,
		"has no capability": slices.Equal(c.SecurityContext.Capabilities.Drop, []corev1.Capability{"ALL"}),
		"keeps its slot":    ds.Spec.UpdateStrategy.RollingUpdate.MaxUnavailable.IntValue() == 0,
	} {
		if !holds {
			t.Errorf("want a pod that %s", what)
		}
	}
}

func TestImagesThatLookLikeYAMLStayText(t *testing.T) {
	for _, image := range []string{"null", "1.10", "no", "[::1]:5000/pause:3", "r.example/pause@sha256:" + strings.Repeat("0", 64)} {
		same(t, "image", image, render(t, Options{PauseImage: image}).DaemonSet.Spec.Template.Spec.Containers[0].Image)
	}
}

func TestHostileTextIsRefused(t *testing.T) {
	options := []Options{{TaintKey: api.StatusTaintKey}, {TaintKey: corev1.TaintNodeUnschedulable}, {MaxTainted: -1}, {MaxDraining: LargestPool + 1}}
	for _, text := range []string{`a", "b`, `a'] || true || ['`, "a\n", "a\n---\nkind: Pod", `a\`, "{{.Name}}", "a #b", "a\x00", "é", strings.Repeat("a", 5000)} {
		options = append(options, Options{TaintKey: text}, Options{PauseImage: text})
	}
	for _, o := range options {
		if out, err := Render(o); err == nil || out != nil || strings.ContainsAny(err.Error(), "\n\x00") {
			t.Errorf("%#v: got %d bytes and the error %q", o, len(out), err)
		}
	}
}

package toleration

import (
	"regexp"
	"strings"
	"testing"
	"unicode"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

func decode[T any](t *testing.T, text string) T {
	t.Helper()
	var value T
	if err := yaml.UnmarshalStrict([]byte(text), &value); err != nil {
		t.Fatalf("cannot decode %s: %v", text, err)
	}
	return value
}

func daemonSet(t *testing.T, metadata, tolerations string) *appsv1.DaemonSet {
	t.Helper()
	ds := decode[appsv1.DaemonSet](t, "{metadata: {name: agent, "+metadata+"}, spec: {template: {spec: {tolerations: ["+tolerations+"]}}}}")
	return &ds
}

func ownedBy(apiVersion, kind string) string {
	return "ownerReferences: [{controller: true, name: main, apiVersion: " + apiVersion + ", kind: " + kind + "}]"
}

func TestManagingTool(t *testing.T) {
	const (
		chart   = "helm.sh/chart: vector-1.2.3"
		release = "annotations: {meta.helm.sh/release-name: logs, meta.helm.sh/release-namespace: ops}"
		argo    = "annotations: {argocd.argoproj.io/tracking-id: 'logs:apps/DaemonSet:ops/agent'}"
		flux    = "kustomize.toolkit.fluxcd.io/name: apps, kustomize.toolkit.fluxcd.io/namespace: flux"

		values  = "{tolerations: ["
		patches = "{patches: ["
		datadog = "{spec: {override: {nodeAgent: {tolerations: ["
	)
	for _, c := range []struct{ name, metadata, step, text string }{
		{"Helm release", release, "Helm release ops/logs, and upgrade it", values},
		{"release without a namespace", "annotations: {meta.helm.sh/release-name: logs}", "Helm release logs,", values},
		{"Flux HelmRelease", release + ", labels: {helm.toolkit.fluxcd.io/name: logs, helm.toolkit.fluxcd.io/namespace: flux}", "spec.values of the Flux HelmRelease flux/logs", values},
		{"helm template", "labels: {" + chart + "}", "is rendered with", values},
		{"managed by Helm", "labels: {app.kubernetes.io/managed-by: Helm}", "is rendered with", values},
		{"heritage", "labels: {heritage: Helm}", "is rendered with", values},
		{"chart in Argo CD", argo + ", labels: {" + chart + "}", "Helm values of the Argo CD Application logs,", values},
		{"manifest in Argo CD", argo, "source of the Argo CD Application logs,", patches},
		{"Argo CD's label", "labels: {argocd.argoproj.io/instance: logs}", "source of the Argo CD Application logs,", patches},
		{"Flux Kustomization", "labels: {" + flux + "}", "Flux Kustomization flux/apps", patches},
		{"rendered chart in Flux", "labels: {" + flux + ", " + chart + "}", "Flux Kustomization flux/apps", patches},
		{"managed by Kustomize", "labels: {app.kubernetes.io/managed-by: kustomize-v5.0.0}", "that builds", patches},
		{"chart in Kustomize", "annotations: {config.kubernetes.io/origin: 'path: a.yaml'}, labels: {" + chart + "}", "that builds", patches},
		{"Kustomize as Helm's post-renderer", release + ", labels: {app.kubernetes.io/managed-by: kustomize-v5.0.0}", "Helm release", values},
		{"nothing known", "", "DaemonSet's manifest", patches},
		{"an owner that is no controller", "ownerReferences: [{kind: ConfigMap, name: main}]", "DaemonSet's manifest", patches},
		{"unknown operator", ownedBy("example.com/v1", "Shipper") + ", " + release, "the Shipper main, which owns", values},
		{"a known kind in another group", ownedBy("example.com/v1", "ClusterPolicy"), "which owns", values},
		{"GPU operator", ownedBy("nvidia.com/v1", "ClusterPolicy"), "the ClusterPolicy main", "{spec: {daemonsets: {tolerations: ["},
		{"GPU operator's chart", ownedBy("nvidia.com/v1", "ClusterPolicy") + ", labels: {helm.sh/chart: gpu-operator-v1.2.3}", "Helm values of NVIDIA's", "{daemonsets: {tolerations: ["},
		{"GPU driver", ownedBy("nvidia.com/v1alpha1", "NVIDIADriver"), "the NVIDIADriver main", "{spec: {tolerations: ["},
		{"Datadog operator", ownedBy("datadoghq.com/v2alpha1", "DatadogAgent"), "the DatadogAgent main", datadog},
		{"Datadog operator's copy", ownedBy("datadoghq.com/v1alpha1", "DatadogAgentInternal"), "the DatadogAgent behind", datadog},
	} {
		t.Run(c.name, func(t *testing.T) {
			got := Advise(daemonSet(t, c.metadata, ""), "k")
			if !strings.Contains(got.Step, c.step) || !strings.HasPrefix(got.OneLine(), got.Step+": "+c.text) {
				t.Errorf("got %s, want %q and %q", got.OneLine(), c.step, c.text)
			}
		})
	}
}

func TestValuesKey(t *testing.T) {
	const list = "tolerations: [{key: a, operator: Exists}]"
	for _, c := range []struct {
		labels, values  string
		guess, subchart bool
	}{
		{"helm.sh/chart: datadog-3.1.0", "{agents: {" + list + "}}", false, false},
		{"chart: datadog-3.1.0-rc.1_build-2.0", "{agents: {" + list + "}}", false, false},
		{"helm.sh/chart: alloy-v1.0.0", "{controller: {" + list + "}}", false, true},
		{"helm.sh/chart: fluentd-0.1.0", "{" + list + "}", false, true},
		{"helm.sh/chart: fluentd-6.1.0, app.kubernetes.io/component: forwarder", "{forwarder: {" + list + "}}", false, true},
		{"helm.sh/chart: nfd-0.1.0, role: worker", "{worker: {" + list + "}}", false, true},
		{"helm.sh/chart: nfd-0.1.0, role: other", "{" + list + "}", true, true},
		{"helm.sh/chart: datadog-2nd-agent-1.0.0", "{" + list + "}", true, true},
		{"", "{" + list + "}", true, false},
	} {
		got := Advise(daemonSet(t, "annotations: {meta.helm.sh/release-name: datadog}, labels: {"+c.labels+"}", ""), "a")
		if got.OneLine() != got.Step+": "+c.values ||
			strings.Contains(got.Step, "helm show values") != c.guess || strings.Contains(got.Step, "subchart") != c.subchart {
			t.Errorf("got %s, want %+v", got.OneLine(), c)
		}
	}
}

func TestText(t *testing.T) {
	for _, c := range []struct{ name, metadata, tolerations, text, line string }{
		{
			"values repeat the list", "labels: {chart: datadog-1.0.0}",
			"{key: gpu, operator: Equal, value: 'yes', effect: NoSchedule}, {operator: Exists, effect: NoExecute, tolerationSeconds: 0}", `
agents:
  tolerations:
    - key: gpu
      operator: Equal
      value: "yes"
      effect: NoSchedule
    - operator: Exists
      effect: NoExecute
      tolerationSeconds: 0
    - key: a
      operator: Exists
    - key: b
      operator: Exists`,
			`{agents: {tolerations: [{key: gpu, operator: Equal, value: "yes", effect: NoSchedule}, ` +
				`{operator: Exists, effect: NoExecute, tolerationSeconds: 0}, {key: a, operator: Exists}, {key: b, operator: Exists}]}}`,
		},
		{
			"a patch appends to the list", "", "{key: gpu}", `
patches:
  - target:
      kind: DaemonSet
      name: agent
    patch: |-
      - op: add
        path: /spec/template/spec/tolerations/-
        value:
          key: a
          operator: Exists
      - op: add
        path: /spec/template/spec/tolerations/-
        value:
          key: b
          operator: Exists`,
			`{patches: [{target: {kind: DaemonSet, name: agent}, patch: '[` +
				`{"op":"add","path":"/spec/template/spec/tolerations/-","value":{"key":"a","operator":"Exists"}},` +
				`{"op":"add","path":"/spec/template/spec/tolerations/-","value":{"key":"b","operator":"Exists"}}]'}]}`,
		},
		{
			"a patch creates the list", "", "", `
patches:
  - target:
      kind: DaemonSet
      name: agent
    patch: |-
      - op: add
        path: /spec/template/spec/tolerations
        value:
          - key: a
            operator: Exists
          - key: b
            operator: Exists`,
			`{patches: [{target: {kind: DaemonSet, name: agent}, patch: '[{"op":"add","path":"/spec/template/spec/tolerations",` +
				`"value":[{"key":"a","operator":"Exists"},{"key":"b","operator":"Exists"}]}]'}]}`,
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			got := Advise(daemonSet(t, c.metadata, c.tolerations), "a", "b")
			if diff := cmp.Diff(c.text, "\n"+got.Text); diff != "" {
				t.Errorf("Text (-want +got):\n%s", diff)
			}
			if diff := cmp.Diff(got.Step+": "+c.line, got.OneLine()); diff != "" {
				t.Errorf("OneLine (-want +got):\n%s", diff)
			}
		})
	}
}

func TestOneLineWithoutYAML(t *testing.T) {
	for advice, want := range map[Advice]string{
		{}:                           "",
		{Step: "do", Text: "[a\n{b"}: "do: [a {b",
	} {
		if got := advice.OneLine(); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestUntrustedText(t *testing.T) {
	long := strings.Repeat("a ", 100) + "b"
	for _, c := range []struct{ text, inYAML, inStep string }{
		{"a'; $(b)", "a'; $(b)", `'a'\''; $(b)'`},
		{"--all", "--all", "'--all'"},
		{".*", ".*", "'.*'"},
		{"a}, b: [c #", "a}, b: [c #", "'a}, b: [c #'"},
		{"a\nb: c", "a b: c", "'a b: c'"},
		{"\x1b[2Ja\u202eb", "a b", "'a b'"},
		{"on", "on", "on"},
		{long, long, "'" + long + "'"},
	} {
		ds := &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Name: c.text}}
		ds.Spec.Template.Spec.Tolerations = []corev1.Toleration{{Key: c.text, Value: c.text}}
		patched := Advise(ds, "k")
		for _, text := range bothForms(patched) {
			name := decode[struct{ Patches []patch }](t, text).Patches[0].Target.Name
			if name != regexp.QuoteMeta(c.inYAML) {
				t.Errorf("%q: the target is %q", c.text, name)
			}
		}

		ds.Annotations, ds.Labels = map[string]string{releaseName: c.text}, map[string]string{"chart": c.text + "2"}
		values := Advise(ds, "k")
		for _, text := range bothForms(values) {
			want := []corev1.Toleration{{Key: c.inYAML, Value: c.inYAML}, {Key: "k", Operator: corev1.TolerationOpExists}}
			if diff := cmp.Diff(want, decode[corev1.PodSpec](t, text).Tolerations); diff != "" {
				t.Errorf("%q (-want +got):\n%s", c.text, diff)
			}
		}

		ds.OwnerReferences = []metav1.OwnerReference{{Kind: c.text, Name: c.text, Controller: new(true)}}
		owned := Advise(ds, "k")
		if !strings.Contains(values.Step, "release "+c.inStep+",") || !strings.Contains(owned.Step, c.inStep+" "+c.inStep+",") {
			t.Errorf("got %q and %q, want %s in each", values.Step, owned.Step, c.inStep)
		}
		for _, a := range []Advice{patched, values, owned} {
			if all := a.OneLine() + strings.ReplaceAll(a.Text, "\n", ""); strings.ContainsFunc(all, func(r rune) bool { return !unicode.IsGraphic(r) }) {
				t.Errorf("%q is not fit for a terminal", all)
			}
		}
	}
}

func bothForms(a Advice) []string {
	return []string{a.Text, strings.TrimPrefix(a.OneLine(), a.Step+": ")}
}

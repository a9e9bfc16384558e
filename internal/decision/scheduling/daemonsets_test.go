package scheduling

import (
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/nodeinit/nodeinit/test/fixture"
)

func TestTargets(t *testing.T) {
	const affinity = "affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: "
	for _, c := range []struct {
		spec, taints string
		want         bool
	}{
		{"{}", "", true},
		{"nodeSelector: {pool: gpu}", "", true},
		{"nodeSelector: {pool: cpu}", "", false},
		{"nodeName: other", "", false},
		{affinity + "[{matchExpressions: [{key: pool, operator: NotIn, values: [gpu]}]}]}}}", "", false},
		{affinity + "[{matchFields: [{key: metadata.name, operator: In, values: [n1]}]}]}}}", "", true},
		{affinity + "[{matchExpressions: [{key: pool, operator: Nonsense}]}]}}}", "", false},
		{"{}", "[{key: dedicated, value: a, effect: NoSchedule}]", false},
		{"{}", "[{key: dedicated, effect: PreferNoSchedule}]", true},
		{"tolerations: [{key: dedicated, value: a}]", "[{key: dedicated, value: a, effect: NoExecute}]", true},
		{"tolerations: [{key: dedicated, value: b}]", "[{key: dedicated, value: a, effect: NoSchedule}]", false},
		{"tolerations: [{operator: Exists, effect: NoExecute}]", "[{key: dedicated, effect: NoSchedule}]", false},
		{"{}", "[{key: node.kubernetes.io/unschedulable, effect: NoSchedule}]", true},
		{"{}", "[{key: node.kubernetes.io/not-ready, effect: NoSchedule}, {key: ebs.csi.aws.com/agent-not-ready, effect: NoExecute}]", true},
		{"{}", "[{key: example.com/warming, effect: NoSchedule}]", true},
	} {
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n1", Labels: map[string]string{"pool": "gpu"}}}
		if err := yaml.UnmarshalStrict([]byte(c.taints), &node.Spec.Taints); err != nil {
			t.Fatal(err)
		}
		if got := Targets(fixture.DaemonSet(t, "x", c.spec), node, []string{"example.com/warming"}); got != c.want {
			t.Errorf("%s on a node with the taints %s: got %t", c.spec, c.taints, got)
		}
	}
}

func TestTargetingPutsTheNetworkFirst(t *testing.T) {
	var got []string
	for _, ds := range Targeting([]*appsv1.DaemonSet{
		fixture.DaemonSet(t, "b-logs", "{}"),
		fixture.DaemonSet(t, "a-logs", "{}"),
		fixture.DaemonSet(t, "exporter", "hostNetwork: true"),
		fixture.DaemonSet(t, "windows", "nodeSelector: {kubernetes.io/os: windows}"),
		fixture.DaemonSet(t, "z-cni", "{hostNetwork: true, priorityClassName: system-node-critical}"),
	}, &corev1.Node{}, nil) {
		got = append(got, ds.Name)
	}
	if want := []string{"z-cni", "exporter", "a-logs", "b-logs"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestTransientTaints(t *testing.T) {
	for want, taints := range map[bool][]string{
		true: {
			"node.cluster.x-k8s.io/uninitialized", "node.deckhouse.io/csi-not-bootstrapped", "node.cilium.io/agent-not-ready", "cni.istio.io/not-ready",
			"node.gardener.cloud/critical-components-not-ready", "nidhogg.uswitch.com/kube-system.kiam", "readiness.k8s.io/NetworkReady",
			"startup-taint.cluster-autoscaler.kubernetes.io/any", "ignore-taint.cluster-autoscaler.kubernetes.io/any", "example.com/startup",
			"NodeNotReady", "example.com/node_initializing", "example.com/state=not-ready", "listed",
			"example.com/agentNotReady", "example.com/UnInitialized", "example.com/provisioning", "example.com/gpu.not.ready",
		},
		false: {
			"dedicated=startup", "example.com/startup-team", "provisioning.example.com/pool", "nvidia.com/gpu", "CriticalAddonsOnly",
			"karpenter.sh/controller", "karpenter.sh/disrupted", "node-role.kubernetes.io/control-plane", "node.kubernetes.io/out-of-service",
			"example.com/deprovisioning", "example.com/de-provisioning", "example.com/DeProvisioning", "example.com/restarting", "example.com/reinitializing",
			"example.com/cannot-ready", "example.com/run-ready", "example.com/not-readying",
		},
	} {
		for _, text := range taints {
			key, value, _ := strings.Cut(text, "=")
			if Transient(corev1.Taint{Key: key, Value: value}, []string{"listed"}) != want {
				t.Errorf("%s is not taken as transient=%t", text, want)
			}
		}
	}
}

func TestNode(t *testing.T) {
	want := map[string]string{
		"kubernetes.io/os": "windows", "beta.kubernetes.io/os": "windows", "kubernetes.io/hostname": "n1",
		"kubernetes.io/arch": runtime.GOARCH, "beta.kubernetes.io/arch": runtime.GOARCH,
	}
	windows, linux := Node("n1", map[string]string{"kubernetes.io/os": "windows"}, nil), Node("n1", nil, nil)
	if diff := cmp.Diff(want, windows.Labels); diff != "" {
		t.Error(diff)
	}
	if ds := fixture.DaemonSet(t, "x", "os: {name: windows}"); Targets(ds, linux, nil) || !Targets(ds, windows, nil) {
		t.Error("spec.os.name is not respected")
	}
	if !Targets(fixture.DaemonSet(t, "x", "os: {name: linux}"), &corev1.Node{}, nil) {
		t.Error("a Node with no labels is not taken for Linux")
	}
}

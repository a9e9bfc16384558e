package doctor

import (
	"cmp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/api"
)

func TestKarpentersVersion(t *testing.T) {
	for image, want := range map[string]bool{"r.example/karpenter/controller:1.9.1@sha256:0": true, "karpenter:v0.37.0": true, "karpenter/controller:1.13.0": false, "other:1.0.0": false} {
		if karpenterBefore113(corev1.Container{Image: image}) != want {
			t.Errorf("%s: want %t", image, want)
		}
	}
}

func TestTheAutoscalersMissingFlags(t *testing.T) {
	const phase, observing = "--balancing-ignore-label=nodeinit/phase", "--balancing-ignore-label=nodeinit/observing"
	for _, c := range []struct{ args, key, want string }{
		{args: "--v=4"},
		{args: "--balance-similar-node-groups --v=4", want: phase + " " + observing},
		{args: "--balance-similar-node-groups=false"},
		{args: `-balance-similar-node-groups \ --balancing-ignore-label "nodeinit/phase"`, want: observing},
		{args: "--balance-similar-node-groups=true " + phase + " " + observing},
		{args: "--balance-similar-node-groups --balancing-label=pool"},
		{key: "example.com/boot", want: "--startup-taint=example.com/boot"},
		{key: "example.com/boot", args: "--ignore-taint example.com/boot"},
	} {
		flags, found := autoscalerFlags(corev1.Container{Image: "r.example:5000/cluster-autoscaler:v1.34.3", Args: []string{c.args}})
		var got []string
		for _, m := range missingFlags(flags, cmp.Or(c.key, api.DefaultTaintKey)) {
			got = append(got, m.flags)
		}
		if !found || strings.Join(got, " ") != c.want {
			t.Errorf("%s: got %q, want %q", c.args, got, c.want)
		}
	}
	if _, found := autoscalerFlags(corev1.Container{Image: "r.example/cluster-autoscaler/exporter:1", Args: []string{"--watch", "cluster-autoscaler"}}); found {
		t.Error("another program passes for the autoscaler")
	}
}

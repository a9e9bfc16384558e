package platform

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/config"
)

// KarpenterTaint is on a Node until Karpenter has registered it.
const KarpenterTaint = "karpenter.sh/unregistered"

const karpenterPoolLabel = "karpenter.sh/nodepool"

var karpenter = platform{
	id: Karpenter, name: "Karpenter",
	// Only Karpenter sets this label and this taint. Node groups that merely host Karpenter, or mimic its labels, use other
	// keys under karpenter.sh.
	node: func(node *corev1.Node) bool {
		return node.Labels[karpenterPoolLabel] != "" || hasKey(node.Spec.Taints, KarpenterTaint)
	},
	whyKeepMaxPods: func(config.Config) string {
		return "Karpenter launched this node, and would take the reduced value for its size and launch more"
	},
	whyNoWindow: "Karpenter launched this node, and could take it for initialized while the taint's effect is changed",
	// Karpenter passes the NodePool's startupTaints to kubelet, so a taint that kubelet already has is declared. From
	// version 1.13, Karpenter also accepts undeclared taints with api.ControllerTaintPrefix.
	whyNoTaint: func(key string, kubeletTaints []corev1.Taint) string {
		if hasKey(kubeletTaints, key) || strings.HasPrefix(key, api.ControllerTaintPrefix) {
			return ""
		}
		return "Karpenter would launch more nodes if this one had a taint that it does not expect. Add " + key + ":NoSchedule to the NodePool's startupTaints."
	},
	registration: &Registration{
		Controller: "Karpenter", Fix: "see kubectl get nodeclaims, and Karpenter's log", Taint: KarpenterTaint, Label: "karpenter.sh/registered",
	},
}

func hasKey(taints []corev1.Taint, key string) bool {
	return slices.ContainsFunc(taints, func(t corev1.Taint) bool { return t.Key == key })
}

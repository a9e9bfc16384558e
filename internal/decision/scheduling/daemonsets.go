// Package scheduling answers what the DaemonSet controller and the scheduler would do with a node: which
// DaemonSets target it, which pending pods fit it, and what its taints and its cordon keep away. It is pure.
package scheduling

import (
	"cmp"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
)

// Key names a DaemonSet as the configuration does.
func Key(ds *appsv1.DaemonSet) string { return ds.Namespace + "/" + ds.Name }

// Keys is the set of the DaemonSets' keys.
func Keys(daemonSets []*appsv1.DaemonSet) map[string]bool {
	keys := make(map[string]bool, len(daemonSets))
	for _, ds := range daemonSets {
		keys[Key(ds)] = true
	}
	return keys
}

// Targets reports whether the DaemonSet controller will put a pod on the node
// once its transient taints have gone: the well-known ones and those named.
func Targets(ds *appsv1.DaemonSet, node *corev1.Node, transient []string) bool {
	return Obstacle(ds, node, transient) == ""
}

// Obstacle says what keeps a DaemonSet off the node, or returns "".
func Obstacle(ds *appsv1.DaemonSet, node *corev1.Node, transient []string) string {
	spec := &ds.Spec.Template.Spec
	switch {
	case ds.DeletionTimestamp != nil:
		return "is being deleted"
	case spec.NodeName != "" && spec.NodeName != node.Name:
		return "is for the node " + spec.NodeName
	case spec.OS != nil && spec.OS.Name != osOf(node):
		// The controller would make a pod, but kubelet refuses it.
		return "is for " + string(spec.OS.Name)
	}
	var lacking []string
	for key, want := range spec.NodeSelector {
		if value, ok := node.Labels[key]; !ok || value != want {
			lacking = append(lacking, key+"="+want)
		}
	}
	if len(lacking) > 0 {
		slices.Sort(lacking)
		return "needs " + strings.Join(lacking, ",")
	}
	// The controller, too, takes an affinity that it cannot parse as no match.
	if fits, _ := nodeaffinity.NewRequiredNodeAffinity(nil, spec.Affinity).Match(node); !fits {
		return "needs " + describe(spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution)
	}
	for _, taint := range node.Spec.Taints {
		if !Transient(taint, transient) && !Tolerates(ds, taint) {
			return "does not tolerate " + taint.ToString()
		}
	}
	return ""
}

// describe writes a node affinity much as kubectl's label selectors are written.
func describe(selector *corev1.NodeSelector) string {
	var terms []string
	for _, term := range selector.NodeSelectorTerms {
		var rules []string
		for _, rule := range slices.Concat(term.MatchExpressions, term.MatchFields) {
			switch rule.Operator {
			case corev1.NodeSelectorOpExists:
				rules = append(rules, rule.Key)
			case corev1.NodeSelectorOpDoesNotExist:
				rules = append(rules, "!"+rule.Key)
			default:
				rules = append(rules, rule.Key+" "+strings.ToLower(string(rule.Operator))+" ("+strings.Join(rule.Values, ",")+")")
			}
		}
		if len(rules) > 0 {
			terms = append(terms, strings.Join(rules, " and "))
		}
	}
	return cmp.Or(strings.Join(terms, ", or "), "a node affinity that is not empty")
}

// Targeting returns the DaemonSets that target the node, the most urgent first.
func Targeting(all []*appsv1.DaemonSet, node *corev1.Node, transient []string) []*appsv1.DaemonSet {
	var targeting []*appsv1.DaemonSet
	for _, ds := range all {
		if Targets(ds, node, transient) {
			targeting = append(targeting, ds)
		}
	}
	slices.SortFunc(targeting, func(a, b *appsv1.DaemonSet) int {
		return cmp.Or(urgency(b)-urgency(a), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return targeting
}

// MayBeNetworkPlugin tests for what all network plugins have in common.
func MayBeNetworkPlugin(ds *appsv1.DaemonSet) bool {
	spec := &ds.Spec.Template.Spec
	return spec.HostNetwork && spec.PriorityClassName == "system-node-critical"
}

// urgency ranks a DaemonSet by how much else is likely to wait for it. A
// network plugin uses the host's network, is critical and has init containers,
// and no pod with its own network starts before it.
func urgency(ds *appsv1.DaemonSet) int {
	spec, rank := &ds.Spec.Template.Spec, 0
	if spec.HostNetwork {
		rank += 4
	}
	if spec.PriorityClassName == "system-node-critical" {
		rank += 2
	}
	if len(spec.InitContainers) > 0 {
		rank++
	}
	return rank
}

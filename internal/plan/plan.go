// Package plan works out which DaemonSets land on a node, which images they
// need and how many pod slots they take. It is pure.
package plan

import (
	"cmp"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
)

const (
	// UnknownCap is the cap of a node whose DaemonSets are not known yet.
	UnknownCap = 16
	// headroom leaves room for a pod that is being replaced.
	headroom = 2
)

// Key names a DaemonSet as the configuration does.
func Key(ds *appsv1.DaemonSet) string { return ds.Namespace + "/" + ds.Name }

// Cap is the pod capacity that leaves room for a node's services and little else.
func Cap(daemonSets, staticPods int) int { return daemonSets + staticPods + headroom }

// Lands reports whether the DaemonSet controller will put a pod on the node
// once its passing taints have gone: the well-known ones and those named.
func Lands(ds *appsv1.DaemonSet, node *corev1.Node, passing []string) bool {
	spec := &ds.Spec.Template.Spec
	if ds.DeletionTimestamp != nil || (spec.NodeName != "" && spec.NodeName != node.Name) {
		return false
	}
	// The controller, too, takes an affinity that it cannot parse as no match.
	if fits, _ := nodeaffinity.NewRequiredNodeAffinity(spec.NodeSelector, spec.Affinity).Match(node); !fits {
		return false
	}
	return !slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool {
		return !isPassing(t.Key, passing) && !Tolerates(ds, t)
	})
}

// Landing returns the DaemonSets that land on the node, the most urgent first.
func Landing(all []*appsv1.DaemonSet, node *corev1.Node, passing []string) []*appsv1.DaemonSet {
	var landing []*appsv1.DaemonSet
	for _, ds := range all {
		if Lands(ds, node, passing) {
			landing = append(landing, ds)
		}
	}
	slices.SortFunc(landing, func(a, b *appsv1.DaemonSet) int {
		return cmp.Or(urgency(b)-urgency(a), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return landing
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

// Images lists what kubelet would pull for a pod, as written, in the order in
// which it needs them.
func Images(spec *corev1.PodSpec) []string {
	var images []string
	for _, c := range slices.Concat(spec.InitContainers, spec.Containers) {
		if c.Image != "" && c.ImagePullPolicy != corev1.PullNever && !slices.Contains(images, c.Image) {
			images = append(images, c.Image)
		}
	}
	return images
}

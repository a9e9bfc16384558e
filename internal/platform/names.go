package platform

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
)

// The names in this file mean the same on any node, so they need no row in the table.

// CloudProviderTaint is on a Node until the cloud controller manager has initialized it.
const CloudProviderTaint = "node.cloudprovider.kubernetes.io/uninitialized"

// ClusterAPITaint is on a Node until Cluster API has given it its labels.
const ClusterAPITaint = "node.cluster.x-k8s.io/uninitialized"

// SetUpTaints lists the keys with which kubelet registers, and which a platform's controller removes when it has set the Node up.
func SetUpTaints() []string {
	return []string{CloudProviderTaint, ClusterAPITaint, KarpenterTaint}
}

// Pool returns the name of the node group that the Node belongs to, or "".
func Pool(node *corev1.Node) string {
	labels := node.Labels
	return cmp.Or(labels[karpenterPoolLabel], labels["eks.amazonaws.com/nodegroup"], labels["kops.k8s.io/instancegroup"],
		node.Annotations["cluster.x-k8s.io/owner-name"], labels["pool"])
}

// A Provisioner runs the machine's user data, which may write kubelet's settings until Unit has finished.
type Provisioner struct {
	Name, Unit string
	// Cgroup starts the names of the units under which the user data itself runs.
	Cgroup string
}

// Provisioners lists those that nodeinit knows.
func Provisioners() []Provisioner {
	return []Provisioner{
		{"cloud-init", "cloud-final.service", "/cloud-"},
		{"the startup script", "google-startup-scripts.service", "/google-startup-scripts"},
	}
}

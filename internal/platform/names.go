package platform

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
)

// The names in this file mean the same on every node, so they are not part of the table of platforms.

// CloudProviderTaint is on a Node until the cloud controller manager has initialized it.
const CloudProviderTaint = "node.cloudprovider.kubernetes.io/uninitialized"

// ClusterAPITaint is on a Node until Cluster API has given it its labels.
const ClusterAPITaint = "node.cluster.x-k8s.io/uninitialized"

// SetUpTaints lists the keys of the taints that kubelet registers with, and that a platform's controller removes once it has
// set up the Node.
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
	// Cgroup is text that occurs in the cgroup path of each process that the user data runs.
	Cgroup string
}

// Provisioners lists those that nodeinit knows.
func Provisioners() []Provisioner {
	return []Provisioner{
		{"cloud-init", "cloud-final.service", "/cloud-"},
		{"the startup script", "google-startup-scripts.service", "/google-startup-scripts"},
	}
}

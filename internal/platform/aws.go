package platform

import (
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/config"
)

var ec2 = platform{
	id: EC2, name: "EC2",
	files: append([]file{
		{"sys/class/dmi/id/sys_vendor", "amazon ec2"},
		// EC2 instances on Xen do not name Amazon as their DMI vendor.
		{"sys/hypervisor/uuid", "ec2"},
		{"run/cloud-init/cloud-id", "aws"},
		{path: "etc/eks"},
	}, nodeadm.files...),
	node: func(node *corev1.Node) bool {
		for key := range node.Labels {
			if domain, _, _ := strings.Cut(key, "/"); domain == "eks.amazonaws.com" || strings.HasSuffix(domain, ".k8s.aws") {
				return true
			}
		}
		return strings.HasPrefix(node.Spec.ProviderID, "aws:")
	},
	// By setting a number in maxPods.startup, the user says that the cluster has another network plugin.
	whyKeepMaxPods: func(cfg config.Config) string {
		if cfg.MaxPods.Startup != config.AutoMaxPods {
			return ""
		}
		return "this is an EC2 instance, where the Amazon VPC CNI reads the Node's pod capacity only at its start"
	},
}

var vpcCNI = platform{
	id: VPCCNI, name: "Amazon VPC CNI", daemonSet: "kube-system/aws-node", image: "amazon-k8s-cni",
	whyKeepMaxPods: func(config.Config) string {
		return "the node runs EC2's Amazon VPC CNI, which reads the Node's pod capacity only at its start"
	},
}

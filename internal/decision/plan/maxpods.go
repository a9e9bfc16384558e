package plan

import (
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/nodeinit/nodeinit/internal/config"
)

// Facts is what is known of a node, as far as it bears on reducing maxPods. Each false or empty field means "not known to be".
type Facts struct {
	Karpenter, EC2, VPCCNI bool
	KubeletVersion         string
	// RestartEffect names what else systemd would run or stop if kubelet were restarted.
	RestartEffect string
	// DevicePlugin says that a pod of the node mounts the directory of kubelet's device plugins.
	DevicePlugin bool
	// SurvivingNode says that the Node, or pods that are bound to it, are older than the machine.
	SurvivingNode bool
	// NoAnswer says that the API server has not ruled that out in time.
	NoAnswer bool
	// NoGrant says that the cluster lacks what it takes to remove the taint.
	NoGrant bool
	// Used says that kubelet has run pods on this machine before.
	Used bool
	// Doubt says that something which the decision needs could not be read, or that nodeinit is not running.
	Doubt bool
}

// WhyNotReduce says why such a node must keep kubelet's configured maxPods, or returns "". The first reason that applies is the one that is shown.
func WhyNotReduce(cfg config.Config, f Facts) string {
	const restart = "restoring it takes a restart of kubelet, "
	switch {
	case cfg.Mode == config.Observe:
		return "the mode is observe"
	case cfg.MaxPods.Startup == config.NoReduction:
		return "maxPods.startup is none"
	case f.NoGrant:
		return "the node has no startup taint, since nothing could remove one"
	case f.Karpenter:
		return "Karpenter launched this node, and would take the reduced value for its size and launch more"
	case f.EC2 && cfg.MaxPods.Startup == config.AutoMaxPods:
		return "this is an EC2 instance, where the Amazon VPC CNI reads the Node's pod capacity only at its start"
	case f.VPCCNI || slices.ContainsFunc(config.References(cfg.Images.Pull), isVPCCNI):
		return "the node runs EC2's Amazon VPC CNI, which reads the Node's pod capacity only at its start"
	case restartBreaksSidecars(f.KubeletVersion):
		return restart + "after which kubelet 1.35.0 to 1.35.3 never restarts the crashed containers of a pod whose sidecar has a startup probe"
	case f.RestartEffect != "":
		return restart + "which would also " + f.RestartEffect
	case f.DevicePlugin:
		return restart + "and the node has a device plugin, which may register only once"
	case !cfg.ReducesMaxPods():
		return "cluster-autoscaler does not know this taint.key, and would take the reduced value for the node's size"
	case f.Used:
		return "kubelet has run pods on this machine before"
	case f.SurvivingNode:
		return "a Node of this name, or its pods, existed before this kubelet started, and kubelet would reject the pods that do not fit"
	case f.NoAnswer:
		return "the API server did not say in time whether a Node of this name existed already, with pods that kubelet would reject"
	case f.Doubt:
		return "it was not certain to be safe when kubelet started; kubelet's journal has the cause"
	}
	return ""
}

// With adds what a Node, and the DaemonSets that target it, show.
func (f Facts) With(node *corev1.Node, daemonSets []*appsv1.DaemonSet) Facts {
	f.Karpenter = f.Karpenter || LaunchedByKarpenter(node.Labels, node.Spec.Taints)
	f.EC2 = f.EC2 || OnEC2(node.Spec.ProviderID, node.Labels)
	f.VPCCNI = f.VPCCNI || slices.ContainsFunc(daemonSets, func(ds *appsv1.DaemonSet) bool {
		return Key(ds) == "kube-system/aws-node" || slices.ContainsFunc(Images(&ds.Spec.Template.Spec), isVPCCNI)
	})
	f.DevicePlugin = f.DevicePlugin || slices.ContainsFunc(daemonSets, func(ds *appsv1.DaemonSet) bool { return isDevicePlugin(&ds.Spec.Template.Spec) })
	if f.KubeletVersion == "" {
		f.KubeletVersion = node.Status.NodeInfo.KubeletVersion
	}
	return f
}

// WithPods adds what pods show: static ones, and those of a DaemonSet that is newer than the last list.
func (f Facts) WithPods(pods []*corev1.Pod) Facts {
	f.DevicePlugin = f.DevicePlugin || slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return isDevicePlugin(&pod.Spec) })
	return f
}

// isDevicePlugin goes by the directory's own name. A mount of one above it is no sign: every CSI driver has that.
func isDevicePlugin(spec *corev1.PodSpec) bool {
	return slices.ContainsFunc(spec.Volumes, func(v corev1.Volume) bool {
		return v.HostPath != nil && slices.Contains(strings.Split(v.HostPath.Path, "/"), "device-plugins")
	})
}

// LaunchedByKarpenter goes by what only Karpenter sets. Node groups that merely host it, or mimic its labels, use its prefix too.
func LaunchedByKarpenter(labels map[string]string, taints []corev1.Taint) bool {
	return labels["karpenter.sh/nodepool"] != "" || slices.ContainsFunc(taints, func(t corev1.Taint) bool { return t.Key == KarpenterTaint })
}

// OnEC2 goes by a provider ID, and by the labels of EKS and of AWS's cloud provider.
func OnEC2(providerID string, labels map[string]string) bool {
	for key := range labels {
		if domain, _, _ := strings.Cut(key, "/"); domain == "eks.amazonaws.com" || strings.HasSuffix(domain, ".k8s.aws") {
			return true
		}
	}
	return strings.HasPrefix(providerID, "aws:")
}

func isVPCCNI(image string) bool { return strings.Contains(image, "amazon-k8s-cni") }

// restartBreaksSidecars is https://github.com/kubernetes/kubernetes/issues/136910.
func restartBreaksSidecars(kubeletVersion string) bool {
	v, err := version.ParseGeneric(kubeletVersion)
	return err == nil && v.Major() == 1 && v.Minor() == 35 && v.Patch() <= 3
}

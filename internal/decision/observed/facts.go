package observed

import (
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/decision/pods"
	"github.com/nodeinit/nodeinit/internal/decision/scheduling"
	"github.com/nodeinit/nodeinit/internal/platform"
)

// Facts is what is known of a node, as far as it bears on reducing maxPods. Each false or empty field means "not known to be".
type Facts struct {
	Platforms      platform.Set
	KubeletVersion string
	// RestartEffect names what else systemd would run or stop if kubelet were restarted.
	RestartEffect string
	// DevicePlugin says that a pod of the node mounts the directory of kubelet's device plugins.
	DevicePlugin bool
	// SurvivingNode says that the Node, or pods that are bound to it, are older than the machine.
	SurvivingNode bool
	// NoAnswer says that the API server has not shown in time that the Node is new.
	NoAnswer bool
	// NoGrant says that the cluster lacks what it takes to remove the taint.
	NoGrant bool
	// Used says that kubelet has run pods on this machine before.
	Used bool
	// Doubt says that something which the decision needs could not be read, or that nodeinit is not running.
	Doubt bool
}

// With adds what a Node, and the DaemonSets that target it, show.
func (f Facts) With(node *corev1.Node, daemonSets []*appsv1.DaemonSet) Facts {
	f.Platforms |= platform.OfNode(node)
	for _, ds := range daemonSets {
		f.Platforms |= platform.OfDaemonSet(scheduling.Key(ds), pods.Images(&ds.Spec.Template.Spec))
		f.DevicePlugin = f.DevicePlugin || pods.IsDevicePlugin(&ds.Spec.Template.Spec)
	}
	if f.KubeletVersion == "" {
		f.KubeletVersion = node.Status.NodeInfo.KubeletVersion
	}
	return f
}

// WithPods adds what pods show: static ones, and those of a DaemonSet that is newer than the last list.
func (f Facts) WithPods(all []*corev1.Pod) Facts {
	f.DevicePlugin = f.DevicePlugin || slices.ContainsFunc(all, func(pod *corev1.Pod) bool { return pods.IsDevicePlugin(&pod.Spec) })
	return f
}

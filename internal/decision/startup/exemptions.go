package startup

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/platform"
)

const (
	// DefaultStartupMaxPods is the reduced value of a node whose DaemonSets are not known yet.
	DefaultStartupMaxPods = 16
	// headroom leaves room for a pod that is being replaced.
	headroom = 2
)

// StartupMaxPods is the pod capacity that leaves room for a node's services and little else.
func StartupMaxPods(daemonSets, staticPods int) int { return daemonSets + staticPods + headroom }

// WhyNotReduce says why such a node must keep kubelet's configured maxPods, or returns "". The first reason that applies is the one that is shown.
func WhyNotReduce(cfg config.Config, f observed.Facts) string {
	const restart = "restoring it takes a restart of kubelet, "
	ofPlatform := (f.Platforms | platform.OfImages(config.References(cfg.Images.Pull))).WhyKeepMaxPods(cfg)
	switch {
	case cfg.Mode == config.Observe:
		return "the mode is observe"
	case cfg.MaxPods.Startup == config.NoReduction:
		return "maxPods.startup is none"
	case f.NoGrant:
		return "the node has no startup taint, since nothing could remove one"
	case ofPlatform != "":
		return ofPlatform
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

// restartBreaksSidecars reports whether this kubelet has the bug https://github.com/kubernetes/kubernetes/issues/136910.
func restartBreaksSidecars(kubeletVersion string) bool {
	v, err := version.ParseGeneric(kubeletVersion)
	return err == nil && v.Major() == 1 && v.Minor() == 35 && v.Patch() <= 3
}

// WhyNoWindow says why such a node gets no cordon window, or returns "".
func WhyNoWindow(cfg config.Config, facts observed.Facts, kubeletTaints []corev1.Taint) string {
	switch {
	case cfg.DaemonSets.CordonWindow == config.NoWindow:
		return "daemonSets.cordonWindow is never"
	case cfg.Taint.LiftedBy == config.ByController:
		return "with taint.liftedBy: controller, nodeinit changes no taint"
	case facts.Platforms.WhyNoWindow() != "":
		return facts.Platforms.WhyNoWindow()
	case slices.ContainsFunc(kubeletTaints, func(t corev1.Taint) bool { return t.Key == cfg.Taint.Key && t.Effect != corev1.TaintEffectNoSchedule }):
		return "kubelet registers the startup taint with another effect than NoSchedule"
	}
	return ""
}

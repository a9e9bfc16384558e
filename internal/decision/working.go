package decision

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/decision/pods"
	"github.com/nodeinit/nodeinit/internal/decision/startup"
)

// This is promise 2: a working node is left alone. Operators of databases take any cordon for a drain, and the descheduler
// evicts pods for a NoSchedule taint. So such a node gets neither, whichever rule wants it, unless the config or a person asks.

// isWorking reports whether the node has been open to workloads, and is known to have some.
func (s State) isWorking(cfg config.Config, seen *observed.State) bool {
	return s.wasOpen(cfg, seen) && slices.ContainsFunc(seen.Pods, func(pod *corev1.Pod) bool { return pods.Workload(pod) && pod.DeletionTimestamp == nil })
}

// wasOpen reports whether the node has been open to workloads. It also goes by the Node,
// which may be older than the machine or its state.
func (s State) wasOpen(cfg config.Config, seen *observed.State) bool {
	own := s.Startup.OwnKeys(cfg)
	startupTaint := func(t corev1.Taint) bool { return t.Key != api.StatusTaintKey && slices.Contains(own, t.Key) }
	return s.Startup.Machine.UsedBefore() || s.Startup.Hold.Ramped || !slices.ContainsFunc(seen.NodeTaints(), startupTaint)
}

// spareWorkloads returns the taints that the node may have in place of those that the rules want.
func (d *Decision) spareWorkloads(cfg config.Config, seen *observed.State, want []corev1.Taint) []corev1.Taint {
	asked := startup.NodeOverride(seen.Node) == api.OverrideHold || d.Remediation.TaintConfigured || d.Next.Startup.Hold.Ramped && !d.Next.Released()
	if asked || !d.Next.wasOpen(cfg, seen) {
		return want
	}
	working, allowed := d.Next.isWorking(cfg, seen), slices.Clone(want)
	for i, taint := range allowed {
		// Until its pods are known, the node keeps the NoSchedule taints that it has, and gets no new one.
		inDoubt := !seen.PodSource.Current && !slices.ContainsFunc(seen.NodeTaints(), func(has corev1.Taint) bool { return has.MatchTaint(&taint) })
		if taint.Effect == corev1.TaintEffectNoSchedule && (working || inDoubt) {
			allowed[i].Effect = corev1.TaintEffectPreferNoSchedule
		}
	}
	return allowed
}

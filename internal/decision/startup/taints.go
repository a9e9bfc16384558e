package startup

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision/scheduling"
)

// taintEffect is what a state does with the startup taint. No state adds the taint: only kubelet does, when it registers the Node.
type taintEffect int

const (
	unchanged taintEffect = iota
	noSchedule
	// preferNoSchedule lets a wave in, or with a cordon the DaemonSets. cluster-autoscaler goes by the key alone, and still counts the node as starting.
	preferNoSchedule
	removed
)

// OwnKeys are the keys of all taints that are nodeinit's. A node whose config was unreadable registers
// with the default key, and the config may have changed since the node registered.
func (s Saved) OwnKeys(cfg config.Config) []string {
	keys := []string{cfg.Taint.Key, api.DefaultTaintKey, cmp.Or(s.TaintKey, api.DefaultTaintKey), api.StatusTaintKey}
	slices.Sort(keys)
	return slices.Compact(keys)
}

func (s *step) hasStatusTaint() bool {
	return scheduling.HasTaint(s.seen.NodeTaints(), api.StatusTaintKey)
}

func (s *step) startupTaints() (taints []corev1.Taint) {
	own := s.OwnKeys(s.cfg)
	for _, t := range s.seen.NodeTaints() {
		if t.Key != api.StatusTaintKey && slices.Contains(own, t.Key) {
			taints = append(taints, t)
		}
	}
	return taints
}

// closedTaint is the taint that holds the node, with the effect that it has outside a wave or a cordon window.
func (s *step) closedTaint() corev1.Taint {
	switch taints := s.startupTaints(); {
	case s.taintAdmitsPods():
		taints[0].Effect = corev1.TaintEffectNoSchedule
		return taints[0]
	case len(taints) > 0:
		return taints[0]
	case s.Cause.usesStatusTaint():
		return scheduling.StatusTaint()
	}
	return corev1.Taint{Key: s.cfg.Taint.Key, Effect: corev1.TaintEffectNoSchedule}
}

// holdingTaint is closedTaint with the effect that it has in a cordon window, if the node can have one.
func (s *step) holdingTaint() corev1.Taint {
	taint := s.closedTaint()
	if taint.Effect == corev1.TaintEffectNoSchedule && s.countsOnWindow() {
		taint.Effect = corev1.TaintEffectPreferNoSchedule
	}
	return taint
}

// configured reports whether kubelet's own config has this taint. A PreferNoSchedule effect is then not from a wave or a window.
func (s *step) configured(t corev1.Taint) bool {
	return slices.ContainsFunc(s.seen.Kubelet.Taints, func(own corev1.Taint) bool { return own.MatchTaint(&t) })
}

func (s *step) askForTaints(asks asks) {
	s.result.HoldingTaint = s.holdingTaint()
	keepsOff := asks.taint != removed && (s.Cause.usesStatusTaint() || s.hasStatusTaint())
	s.result.StatusTaint = !s.observing() && (keepsOff || s.heldByOperator() && !s.hasStartupTaint())
	if asks.taint == removed {
		return
	}
	for _, t := range s.startupTaints() {
		if asks.taint == preferNoSchedule && t.Effect == corev1.TaintEffectNoSchedule {
			t.Effect = corev1.TaintEffectPreferNoSchedule
		} else if asks.taint == noSchedule && t.Effect == corev1.TaintEffectPreferNoSchedule && !s.configured(t) {
			t.Effect = corev1.TaintEffectNoSchedule
		}
		s.result.Taints = append(s.result.Taints, t)
	}
}

// othersTaint returns another party's transient taint that keeps pods off the node and for which matters is true, or nil.
func (s *step) othersTaint(matters func(corev1.Taint) bool) (found *corev1.Taint) {
	own := s.OwnKeys(s.cfg)
	for _, t := range s.seen.NodeTaints() {
		if t.Effect != corev1.TaintEffectPreferNoSchedule && !slices.Contains(own, t.Key) && scheduling.Transient(t, s.cfg.Taint.Passing) && matters(t) &&
			(found == nil || scheduling.RemovedByControlPlane(t)) {
			found = &t
		}
	}
	return found
}

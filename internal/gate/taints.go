package gate

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/plan"
)

// startupKeys has the default key because a node whose config was unreadable registers
// with it, and the round's because the config may have changed since.
func (d *decision) startupKeys() []string {
	keys := []string{d.cfg.Taint.Key, config.DefaultTaintKey, cmp.Or(d.round.Key, config.DefaultTaintKey)}
	slices.Sort(keys)
	return slices.Compact(keys)
}

func (d *decision) ownKeys() []string { return append(d.startupKeys(), config.StatusTaintKey) }

func statusTaint() corev1.Taint {
	return corev1.Taint{Key: config.StatusTaintKey, Effect: corev1.TaintEffectNoSchedule}
}

func (d *decision) startupTaints() []corev1.Taint {
	var taints []corev1.Taint
	if node := d.seen.Node; node != nil {
		for _, t := range node.Spec.Taints {
			if slices.Contains(d.startupKeys(), t.Key) {
				taints = append(taints, t)
			}
		}
	}
	return taints
}

// holdingTaint is the taint that a DaemonSet must tolerate to get a pod in this round.
func (d *decision) holdingTaint() corev1.Taint {
	if taints := d.startupTaints(); len(taints) > 0 {
		if taints[0].Effect == corev1.TaintEffectPreferNoSchedule {
			taints[0].Effect = corev1.TaintEffectNoSchedule
		}
		return taints[0]
	}
	if d.round.Cause.heldByStatusTaint() {
		return statusTaint()
	}
	return corev1.Taint{Key: d.cfg.Taint.Key, Effect: corev1.TaintEffectNoSchedule}
}

// decideTaints keeps or removes the startup taint, which it never adds, and sets the status taint.
func (d *decision) decideTaints() {
	d.OwnKeys, d.Observing = d.ownKeys(), d.observing()
	node := d.seen.Node
	if node == nil {
		return
	}
	open, startup := d.open, d.startupTaints()
	if len(startup) > 0 {
		d.round.Key = startup[0].Key
	}
	if !open {
		d.Taints = d.rampTaints(startup)
	}

	if d.heldByOperator() {
		d.wait(Wait{Name: overrideWait, Problem: Problem{
			"the Node is annotated " + OverrideAnnotation + "=" + OverrideHold,
			"kubectl annotate node " + node.Name + " " + OverrideAnnotation + "-"}})
	}
	if d.cfg.Taint.LiftedBy == config.ByController {
		d.leaveTaintsToController(open)
	} else {
		d.decideStatusTaint(open)
	}
	d.ClearOverride = d.override() == OverrideRelease && d.boot.Admitted && len(d.Waiting) == 0
}

// leaveTaintsToController asks for no change. The condition is node-readiness-controller's cue.
func (d *decision) leaveTaintsToController(open bool) {
	node, startup := d.seen.Node, d.startupTaints()
	d.Taints = slices.DeleteFunc(slices.Clone(node.Spec.Taints), func(t corev1.Taint) bool { return !slices.Contains(d.OwnKeys, t.Key) })
	if d.handedOver = open && len(startup) > 0; !d.handedOver {
		return
	}
	problem := Problem{"is node-readiness-controller's to remove", "if it stays, see kubectl get nodereadinessrules"}
	// The controller lifts only its rule's key, and only once.
	if key := startup[0].Key; key != d.cfg.Taint.Key || d.round.Cause == TaintReturned {
		problem.Fix = "if it stays, run: kubectl taint node " + node.Name + " " + key + "-"
	}
	d.wait(Wait{Name: taintWait, Problem: problem})
}

// decideStatusTaint also waits for the write that takes either taint off.
func (d *decision) decideStatusTaint(open bool) {
	node, startup := d.seen.Node, d.startupTaints()
	hasStatus := hasTaint(node.Spec.Taints, config.StatusTaintKey)
	recovering := !d.boot.Admitted && !open && (d.round.Cause.heldByStatusTaint() || hasStatus)
	failing := d.boot.Response.Tainted && (d.seen.TaintLease.Held || hasStatus)
	wantStatus := !d.observing() && (recovering || failing || (d.heldByOperator() && len(startup) == 0))
	if wantStatus {
		d.Taints = append(d.Taints, statusTaint())
	}

	// The Lease goes back after the taint has gone, or one node too many could be tainted.
	d.TaintLease = d.TaintLease || (d.seen.TaintLease.Held && hasStatus && !wantStatus)

	if lifting := (open && len(startup) > 0) || (hasStatus && !wantStatus); lifting {
		problem := cmp.Or(d.seen.TaintWrite, Problem{Reason: "is being removed"})
		if problem.Fix != "" {
			problem.Fix += "; or " + RemoveTaintsByHand(node, d.OwnKeys)
		}
		d.wait(Wait{Name: taintWait, Problem: problem})
	} else if (d.inWave || wantStatus && !hasStatus) && d.seen.TaintWrite != (Problem{}) {
		d.wait(Wait{Name: taintWait, Problem: d.seen.TaintWrite})
	}
}

// RemoveTaintsByHand is the advice to remove those of the Node's taints that have one of the keys.
func RemoveTaintsByHand(node *corev1.Node, keys []string) string {
	advice := "run: kubectl taint node " + node.Name
	for _, key := range keys {
		if hasTaint(node.Spec.Taints, key) {
			advice += " " + key + "-"
		}
	}
	return advice
}

// othersTaint returns a transient taint of another party that keeps pods off the node, and that is says is of interest.
func (d *decision) othersTaint(is func(corev1.Taint) bool) *corev1.Taint {
	var found *corev1.Taint
	if d.seen.Node == nil {
		return nil
	}
	for _, t := range d.seen.Node.Spec.Taints {
		if t.Effect != corev1.TaintEffectPreferNoSchedule && !slices.Contains(d.ownKeys(), t.Key) && plan.Transient(t, d.cfg.Taint.Passing) && is(t) &&
			(found == nil || plan.RemovedByControlPlane(t)) {
			found = &t
		}
	}
	return found
}

func hasTaint(taints []corev1.Taint, key string) bool {
	return slices.ContainsFunc(taints, func(t corev1.Taint) bool { return t.Key == key })
}

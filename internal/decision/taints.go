package decision

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/decision/scheduling"
	"github.com/nodeinit/nodeinit/internal/decision/startup"
	"github.com/nodeinit/nodeinit/internal/decision/waits"
)

// Taints is what startup and remediation together ask of the Node's taints.
type Taints struct {
	// OwnKeys are the keys of nodeinit's taints, and Want the taints that the Node should have under those keys.
	OwnKeys []string
	Want    []corev1.Taint
	Cordon  scheduling.Cordon
	// Waits has a wait while a change of the taints has yet to be made.
	Waits []waits.Wait
	// KeepLease keeps the Lease until the status taint has gone, or one node too many could be tainted.
	KeepLease bool
	// ClearOverride says that a release by the Node's override is complete.
	ClearOverride bool

	// Settled says that the Node is known to be as it should be.
	Settled bool
	// Request is what to ask for next. Timeout bounds it more tightly than usual, unless that is 0.
	Request Request
	Timeout time.Duration
	// WindowMayBeOpen says that the agent must not end yet, or it could leave a cordon behind.
	WindowMayBeOpen bool
	// BlocksOthers says that no other request may be made, since it could keep the window open.
	BlocksOthers bool
}

// Applied returns the node as it should be, and whether that takes a write.
func (t Taints) Applied(node *corev1.Node) (want scheduling.Scheduling, differs bool) {
	return scheduling.MergeScheduling(node, t.OwnKeys, t.Want, t.Cordon)
}

// Remain reports whether the node has any of nodeinit's taints, or its cordon.
func (t Taints) Remain(node *corev1.Node) bool {
	_, remain := scheduling.MergeScheduling(node, t.OwnKeys, nil, scheduling.Uncordon)
	return remain
}

func (d *Decision) mergeTaints(cfg config.Config, seen *observed.State) Taints {
	t := Taints{OwnKeys: d.Next.Startup.OwnKeys(cfg), Cordon: d.Startup.Cordon}
	if seen.Node == nil {
		return t
	}
	wait := func(code waits.Code, problem api.Problem) {
		t.Waits = []waits.Wait{{For: waits.OwnTaint.ID(), Reason: waits.Reason{Code: code, Problem: problem}}}
	}
	removesStartup := d.Next.Startup.State == startup.RemovingTaint
	hasStatus, wantsStatus := scheduling.HasTaint(seen.NodeTaints(), api.StatusTaintKey), d.Startup.StatusTaint || d.Remediation.StatusTaint

	// A window that was opened under another config is closed with the identity that opened it, if that still works.
	if cfg.Taint.LiftedBy == config.ByController && d.Next.Startup.State != startup.ClosingWindow {
		// No change is asked for. The condition is node-readiness-controller's cue.
		t.Want = slices.DeleteFunc(slices.Clone(seen.NodeTaints()), func(taint corev1.Taint) bool { return !slices.Contains(t.OwnKeys, taint.Key) })
		if removesStartup {
			wait(waits.ControllerRemoves, api.Problem{})
		}
	} else {
		if t.Want = d.Startup.Taints; wantsStatus {
			status := scheduling.StatusTaint()
			if t.Cordon == scheduling.SetCordon {
				status.Effect = corev1.TaintEffectPreferNoSchedule
			}
			t.Want = append(slices.Clip(t.Want), status)
		}
		t.Want = d.spareWorkloads(cfg, seen, t.Want)
		t.KeepLease = seen.TaintLease.Held && hasStatus && !wantsStatus
		if removesStartup || hasStatus && !wantsStatus || d.Next.Released() && scheduling.HasCordonRecord(seen.Node) {
			wait(waits.RemovingTaint, seen.TaintWrite)
		} else if seen.TaintWrite != (api.Problem{}) && (d.Next.Startup.State == startup.OpeningWave || wantsStatus && !hasStatus) {
			wait(waits.Reported, seen.TaintWrite)
		}
	}
	settled := len(d.Startup.Waits)+len(d.Remediation.Failures)+len(d.Remediation.Waits)+len(t.Waits) == 0
	t.ClearOverride = startup.NodeOverride(seen.Node) == api.OverrideRelease && d.Next.Released() && settled
	return t
}

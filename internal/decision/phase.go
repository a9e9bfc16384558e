package decision

import (
	"slices"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/decision/startup"
	"github.com/nodeinit/nodeinit/internal/decision/waits"
)

// Waits lists all that the node is waiting for. On a released node, that includes each check that counts against it.
func (d *Decision) Waits() []waits.Wait {
	failures := make([]waits.Wait, len(d.Remediation.Failures))
	for i, f := range d.Remediation.Failures {
		failures[i] = waits.Wait{For: f.For, Reason: f.Why}
	}
	return slices.Concat(d.Startup.Waits, failures, d.Remediation.Waits, d.Taints.Waits)
}

// phase is coarser than the startup state, and also tells of failing checks.
func (d *Decision) phase(cfg config.Config, seen *observed.State) api.Phase {
	if d.Next.Released() {
		return d.phaseAfterRelease(seen)
	}
	switch next, pass := d.Next.Startup, d.Startup.Services.Pass; {
	case pass && next.Hold.Ramped:
		return api.Ramping
	case pass && next.MaxPods > 0 && seen.TaintWrite == api.Problem{}:
		return api.Uncapping
	// The rule of node-readiness-controller does not select nodes in the phase Starting.
	case cfg.Taint.LiftedBy == config.ByController && next.State == startup.RemovingTaint:
		return api.Holding
	case next.State == startup.Registering || d.Startup.Observing:
		return api.Starting
	}
	return api.Holding
}

func (d *Decision) phaseAfterRelease(seen *observed.State) api.Phase {
	switch {
	case len(d.Waits()) == 0:
		return api.Released
	case seen.Kubelet.ReducedMaxPods > 0:
		return api.Uncapping
	case waits.Has(d.Startup.Waits, waits.Override.ID()):
		return api.Holding
	// A node stays Degraded until the status taint has gone, though its checks may pass by then.
	case len(d.Remediation.Failures) > 0 || d.Prev.Phase == api.Degraded:
		return api.Degraded
	}
	return api.Holding
}

package agent

import (
	"context"

	"k8s.io/apimachinery/pkg/types"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/decision/pods"
	"github.com/nodeinit/nodeinit/internal/decision/scheduling"
	"github.com/nodeinit/nodeinit/internal/kube"
)

// remediators make the requests that only a failing check calls for.
type remediators struct {
	taintLease, drainLease *kube.Keeper
	evictor                *kube.Evictor
}

func startRemediators(ctx context.Context, client *kube.Client, changed func()) remediators {
	return remediators{
		taintLease: client.StartKeeper(ctx, api.TaintPool, changed),
		drainLease: client.StartKeeper(ctx, api.DrainPool, changed),
		evictor:    client.StartEvictor(ctx, changed),
	}
}

func (r remediators) observe(seen *observed.State) {
	seen.TaintLease, seen.DrainLease = lease(r.taintLease.Claim()), lease(r.drainLease.Claim())
	seen.Refusals = map[types.UID]api.Problem{}
	for uid, err := range r.evictor.Result() {
		seen.Refusals[uid] = problem(err)
	}
}

func (r remediators) apply(t Turn) {
	r.evictor.Set(t.Remediation.Evict)
	pod := pods.ForToken(t.Seen.Pods)
	var taint, drain kube.Interest
	switch {
	case t.Remediation.LastingLease:
		taint = kube.HoldForDrain
	case t.Remediation.TaintLease, t.Taints.KeepLease:
		taint = kube.Hold
	case scheduling.HasTaint(t.Seen.NodeTaints(), api.StatusTaintKey):
		taint = kube.Leftover
	}
	if t.Remediation.DrainLease {
		drain = kube.Hold
	}
	r.taintLease.Want(taint, pod)
	r.drainLease.Want(drain, pod)
}

func lease(claim kube.Claim) observed.Lease {
	return observed.Lease{Held: claim.Held, Lasting: claim.Lasting, Full: claim.Full, Size: claim.Size, Problem: problem(claim.Err)}
}

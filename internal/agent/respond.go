package agent

import (
	"context"

	"k8s.io/apimachinery/pkg/types"

	"github.com/nodeinit/nodeinit/internal/cluster"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/manifests"
	"github.com/nodeinit/nodeinit/internal/observed"
	"github.com/nodeinit/nodeinit/internal/plan"
)

// responders make, beside the loop, the requests that only a fault calls for.
type responders struct {
	taintLease, drainLease *cluster.Keeper
	evictor                *cluster.Evictor
	finder                 *cluster.Finder
}

func startResponders(ctx context.Context, client *cluster.Client, changed func()) responders {
	return responders{
		taintLease: client.KeepLease(ctx, manifests.TaintPool, changed),
		drainLease: client.KeepLease(ctx, manifests.DrainPool, changed),
		evictor:    client.Evictor(ctx, changed),
		finder:     client.Finder(ctx, changed),
	}
}

func (r responders) observe(seen *observed.State) {
	seen.TaintLease, seen.DrainLease = lease(r.taintLease.Claim()), lease(r.drainLease.Claim())
	seen.Missing, seen.Refusals = r.finder.Missing(), map[types.UID]observed.Problem{}
	for uid, err := range r.evictor.Refusals() {
		seen.Refusals[uid] = problem(err)
	}
}

func (r responders) apply(t Turn) {
	r.evictor.Set(t.Remediation.Evict)
	r.finder.Set(t.Report.Find)
	pod := cluster.TokenPod(t.Seen.Pods)
	var taint, drain cluster.Interest
	switch {
	case t.Remediation.LastingLease:
		taint = cluster.HoldForDrain
	case t.Remediation.TaintLease, t.Taints.KeepLease:
		taint = cluster.Hold
	case plan.HasTaint(t.Seen.NodeTaints(), config.StatusTaintKey):
		taint = cluster.Leftover
	}
	if t.Remediation.DrainLease {
		drain = cluster.Hold
	}
	r.taintLease.Want(taint, pod)
	r.drainLease.Want(drain, pod)
}

func lease(claim cluster.Claim) observed.Lease {
	return observed.Lease{Held: claim.Held, Lasting: claim.Lasting, Full: claim.Full, Size: claim.Size, Problem: problem(claim.Err)}
}

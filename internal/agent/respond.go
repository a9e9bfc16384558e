package agent

import (
	"context"

	"k8s.io/apimachinery/pkg/types"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/decision/scheduling"
	"github.com/nodeinit/nodeinit/internal/kube"
)

// responders make, beside the loop, the requests that only a fault calls for.
type responders struct {
	taintLease, drainLease *kube.Keeper
	evictor                *kube.Evictor
	finder                 *kube.Finder
}

func startResponders(ctx context.Context, client *kube.Client, changed func()) responders {
	return responders{
		taintLease: client.KeepLease(ctx, api.TaintPool, changed),
		drainLease: client.KeepLease(ctx, api.DrainPool, changed),
		evictor:    client.Evictor(ctx, changed),
		finder:     client.Finder(ctx, changed),
	}
}

func (r responders) observe(seen *observed.State) {
	seen.TaintLease, seen.DrainLease = lease(r.taintLease.Claim()), lease(r.drainLease.Claim())
	seen.Missing, seen.Refusals = r.finder.Missing(), map[types.UID]api.Problem{}
	for uid, err := range r.evictor.Refusals() {
		seen.Refusals[uid] = problem(err)
	}
}

func (r responders) apply(t Turn) {
	r.evictor.Set(t.Remediation.Evict)
	r.finder.Set(t.Report.Find)
	pod := kube.TokenPod(t.Seen.Pods)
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

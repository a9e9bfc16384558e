package agent

import (
	"context"

	"k8s.io/apimachinery/pkg/types"

	"github.com/nodeinit/nodeinit/internal/cluster"
	"github.com/nodeinit/nodeinit/internal/gate"
	"github.com/nodeinit/nodeinit/internal/manifests"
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

func (r responders) observe(seen *gate.Observed) {
	seen.TaintLease, seen.DrainLease = lease(r.taintLease.Claim()), lease(r.drainLease.Claim())
	seen.Missing, seen.Refusals = r.finder.Missing(), map[types.UID]gate.Problem{}
	for uid, err := range r.evictor.Refusals() {
		seen.Refusals[uid] = problem(err)
	}
}

func (r responders) apply(seen gate.Observed, want gate.Desired) {
	r.evictor.Set(want.Evict)
	r.finder.Set(want.Find)
	pod := cluster.TokenPod(seen.Pods)
	r.taintLease.Want(want.TaintLease, pod)
	r.drainLease.Want(want.DrainLease, pod)
}

func lease(claim cluster.Claim) gate.Lease {
	return gate.Lease{Held: claim.Held, Full: claim.Full, Size: claim.Size, Problem: problem(claim.Err)}
}

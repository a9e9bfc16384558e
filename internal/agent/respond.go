package agent

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodeinit/nodeinit/internal/cluster"
	"github.com/nodeinit/nodeinit/internal/config"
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
	var taint, drain cluster.Interest
	switch {
	case want.LastingLease:
		taint = cluster.HoldForDrain
	case want.TaintLease:
		taint = cluster.Hold
	case seen.Node != nil && slices.ContainsFunc(seen.Node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == config.StatusTaintKey }):
		taint = cluster.Leftover
	}
	if want.DrainLease {
		drain = cluster.Hold
	}
	r.taintLease.Want(taint, pod)
	r.drainLease.Want(drain, pod)
}

func lease(claim cluster.Claim) gate.Lease {
	return gate.Lease{Held: claim.Held, Lasting: claim.Lasting, Full: claim.Full, Size: claim.Size, Problem: problem(claim.Err)}
}

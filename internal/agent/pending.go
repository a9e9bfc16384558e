package agent

import (
	"context"
	"sync/atomic"

	"github.com/nodeinit/nodeinit/internal/decision/scheduling"
	"github.com/nodeinit/nodeinit/internal/kube"
)

// A pendingPoll lists the cluster's pending pods during the hold. The zero value has not begun.
type pendingPoll struct {
	last *atomic.Pointer[[]scheduling.PendingPods]
	stop context.CancelFunc
}

func (p *pendingPoll) seen() []scheduling.PendingPods {
	if p.last == nil || p.last.Load() == nil {
		return nil
	}
	return *p.last.Load()
}

// pollPending begins once for each run of nodeinit, when the token is at hand.
func (a *Agent) pollPending(ctx context.Context, t Turn) {
	p, pod := &a.sources.pending, kube.TokenPod(t.Seen.Pods)
	switch {
	case p.last != nil && !t.Prepull.ListPending:
		p.stop()
	case p.last == nil && t.Prepull.ListPending && pod != nil && pod.UID == a.taints.prepared:
		ctx, p.stop = context.WithCancel(ctx)
		p.last = a.sources.client.PollPendingPods(ctx, pod, a.wake)
	}
}

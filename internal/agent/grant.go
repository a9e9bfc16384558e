package agent

import (
	"context"
	"sync/atomic"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
)

// A grantPoll looks for the grant that the hook has found the cluster to lack. The zero value is none.
type grantPoll struct {
	// asked is the time of the hook's question.
	asked observed.Instant
	found *atomic.Bool
	stop  context.CancelFunc
}

func (p *grantPoll) foundFor(record observed.HookRecord) bool {
	return p.found != nil && p.asked == record.Grant.Asked && p.found.Load()
}

func (p *grantPoll) end() {
	if p.stop != nil {
		p.stop()
	}
	*p = grantPoll{}
}

func (a *Agent) pollGrant(ctx context.Context, t Turn) {
	switch p, asked := &a.sources.grant, t.Seen.Kubelet.Record.Grant.Asked; {
	case t.Startup.NoGrant == api.Problem{}:
		p.end()
	case p.asked != asked:
		p.end()
		ctx, p.stop = context.WithCancel(ctx)
		p.asked, p.found = asked, a.sources.client.AwaitGrant(ctx, a.Config.Taint, a.wake)
	}
}

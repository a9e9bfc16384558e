package agent

import (
	"context"
	"time"

	"github.com/nodeinit/nodeinit/internal/decision"
)

// within bounds a call by a timeout from the decision, where 0 means none. Such timeouts keep a cordon window short.
func within(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	if timeout == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, timeout)
}

// outlastingWindow puts off the end of ctx while a window is open, so that systemctl stop leaves no cordon behind.
func (a *Agent) outlastingWindow(ctx context.Context) (context.Context, context.CancelFunc) {
	lasting, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		if a.stopping.Store(true); a.inWindow.Load() {
			a.wake()
		}
		for limit := time.Now().Add(2 * decision.CloseWithin); a.inWindow.Load() && time.Now().Before(limit); {
			time.Sleep(10 * time.Millisecond)
		}
		cancel(context.Cause(ctx))
	})
	return lasting, func() {
		stop()
		cancel(nil)
	}
}

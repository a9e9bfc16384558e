package agent

import (
	"context"
	"time"

	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/decision/startup"
)

// These keep a cordon window short, whatever else the loop is waiting for.

// closeWithin is how long the write that closes a window is given, before the loop turns to other things or ends.
const closeWithin = 2 * time.Second

// usualWindowEnd is when a cordon window ends unless the control plane is behind, or 0 if there is none.
func usualWindowEnd(saved startup.Saved) observed.Instant {
	if opened := saved.WindowOpened(); opened != 0 {
		return opened.Add(startup.WindowLength)
	}
	return 0
}

// withinWindow ends a call in time for the window to be closed, if one is open.
func (a *Agent) withinWindow(ctx context.Context) (context.Context, context.CancelFunc) {
	ends := usualWindowEnd(a.saved.Startup)
	switch {
	case ends == 0:
		return context.WithCancel(ctx)
	case a.Now() > ends.Add(overdue):
		return context.WithTimeout(ctx, closeWithin)
	}
	return context.WithTimeout(ctx, max(ends.Sub(a.Now()), 100*time.Millisecond))
}

// outlastingWindow puts off the end of ctx while a window is open, so that systemctl stop leaves no cordon behind.
func (a *Agent) outlastingWindow(ctx context.Context) (context.Context, context.CancelFunc) {
	lasting, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		if a.stopping.Store(true); a.inWindow.Load() {
			a.wake()
		}
		for limit := time.Now().Add(2 * closeWithin); a.inWindow.Load() && time.Now().Before(limit); {
			time.Sleep(10 * time.Millisecond)
		}
		cancel(context.Cause(ctx))
	})
	return lasting, func() {
		stop()
		cancel(nil)
	}
}

package background

import (
	"context"
	"sync"
)

// A Guard is a mutex with a condition whose waiters can be cancelled.
type Guard struct {
	mu      sync.Mutex
	changed chan struct{}
}

// Look calls do under the lock, and wakes nobody.
func (g *Guard) Look(do func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	do()
}

// Change calls do under the lock, and then has each waiter try again.
func (g *Guard) Change(do func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if do(); g.changed != nil {
		close(g.changed)
		g.changed = nil
	}
}

// Await calls try under the lock, at first and after each Change, until it returns true or ctx ends.
func (g *Guard) Await(ctx context.Context, try func() bool) error {
	for {
		g.mu.Lock()
		if g.changed == nil {
			g.changed = make(chan struct{})
		}
		done, changed := try(), g.changed
		g.mu.Unlock()
		if done {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

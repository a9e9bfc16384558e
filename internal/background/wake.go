// Package background has what the goroutines beside the loop share: wake-ups, pauses, a back-off and a worker.
package background

import (
	"context"
	"time"
)

// Signal wakes the reader of a channel with room for one. It never blocks, and signals that come together count once.
func Signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Sleep sleeps, and reports whether d passed before ctx ended.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

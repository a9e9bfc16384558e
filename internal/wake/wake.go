// Package wake has the ways in which nodeinit's goroutines end a pause.
package wake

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

// After sleeps, and reports whether d passed before ctx ended.
func After(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

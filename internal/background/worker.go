package background

import (
	"context"
	"reflect"
	"sync"
	"time"
)

// Idle is the pause that a Step returns when it has nothing to do until its input changes.
const Idle time.Duration = -1

// A Step does one piece of a Worker's work, such as one request. It gets the newest input and its own last result, and returns
// the new result and the pause before the next step. A change of the input cuts that pause short.
type Step[In, Out any] func(ctx context.Context, in In, last Out) (Out, time.Duration)

// A Worker does slow work beside the agent's loop. The loop sets what it wants when it applies a decision, and reads the result
// when it next observes. Neither call waits. Inputs and results are shared, and must not be changed.
type Worker[In, Out any] struct {
	newInput chan struct{}

	mu  sync.Mutex
	in  In
	out Out
}

// Start returns a Worker that runs until ctx ends, and calls changed after each step whose result differs from the last.
// The zero input asks for nothing, so the first step follows the first other input.
func Start[In, Out any](ctx context.Context, changed func(), step Step[In, Out]) *Worker[In, Out] {
	w := &Worker[In, Out]{newInput: make(chan struct{}, 1)}
	go func() {
		for next := (<-chan time.Time)(nil); ; {
			select {
			case <-w.newInput:
			case <-next:
			case <-ctx.Done():
				return
			}
			w.mu.Lock()
			in, last := w.in, w.out
			w.mu.Unlock()

			out, pause := step(ctx, in, last)
			if next = nil; pause != Idle {
				next = time.After(pause)
			}
			if !reflect.DeepEqual(out, last) {
				w.mu.Lock()
				w.out = out
				w.mu.Unlock()
				changed()
			}
		}
	}()
	return w
}

// Set replaces the input. An input that equals the last one does nothing, so the loop may call Set at each turn.
func (w *Worker[In, Out]) Set(in In) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !reflect.DeepEqual(in, w.in) {
		w.in = in
		Signal(w.newInput)
	}
}

// Result returns the result of the last step, or the zero value before the first.
func (w *Worker[In, Out]) Result() Out {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.out
}

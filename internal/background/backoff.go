package background

import (
	"math/rand/v2"
	"time"
)

// A Backoff spaces out the retries of one kind of work.
type Backoff struct {
	First, Longest time.Duration
	ceiling        time.Duration
}

// Next returns the pause before the next attempt. It is random, so that nodes that have failed together do not
// retry together: between a quarter of a ceiling and all of it. The ceiling doubles, from First to Longest.
func (b *Backoff) Next() time.Duration {
	b.ceiling = min(max(2*b.ceiling, b.First), b.Longest)
	return b.ceiling/4 + rand.N(b.ceiling*3/4)
}

// Reset starts again from First.
func (b *Backoff) Reset() { b.ceiling = 0 }

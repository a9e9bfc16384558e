package observed

import (
	"crypto/sha256"
	"encoding/binary"
	"math"
	"time"
)

// An Instant is a moment on the boot clock, which starts with the kernel and
// cannot be stepped. The zero value means never.
type Instant time.Duration

// Add returns the moment d after i.
func (i Instant) Add(d time.Duration) Instant { return i + Instant(d) }

// Sub returns the time from earlier to i.
func (i Instant) Sub(earlier Instant) time.Duration { return time.Duration(i - earlier) }

// A Clock is the time of one decision. It notes each later moment that a rule asks about, so that no rule has to set a timer.
type Clock struct {
	Now Instant
	// WakeAt is the earliest of those moments, when time alone could change the decision. It is 0 if there is none.
	WakeAt Instant
}

// Reached reports whether the moment has come.
func (c *Clock) Reached(at Instant) bool {
	if c.Now < at && (c.WakeAt == 0 || at < c.WakeAt) {
		c.WakeAt = at
	}
	return c.Now >= at
}

// Elapsed reports whether d has passed since a moment. It is false if since is 0, which means never.
func (c *Clock) Elapsed(d time.Duration, since Instant) bool {
	return since != 0 && c.Reached(since.Add(d))
}

// Share returns a duration between 0 and whole that depends only on seed. The results are spread evenly, even for seeds that are alike.
func Share(whole time.Duration, seed string) time.Duration {
	sum := sha256.Sum256([]byte(seed))
	return time.Duration(float64(whole) * float64(binary.BigEndian.Uint32(sum[:])) / math.MaxUint32)
}

package agent

import (
	"time"

	"golang.org/x/time/rate"

	"github.com/nodeinit/nodeinit/internal/background"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/kube"
)

// A throttle paces one kind of write. It backs off after failures, and limits
// successes too: something that undoes each write would otherwise set the pace.
type throttle struct {
	backoff   background.Backoff
	limiter   *rate.Limiter
	conflicts *rate.Limiter
	notBefore observed.Instant
}

func newThrottle() throttle {
	return throttle{
		backoff:   background.Backoff{First: 100 * time.Millisecond, Longest: 15 * time.Second},
		limiter:   rate.NewLimiter(rate.Every(5*time.Second), 20),
		conflicts: rate.NewLimiter(rate.Every(500*time.Millisecond), 20),
	}
}

// after notes the outcome of a write.
func (t *throttle) after(err error, now observed.Instant) {
	delay := t.limiter.Reserve().Delay()
	if err == nil {
		t.backoff.Reset()
	} else {
		delay = max(delay, kube.RetryAfter(err)+t.backoff.Next())
	}
	t.notBefore = now.Add(delay)
}

// afterConflict notes a write that lost to another party's. That changed nothing, and on a busy Node
// it takes many tries to win, so conflicts have a rate of their own.
func (t *throttle) afterConflict(now observed.Instant) {
	t.notBefore = now.Add(t.conflicts.Reserve().Delay())
}

// retryNow ends the back-off, when the cause of the failures has gone.
func (t *throttle) retryNow() {
	t.backoff.Reset()
	t.notBefore = 0
}

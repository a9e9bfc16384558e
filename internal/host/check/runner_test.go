package check

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
)

// rig is a Runner with one check, and is that check's Checker.
type rig struct {
	*Runner
	t      *testing.T
	checks []config.Check

	lock           sync.Mutex
	err            error
	takes          time.Duration
	busy, closed   bool
	attempts, news int
}

func withRig(t *testing.T, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, checks: []config.Check{parse(t, "interval: 10s, file: {path: /a}")}}
		boot := time.Now().Add(-time.Minute)
		r.Runner = NewRunner(
			func(config.Check) Checker { return r },
			func() observed.Instant { return observed.Instant(time.Since(boot)) },
			func() { r.set(func() { r.news++ }) })
		test(t, r)
	})
}

func (r *rig) set(change func()) {
	r.lock.Lock()
	defer r.lock.Unlock()
	change()
}

func (r *rig) Check(ctx context.Context) (err error) {
	var takes time.Duration
	r.set(func() {
		if r.busy {
			r.t.Error("two attempts at once")
		}
		r.busy, r.attempts, err, takes = true, r.attempts+1, r.err, r.takes
	})
	defer r.set(func() { r.busy = false })
	select {
	case <-time.After(takes):
	case <-ctx.Done():
	}
	return err
}

func (r *rig) Close() error {
	r.set(func() { r.closed = true })
	return nil
}

func (r *rig) follow(eager bool, again observed.Instant) {
	r.Follow(r.t.Context(), decision.Schedule{Checks: r.checks, Eager: eager, Again: again})
}

// after lets time pass, and compares the attempts begun and the news told since the last call.
func (r *rig) after(d time.Duration, attempts, news int) {
	r.t.Helper()
	time.Sleep(d)
	synctest.Wait()
	r.lock.Lock()
	defer r.lock.Unlock()
	if r.attempts != attempts || r.news != news {
		r.t.Errorf("got %d attempts and %d news, want %d and %d", r.attempts, r.news, attempts, news)
	}
	r.attempts, r.news = 0, 0
}

func TestAPassIsSeenWithin250ms(t *testing.T) {
	for offset := time.Millisecond; offset < 500*time.Millisecond; offset += 20 * time.Millisecond {
		withRig(t, func(t *testing.T, r *rig) {
			r.err, r.takes = errors.New("down"), 50*time.Millisecond
			r.follow(true, 0)
			time.Sleep(time.Minute + offset)
			r.set(func() { r.err, r.news = nil, 0 })
			time.Sleep(250 * time.Millisecond)
			synctest.Wait()
			passes := r.Results()["c"].Passes
			r.set(func() {
				if passes == 0 || r.news != 1 {
					t.Errorf("healthy from %s: %d passes and %d news", offset, passes, r.news)
				}
			})
		})
	}
}

func TestThePaceFollowsTheSchedule(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.follow(true, 0)
		r.after(time.Second, 6, 1)
		r.follow(false, 0)
		r.after(10*time.Second-1, 0, 0)
		r.after(1, 1, 0)
		r.after(65*time.Second, 6, 0)
		r.follow(true, 0)
		r.after(0, 1, 0)

		r.Follow(t.Context(), decision.Schedule{})
		r.after(time.Minute, 0, 0)
		if results := r.Results(); len(results) > 0 || !r.closed {
			t.Errorf("a dropped check has the results %v, and closed is %t", results, r.closed)
		}
	})
}

func TestAPausedCheckCountsAfresh(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.err = errors.New("down")
		r.follow(false, 0)
		r.after(15*time.Second, 2, 2)
		r.Follow(t.Context(), decision.Schedule{})
		r.after(time.Minute, 0, 0)
		r.follow(false, 0)
		r.after(0, 1, 1)
		if got := r.Results()["c"].Failures; got != 1 {
			t.Errorf("got %d failures, want 1", got)
		}
	})
}

func TestResultsAreNewsUpToTheirThreshold(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.follow(false, 0)
		r.after(0, 1, 1)
		for _, step := range []struct {
			err  error
			news int
			want observed.CheckResult
		}{
			{errors.New("down"), 3, observed.CheckResult{Attempts: observed.Attempts{Failures: 5}, Reason: "down"}},
			{errors.New("gone"), 1, observed.CheckResult{Attempts: observed.Attempts{Failures: 10}, Reason: "gone"}},
			{unknownf("unsure"), 3, observed.CheckResult{Attempts: observed.Attempts{Failures: 10, Unknowns: 5}, Reason: "unsure"}},
			{nil, 1, observed.CheckResult{Attempts: observed.Attempts{Passes: 5}}},
		} {
			r.set(func() { r.err = step.err })
			r.after(50*time.Second, 5, step.news)
			step.want.Began, step.want.Ended = r.now(), r.now()
			if got := r.Results()["c"]; got != step.want {
				t.Errorf("got %+v, want %+v", got, step.want)
			}
		}
	})
}

func TestASlowCheckHasOneAttemptAtATime(t *testing.T) {
	withRig(t, func(_ *testing.T, r *rig) {
		r.takes = time.Second - minPause
		r.follow(true, 0)
		r.after(9500*time.Millisecond, 10, 1)
		// The attempt under way began too early to count, so another follows it.
		r.follow(false, r.now())
		r.after(5*time.Second, 1, 2)
	})
}

func TestAgain(t *testing.T) {
	withRig(t, func(_ *testing.T, r *rig) {
		r.takes = time.Millisecond
		r.follow(false, 0)
		r.after(time.Second, 1, 1)

		again := r.now()
		r.follow(false, again)
		r.after(time.Millisecond, 1, 1)
		r.follow(false, again)
		r.after(time.Second, 0, 0)

		// A moment to come is waited for.
		r.follow(false, r.now().Add(time.Second))
		r.after(time.Second-1, 0, 0)
		r.after(time.Second, 1, 1)

		// The attempt was made, and was no news, between the caller's look at the results and its request.
		again = r.now()
		r.after(10*time.Second, 1, 0)
		r.follow(false, again)
		r.after(0, 0, 1)
	})
}

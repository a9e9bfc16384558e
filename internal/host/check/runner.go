package check

import (
	"context"
	"errors"
	"io"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/nodeinit/nodeinit/internal/background"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision"
	"github.com/nodeinit/nodeinit/internal/decision/health"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
)

// minPause is the shortest time between two attempts, so that a slow check does not occupy a core.
const minPause = 50 * time.Millisecond

// A Runner repeats checks, each at its own pace, and keeps their latest results.
type Runner struct {
	build   func(config.Check) Checker
	now     func() observed.Instant
	changed func()

	mu       sync.Mutex
	schedule decision.Schedule
	runs     map[string]run
	results  map[string]observed.CheckResult
}

type run struct {
	check       config.Check
	stop        context.CancelFunc
	rescheduled chan struct{}
}

// NewRunner returns a Runner with no checks yet. It calls changed for each result that could alter a decision.
func NewRunner(build func(config.Check) Checker, now func() observed.Instant, changed func()) *Runner {
	return &Runner{build: build, now: now, changed: changed, runs: map[string]run{}, results: map[string]observed.CheckResult{}}
}

// Follow starts and stops checks to fit the schedule. They run until ctx ends at the latest.
func (r *Runner) Follow(ctx context.Context, schedule decision.Schedule) {
	if answered := r.reschedule(ctx, schedule); answered {
		r.changed()
	}
}

// reschedule applies a schedule. It reports whether an existing result already satisfies a new schedule.Again, the time from
// which fresh results are needed. That result may have arrived just after the caller read the results, and without a call of
// changed, so the caller would otherwise miss it.
func (r *Runner) reschedule(ctx context.Context, schedule decision.Schedule) (answered bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if schedule.Again != 0 && schedule.Again != r.schedule.Again {
		answered = slices.ContainsFunc(schedule.Checks, func(c config.Check) bool { return r.results[c.Name].Began >= schedule.Again })
	}
	retimed := schedule.Eager != r.schedule.Eager || schedule.Again != r.schedule.Again
	r.schedule = schedule
	r.keepOnly(schedule.Checks)
	for _, run := range r.runs {
		if retimed {
			background.Signal(run.rescheduled)
		}
	}
	for _, c := range schedule.Checks {
		if _, running := r.runs[c.Name]; !running {
			ctx, stop := context.WithCancel(ctx)
			r.runs[c.Name] = run{c, stop, make(chan struct{}, 1)}
			go r.repeat(ctx, c, r.runs[c.Name].rescheduled)
		}
	}
	return answered
}

// KeepOnly stops each running check that is not equal to one of checks, and forgets its result.
func (r *Runner) KeepOnly(checks []config.Check) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.keepOnly(checks)
}

func (r *Runner) keepOnly(checks []config.Check) {
	for name, run := range r.runs {
		if !slices.ContainsFunc(checks, func(c config.Check) bool { return c.Name == name && reflect.DeepEqual(c, run.check) }) {
			run.stop()
			delete(r.runs, name)
			delete(r.results, name)
		}
	}
}

// Results returns the result of each check that has been tried, by name.
func (r *Runner) Results() map[string]observed.CheckResult {
	r.mu.Lock()
	defer r.mu.Unlock()
	return maps.Clone(r.results)
}

func (r *Runner) repeat(ctx context.Context, c config.Check, rescheduled <-chan struct{}) {
	checker := r.build(c)
	if closer, ok := checker.(io.Closer); ok {
		defer closer.Close()
	}
	var last observed.CheckResult
	for {
		select {
		case <-time.After(r.untilNext(c, last)):
		case <-rescheduled:
			continue
		case <-ctx.Done():
			return
		}
		began := r.now()
		err := checker.Check(ctx)
		result := tally(last, err)
		result.Began, result.Ended = began, r.now()
		if r.record(ctx, c, last, result) {
			r.changed()
		}
		last = result
	}
}

func (r *Runner) untilNext(c config.Check, last observed.CheckResult) time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	interval := c.Interval
	if r.schedule.Eager {
		interval = min(interval, health.HeldInterval)
	}
	if last.Began == 0 {
		return 0
	}
	next := max(last.Began.Add(interval), last.Ended.Add(minPause))
	if last.Began < r.schedule.Again {
		next = min(next, r.schedule.Again)
	}
	return next.Sub(r.now())
}

func tally(last observed.CheckResult, err error) observed.CheckResult {
	if err == nil {
		return observed.CheckResult{Attempts: last.Add(observed.Pass)}
	}
	outcome := observed.Fail
	if Unknown(err) {
		outcome = observed.Unknown
	}
	_, offline := errors.AsType[offlineError](err)
	return observed.CheckResult{Attempts: last.Add(outcome), Reason: err.Error(), Offline: offline}
}

// record stores a result, and reports whether it could change a decision. A repeat of the last result cannot, once the
// threshold has been reached, unless the schedule has asked for a fresh result.
func (r *Runner) record(ctx context.Context, c config.Check, last, result observed.CheckResult) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if ctx.Err() != nil {
		return false
	}
	r.results[c.Name] = result
	same := result.Reason == last.Reason && result.UpTo(c.SuccessThreshold, c.FailureThreshold) == last.UpTo(c.SuccessThreshold, c.FailureThreshold)
	return !same || last.Began < r.schedule.Again
}

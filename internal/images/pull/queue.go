package pull

import (
	"cmp"
	"context"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/containerd/errdefs"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/background"
	"github.com/nodeinit/nodeinit/internal/decision/prepull"
)

const (
	// While a node boots, each moment without CRI delays the release, so containerd is polled often. After fastPollFor,
	// containerd is probably broken, and is polled slowly.
	fastPoll    = 50 * time.Millisecond
	fastPollFor = 2 * time.Minute
	slowPoll    = 2 * time.Second
	// foregroundWait is how long a Puller with Options.Foreground waits for containerd.
	foregroundWait = 30 * time.Second
	// progressEvery is how often Options.Changed is called while a pull is running.
	progressEvery = time.Second
	// leftoversLife is how long the layers of an image that is no longer wanted are kept. An admission webhook may only have
	// changed the image's name, and the pull of the new name can then reuse the layers.
	leftoversLife = 20 * time.Second
)

// Run pulls until ctx ends, and returns once its pulls have stopped. Only one Run may be active.
func (p *Puller) Run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	if !p.opts.Foreground {
		running.Go(func() { p.keepPins(ctx) })
		running.Go(func() { p.followRestarts(ctx) })
		running.Go(func() { p.followOthers(ctx) })
		// An earlier nodeinit process may have left partial downloads of images that are no longer wanted.
		p.update(func() bool { p.sweepAt = time.Now().Add(leftoversLife); return false })
	}
	// This wait needs no deadline, because the agent's status names the beforePull check that it is waiting for.
	for !p.wanted().Start {
		select {
		case <-p.wake:
		case <-ctx.Done():
			return
		}
	}
	p.listArchives()
	running.Go(func() { p.listSandbox(ctx) })

	var downSince time.Time
	for ctx.Err() == nil {
		p.sweep(ctx)
		j, again := p.next()
		if j == nil {
			select {
			case <-ctx.Done():
			case <-p.wake:
			case <-again:
				p.changed()
			}
			continue
		}
		present, err := p.lookUp(ctx, j)
		if err != nil {
			downSince = cmp.Or(downSince, time.Now())
			p.awaitContainerd(ctx, j, err, time.Since(downSince))
			continue
		}
		downSince = time.Time{}
		if present {
			p.finish(ctx, j, api.PullPresent, j.Image)
			continue
		}
		attemptCtx, stop := context.WithCancel(ctx)
		p.set(j, func() {
			j.State, j.Error, j.Started, j.stop = api.Pulling, "", cmp.Or(j.Started, time.Now()), stop
			j.LayersOnly = j.onlyForPod()
			if j.Attempts++; j.unwanted() {
				stop()
			}
		})
		background.Signal(p.lookForOthers)
		running.Go(func() {
			defer stop()
			p.attempt(attemptCtx, j)
		})
	}
}

// sweep discards the partial downloads of images that are no longer wanted. It runs in the goroutine that starts attempts,
// so that it cannot delete the lease of an attempt that has just started.
func (p *Puller) sweep(ctx context.Context) {
	p.mu.Lock()
	due := !p.sweepAt.IsZero() && !p.sweepAt.After(time.Now())
	var keep []string
	if due {
		for _, j := range p.jobs {
			if !j.State.Final() || j.keepsLayers() {
				keep = append(keep, j.Image)
			}
		}
		p.sweepAt = time.Time{}
	}
	p.mu.Unlock()
	if due && errdefs.IsUnavailable(p.images.discardOthers(ctx, keep)) {
		p.update(func() bool { p.sweepAt = time.Now().Add(leftoversLife); return false })
	}
}

func (p *Puller) wanted() Want {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.want
}

func (p *Puller) listArchives() {
	for _, pattern := range p.opts.Archives {
		paths, _ := filepath.Glob(pattern) // The config has checked the pattern.
		p.update(func() bool {
			if len(paths) == 0 {
				p.add(api.Pull{Image: pattern, Archive: true, State: api.PullFailed, Finished: time.Now(), Error: "no file matches; see images.archives"})
			}
			for _, path := range paths {
				if !slices.ContainsFunc(p.jobs, func(j *job) bool { return j.Image == path }) {
					p.add(api.Pull{Image: path, Archive: true, State: api.PullQueued})
				}
			}
			return true
		})
	}
}

// listSandbox adds the sandbox image's job. It runs in its own goroutine, because reading containerd 2's settings is slow.
func (p *Puller) listSandbox(ctx context.Context) {
	defer p.update(func() bool { p.listed = true; return true })
	for start := time.Now(); p.opts.Sandbox; {
		image, err := p.images.sandboxImage(ctx)
		switch waited := time.Since(start); {
		case err == nil:
			p.update(func() bool {
				j := p.jobFor(image)
				j.sandbox, j.Reason = true, api.ForSandbox
				return true
			})
			return
		case p.opts.Foreground && (!unreachable(err) || waited >= foregroundWait):
			p.update(func() bool {
				p.add(api.Pull{Image: "the sandbox image", State: api.PullFailed, Finished: time.Now(), Error: describe(err)})
				return true
			})
			return
		case !unreachable(err):
			p.opts.Log.Info("the sandbox image is left to containerd", "err", describe(err))
			return
		case !background.Sleep(ctx, pollAfter(waited)):
			return
		}
	}
}

// next returns the most urgent job that may start now. If there is no such job, the returned channel fires when a pause ends
// or when progress should be reported.
func (p *Puller) next() (*job, <-chan time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	importing := slices.ContainsFunc(p.jobs, func(j *job) bool { return j.Archive && !j.State.Final() })
	// Pending pods' images are pulled one at a time, so that the image that most pods want arrives first, and is the first
	// to count against images.pendingLimit.
	speculating := slices.ContainsFunc(p.jobs, func(j *job) bool { return j.isSpeculative() && j.State == api.Pulling })
	var due *job
	pauses := p.requeueDue()
	if !p.sweepAt.IsZero() {
		pauses = append(pauses, time.Until(p.sweepAt))
	}
	var running []prepull.Priority
	for _, j := range p.jobs {
		switch pause := time.Until(j.notBefore); {
		case j.State == api.Pulling:
			pauses = append(pauses, progressEvery)
			if !j.sandbox {
				running = append(running, j.priority())
			}
		case !j.startable(), importing && !j.Archive, speculating && j.isSpeculative():
		case pause > 0:
			pauses = append(pauses, pause)
		case j.sandbox: // The sandbox image needs no slot: it is tiny, and no pod starts without it.
			return j, nil
		case due == nil || j.rank < due.rank:
			due = j
		}
	}
	switch {
	// Running pulls of a lower priority do not count against the concurrency, because they will pause for this job.
	case due != nil && len(slices.DeleteFunc(running, func(other prepull.Priority) bool { return other > due.priority() })) < p.opts.Concurrency:
		return due, nil
	case len(pauses) > 0:
		return nil, time.After(slices.Min(pauses))
	}
	return nil, nil
}

// lookUp reports whether the job's image is on the node. It fails only if containerd is unreachable or ctx has ended.
func (p *Puller) lookUp(ctx context.Context, j *job) (bool, error) {
	present, err := p.images.has(ctx, j.Image)
	// Any other error concerns this image alone, and a pull may fix it.
	if unreachable(err) || ctx.Err() != nil {
		return false, cmp.Or(err, ctx.Err())
	}
	return present && !j.Archive, nil
}

func unreachable(err error) bool {
	return err != nil && (notServing(err) || status.Code(err) == codes.DeadlineExceeded)
}

// awaitContainerd pauses the queue while containerd is unreachable. Only Options.Foreground sets a deadline: the agent can
// pull nothing without containerd, so it gains nothing by giving up.
func (p *Puller) awaitContainerd(ctx context.Context, j *job, err error, waited time.Duration) {
	if ctx.Err() != nil {
		return
	}
	reason := describe(err)
	if p.opts.Foreground && waited >= foregroundWait {
		p.set(j, func() {
			j.State, j.Finished, j.Error = api.PullFailed, time.Now(), "containerd does not answer: "+reason
		})
		return
	}
	p.update(func() bool {
		before := j.Error
		if j.Error = "waiting for containerd: " + reason; before == "" {
			p.opts.Log.Info("pre-pull waits for containerd", "reason", reason)
		}
		return j.Error != before
	})
	background.Sleep(ctx, pollAfter(waited))
}

func pollAfter(waited time.Duration) time.Duration {
	if waited < fastPollFor {
		return fastPoll
	}
	return slowPoll
}

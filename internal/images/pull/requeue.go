package pull

import (
	"context"
	"os"
	"slices"
	"time"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/background"
)

// This file queues an image again after its pull has been given up, or after the image has disappeared from containerd.

// requeueBackoff spaces out the new attempts that a held node gives an image that has used up its attempts.
var requeueBackoff = background.Backoff{First: 45 * time.Second, Longest: 450 * time.Second}

// restartPoll is how often the Puller checks whether containerd has restarted.
const restartPoll = 500 * time.Millisecond

// requeue puts a finished job back in the queue, with no failures counted against it.
func (j *job) requeue() {
	j.State, j.Finished, j.failures, j.names = api.PullQueued, time.Time{}, map[fault]int{}, nil
}

// giveUp marks the job as failed, and sets the time at which a held node queues the job again. The next attempt also waits
// for the registry's Retry-After.
func (j *job) giveUp(reason string, retryAfter time.Duration) {
	j.State, j.Finished, j.Error, j.givenUp = api.PullFailed, time.Now(), reason, j.givenUp+1
	j.notBefore, j.requeueAt = time.Now().Add(retryAfter), time.Now().Add(nthPause(requeueBackoff, j.givenUp))
}

// mayRequeue reports whether the job has failed and deserves new attempts. An invalid image name and an archive pattern that
// matched no file do not: they fail without any attempt, so their givenUp is 0.
func (j *job) mayRequeue() bool {
	return j.State == api.PullFailed && j.givenUp > 0 && !j.request.Reason.ForWorkload() && (j.wanted || j.Archive || j.sandbox)
}

// Retry queues each failed image again.
func (p *Puller) Retry() {
	p.update(func() bool {
		for _, j := range p.jobs {
			if j.mayRequeue() {
				j.requeue()
			}
		}
		return true
	})
}

// requeueDue queues the failed images whose pause is over, and returns the remaining pauses of the other failed images.
func (p *Puller) requeueDue() (pauses []time.Duration) {
	for _, j := range p.jobs {
		switch pause := time.Until(j.requeueAt); {
		// A download that has filled the disk is not repeated, because filling the disk again would get pods evicted.
		case !p.want.Held || !j.mayRequeue() || j.failures[permanent] > 0 && j.Downloaded > 0:
		case pause > 0:
			pauses = append(pauses, pause)
		default:
			j.requeue()
		}
	}
	return pauses
}

// followRestarts checks after each restart of containerd that the pulled images still exist. A bootstrap script may have
// restarted containerd to mount a disk over its directory.
func (p *Puller) followRestarts(ctx context.Context) {
	for last := p.images.instance(); background.Sleep(ctx, restartPoll); {
		// Once nodeinit no longer pins the images, kubelet is responsible for them, so the polling pauses.
		for !p.wanted().Pins.Keep {
			select {
			case <-p.wantChanged:
			case <-ctx.Done():
				return
			}
		}
		if now := p.images.instance(); !now.Equal(last) && p.requeueMissing(ctx) {
			last = now
		}
	}
}

// requeueMissing queues the jobs whose images are no longer in containerd. It returns false if containerd did not answer.
func (p *Puller) requeueMissing(ctx context.Context) bool {
	p.mu.Lock()
	names := map[*job][]string{}
	for _, j := range p.jobs {
		names[j] = slices.Clone(j.names)
	}
	p.mu.Unlock()
	for j, all := range names {
		for _, name := range all {
			present, err := p.images.has(ctx, name)
			if err != nil {
				return !unreachable(err)
			}
			if !present {
				p.set(j, j.requeue)
				p.opts.Log.Warn("image gone since containerd restarted; pulling it again", "image", name)
				break
			}
		}
	}
	return true
}

// instance returns the time at which containerd created its socket, which changes with each start of containerd.
func (r *Runtime) instance() time.Time {
	info, err := os.Stat(r.runtimeSocket)
	if err != nil {
		return time.Time{}
	}
	return info.ModTime()
}

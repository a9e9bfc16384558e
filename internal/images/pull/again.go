package pull

import (
	"context"
	"math/rand/v2"
	"os"
	"slices"
	"time"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/background"
)

// These put back in the queue an image that has been given up, or has gone.

const (
	// A held node gives a failed image a new budget after a pause, which doubles from the first to the longest.
	firstRevival, longestRevival = 30 * time.Second, 5 * time.Minute
	// restartPoll is how soon a restart of containerd is noticed.
	restartPoll = 500 * time.Millisecond
)

// requeue gives a job that has ended a new start.
func (j *job) requeue() {
	j.State, j.Finished, j.failures, j.names = api.PullQueued, time.Time{}, map[fault]int{}, nil
}

// giveUp notes when a held node may try again. That is no sooner than a registry has asked.
func (j *job) giveUp(reason string, retryAfter time.Duration) {
	pause := min(firstRevival<<min(j.givenUp, 10), longestRevival)
	j.State, j.Finished, j.Error, j.givenUp = api.PullFailed, time.Now(), reason, j.givenUp+1
	j.notBefore, j.reviveAt = time.Now().Add(retryAfter), time.Now().Add(pause/2+rand.N(pause))
}

// revivable leaves out a name that is no reference and a pattern that has matched no file, which were never tried.
func (j *job) revivable() bool {
	return j.State == api.PullFailed && j.givenUp > 0 && !j.as.Reason.ForWorkload() && (j.wanted || j.Archive || j.sandbox)
}

// Retry queues each failed image again.
func (p *Puller) Retry() {
	p.update(func() bool {
		for _, j := range p.jobs {
			if j.revivable() {
				j.requeue()
			}
		}
		return true
	})
}

// reviveDue returns the pauses until the failed images that are not due yet.
func (p *Puller) reviveDue() (pauses []time.Duration) {
	for _, j := range p.jobs {
		switch pause := time.Until(j.reviveAt); {
		// Filling the disk again would only get pods evicted.
		case !p.want.Held || !j.revivable() || j.failures[hopeless] > 0 && j.Downloaded > 0:
		case pause > 0:
			pauses = append(pauses, pause)
		default:
			j.requeue()
		}
	}
	return pauses
}

// followRestarts looks for the images again after each restart of containerd, which may have been to mount a disk over its directory.
func (p *Puller) followRestarts(ctx context.Context) {
	for last := p.images.instance(); background.Sleep(ctx, restartPoll); {
		// At rest, kubelet is in charge of the images.
		for !p.wanted().Pins.Keep {
			select {
			case <-p.unsettled:
			case <-ctx.Done():
				return
			}
		}
		if now := p.images.instance(); !now.Equal(last) && p.requeueMissing(ctx) {
			last = now
		}
	}
}

// requeueMissing reports whether containerd has answered.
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
				return !absent(err)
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

// instance is when containerd made its socket.
func (r *Runtime) instance() time.Time {
	info, err := os.Stat(r.runtimeSocket)
	if err != nil {
		return time.Time{}
	}
	return info.ModTime()
}

package pull

import (
	"context"
	"slices"
	"time"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/background"
	"github.com/nodeinit/nodeinit/internal/decision/prepull"
)

// A pre-pull must not delay anything more important, so a pull runs only while no pull of a higher priority is active. A
// paused pull keeps what it has downloaded. It gives up its connections, its download slots in containerd and its layers'
// locks.

// othersPoll is how often the Puller checks whether kubelet is pulling.
const othersPoll = 200 * time.Millisecond

// A turn is a period in which a pull may run. Its context ends when the pull must pause.
type turn struct {
	context.Context
	end context.CancelFunc
}

// assignTurns pauses the pulls that are outranked, and resumes the others. It runs with p.mu held, after each change.
func (p *Puller) assignTurns() {
	first, ahead := prepull.ForLater, ""
	if p.othersPull {
		first, ahead = prepull.ForPod, "kubelet's pulls"
	}
	for _, j := range p.jobs {
		if j.priority() < first && (j.State == api.Pulling || j.startable() && !j.notBefore.After(time.Now())) {
			first, ahead = j.priority(), j.Image
		}
	}
	for _, j := range p.jobs {
		switch {
		case j.State != api.Pulling || j.Archive:
		case j.priority() > first && !p.opts.Foreground:
			if j.Error = "waiting for " + ahead; j.turn.end != nil {
				j.turn.end()
			}
		case j.turn.end == nil || j.turn.Err() != nil:
			j.turn.Context, j.turn.end = context.WithCancel(context.Background())
			j.Error = ""
			background.Signal(j.turnBegun)
		}
	}
}

func (j *job) priority() prepull.Priority {
	if j.sandbox {
		return prepull.ForRelease
	}
	return j.request.Priority
}

// inTurn calls work in each of the job's turns, until work succeeds, or fails for another reason than the end of the turn.
// The pull's own deadline bounds the wait.
func (p *Puller) inTurn(ctx context.Context, j *job, work func(turn context.Context) error) error {
	for {
		p.mu.Lock()
		current := j.turn
		p.mu.Unlock()
		if current.end != nil && current.Err() == nil {
			if err := within(ctx, current, work); err == nil || current.Err() == nil {
				return err
			}
		}
		select {
		case <-j.turnBegun:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func within(ctx, turn context.Context, work func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(turn, cancel)()
	return work(ctx)
}

// followOthers polls for other clients' pulls, such as kubelet's, while nodeinit has a pull that must pause for them.
func (p *Puller) followOthers(ctx context.Context) {
	for {
		p.mu.Lock()
		matters := slices.ContainsFunc(p.jobs, func(j *job) bool { return j.State == api.Pulling && j.priority() == prepull.ForLater })
		p.mu.Unlock()
		pull := matters && p.images.othersPull(ctx)
		p.update(func() bool {
			changed := p.othersPull != pull
			p.othersPull = pull
			return changed
		})
		var again <-chan time.Time
		if matters {
			again = time.After(othersPoll)
		}
		select {
		case <-again:
		case <-p.lookForOthers:
		case <-ctx.Done():
			return
		}
	}
}

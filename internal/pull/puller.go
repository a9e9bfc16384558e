package pull

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// State is how far an image has come.
type State string

// The states. The last three are final.
const (
	Queued  State = "queued" // waits for a slot, for containerd or for its next attempt
	Pulling State = "pulling"
	Present State = "present" // was there already
	Pulled  State = "pulled"
	Failed  State = "failed" // left to kubelet
)

// Status describes one image's pre-pull.
type Status struct {
	Image    string    `json:"image"`
	State    State     `json:"state"`
	Attempts int       `json:"attempts"`
	Started  time.Time `json:"started,omitzero"`  // when the first attempt began
	Finished time.Time `json:"finished,omitzero"` // when the state became final
	Error    string    `json:"error,omitempty"`   // why it failed, or why it is still queued
}

// Options configures a Puller. The zero value pulls one image at a time, in silence.
type Options struct {
	Concurrency int
	Log         *slog.Logger
	// Changed is called after a status changes, from any goroutine and with no lock held.
	Changed func()
}

// imageService is what a Puller needs of containerd.
type imageService interface {
	has(ctx context.Context, image string) (bool, error)
	pull(ctx context.Context, image string) error
}

// Puller pulls images in the order in which they were added.
type Puller struct {
	images imageService
	opts   Options
	wake   chan struct{}

	mu    sync.Mutex
	jobs  []*job
	known map[string]bool
}

type job struct {
	Status
	notBefore time.Time
	failures  map[fault]int
}

// New returns a Puller that does nothing until Run.
func New(r *Runtime, o Options) *Puller { return newPuller(r, o) }

func newPuller(images imageService, o Options) *Puller {
	o.Concurrency = max(o.Concurrency, 1)
	o.Log = cmp.Or(o.Log, slog.New(slog.DiscardHandler))
	return &Puller{images: images, opts: o, wake: make(chan struct{}, 1), known: map[string]bool{}}
}

// Add queues each image that was not added before under any spelling. One that cannot be read is
// listed as Failed. Add may be called at any time, from any goroutine.
func (p *Puller) Add(refs ...string) {
	for _, ref := range refs {
		name, err := Normalize(ref)
		j := &job{Status: Status{Image: name, State: Queued}, failures: map[fault]int{}}
		if err != nil {
			j.Status = Status{Image: printable(ref), State: Failed, Finished: time.Now(), Error: err.Error()}
		}
		key := cmp.Or(name, ref)
		added := p.update(func() bool {
			if p.known[key] {
				return false
			}
			p.known[key] = true
			p.jobs = append(p.jobs, j)
			return true
		})
		if added && err != nil {
			p.opts.Log.Warn("image not pre-pulled", "err", err)
		}
	}
}

// Statuses returns every image's status, in the order of Add.
func (p *Puller) Statuses() []Status {
	p.mu.Lock()
	defer p.mu.Unlock()
	all := make([]Status, len(p.jobs))
	for i, j := range p.jobs {
		all[i] = j.Status
	}
	return all
}

// update runs change under the lock and, if it changed something, tells Run and the caller of New.
func (p *Puller) update(change func() bool) bool {
	p.mu.Lock()
	changed := change()
	p.mu.Unlock()
	if !changed {
		return false
	}
	select {
	case p.wake <- struct{}{}:
	default:
	}
	if p.opts.Changed != nil {
		p.opts.Changed()
	}
	return true
}

// set is update for a change that always counts. It returns the job's new status.
func (p *Puller) set(j *job, change func()) (s Status) {
	p.update(func() bool {
		change()
		s = j.Status
		return true
	})
	return s
}

// Run pulls until ctx ends, and returns once its pulls have stopped. Only one Run may be active.
func (p *Puller) Run(ctx context.Context) {
	var pulls sync.WaitGroup
	defer pulls.Wait()
	for ctx.Err() == nil {
		j, retry := p.next()
		if j == nil {
			select {
			case <-ctx.Done():
			case <-p.wake:
			case <-retry:
			}
			continue
		}
		switch present := p.lookUp(ctx, j); {
		case ctx.Err() != nil:
		case present:
			p.set(j, func() { j.State, j.Finished, j.Error = Present, time.Now(), "" })
			p.opts.Log.Info("image present", "image", j.Image)
		default:
			p.set(j, func() {
				j.State, j.Error, j.Started = Pulling, "", cmp.Or(j.Started, time.Now())
				j.Attempts++
			})
			pulls.Go(func() { p.attempt(ctx, j) })
		}
	}
}

// next returns the first job that may start now. If there is none, the channel fires when a pause ends.
func (p *Puller) next() (*job, <-chan time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	var due, soonest *job
	free, now := p.opts.Concurrency, time.Now()
	for _, j := range p.jobs {
		switch {
		case j.State == Pulling:
			free--
		case j.State != Queued:
		case !j.notBefore.After(now):
			due = cmp.Or(due, j)
		case soonest == nil || j.notBefore.Before(soonest.notBefore):
			soonest = j
		}
	}
	switch {
	case free > 0 && due != nil:
		return due, nil
	case free > 0 && soonest != nil:
		return nil, time.After(soonest.notBefore.Sub(now))
	default:
		return nil, nil
	}
}

// While a node boots, each moment without CRI delays the release. Past that, containerd is out of order.
const (
	eagerPoll = 50 * time.Millisecond
	eagerFor  = 2 * time.Minute
	calmPoll  = 2 * time.Second
)

// lookUp says whether j's image is on the node. It waits for CRI with no deadline, since nothing can
// be pulled without it and nothing waits for a pull.
func (p *Puller) lookUp(ctx context.Context, j *job) bool {
	for start, first := time.Now(), true; ; first = false {
		present, err := p.images.has(ctx, j.Image)
		// Any other error concerns this image alone, and a pull may mend it.
		if err == nil || ctx.Err() != nil || !notServing(err) && status.Code(err) != codes.DeadlineExceeded {
			return present
		}
		reason := describe(err)
		if first {
			p.opts.Log.Info("pre-pull waits for containerd", "reason", reason)
		}
		p.update(func() bool {
			before := j.Error
			j.Error = "waiting for containerd: " + reason
			return j.Error != before
		})
		pause := eagerPoll
		if time.Since(start) >= eagerFor {
			pause = calmPoll
		}
		select {
		case <-ctx.Done():
			return false
		case <-time.After(pause):
		}
	}
}

// attempt pulls j's image once and records the outcome, which frees its slot.
func (p *Puller) attempt(ctx context.Context, j *job) {
	err := p.images.pull(ctx, j.Image)
	if err == nil {
		s := p.set(j, func() { j.State, j.Finished = Pulled, time.Now() })
		p.opts.Log.Info("image pulled", "image", s.Image, "took", s.Finished.Sub(s.Started).Round(time.Millisecond), "attempts", s.Attempts)
		return
	}
	// containerd also cancels pulls that stall, so only ctx can say that this one was stopped from here.
	if ctx.Err() != nil {
		p.set(j, func() { j.State = Queued })
		return
	}
	kind, reason := classify(err), describe(err)
	j.failures[kind]++
	pause, again := kind.pause(j.failures[kind])
	if !again {
		s := p.set(j, func() { j.State, j.Finished, j.Error = Failed, time.Now(), reason })
		p.opts.Log.Warn("image not pre-pulled; kubelet will pull it", "image", s.Image, "attempts", s.Attempts, "err", reason)
		return
	}
	p.set(j, func() {
		j.State, j.notBefore, j.Error = Queued, time.Now().Add(pause), reason
		if kind == interrupted {
			j.Attempts--
		}
	})
	p.opts.Log.Info("image pull will be retried", "image", j.Image, "in", pause.Round(time.Millisecond), "err", reason)
}

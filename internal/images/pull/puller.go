package pull

import (
	"cmp"
	"context"
	"log/slog"
	"reflect"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/background"
	"github.com/nodeinit/nodeinit/internal/decision/pods"
	"github.com/nodeinit/nodeinit/internal/decision/prepull"
	"github.com/nodeinit/nodeinit/internal/images/credentials"
	"github.com/nodeinit/nodeinit/internal/images/download"
)

// Options configures a Puller. The zero value pulls one image at a time, in silence.
type Options struct {
	Concurrency int
	// DownloadCommand runs download.Serve, unless CRIOnly is set.
	DownloadCommand []string
	CRIOnly         bool
	// Archives are paths or globs. They are imported before anything is pulled, since they may hold it.
	Archives []string
	// Sandbox also pulls the image that containerd starts each pod with.
	Sandbox bool
	// Foreground is for a command that someone waits for. It gives up sooner, and leaves the pins alone.
	Foreground bool
	// Secret reads a pull secret, given as namespace/name.
	Secret func(ctx context.Context, key string) (*corev1.Secret, error)
	Log    *slog.Logger
	// Changed is called after a status changes, from any goroutine and with no lock held.
	Changed func()
}

// Want is what a Puller should be doing.
type Want struct {
	prepull.List
	Credentials credentials.Sources
	DiskLimit   DiskLimit
}

// A task is one attempt at an image or an archive.
type task struct {
	name string
	// auths are tried in order. With none, the pull is anonymous.
	auths         []credentials.Auth
	diskLimit     DiskLimit
	first, forPod bool
	foreground    bool
	// downloader is nil if containerd is to download.
	downloader *download.Child
	inTurn     func(ctx context.Context, work func(turn context.Context) error) error
	// layersOnly makes no image.
	layersOnly bool
	// progress fails if the pull must stop.
	progress func(usage) error
	pulledBy func(api.Engine, string)
}

// imageService is what a Puller needs of containerd.
type imageService interface {
	has(ctx context.Context, image string) (bool, error)
	pull(ctx context.Context, t task) error
	// discard gives up what failed attempts have downloaded.
	discard(ctx context.Context, image string)
	// discardOthers does so for each image but these.
	discardOthers(ctx context.Context, keep []string) error
	// othersPull reports whether containerd is pulling for kubelet, or for anyone else.
	othersPull(ctx context.Context) bool
	// importArchive returns the names of the archive's images, and whether they were there already.
	importArchive(ctx context.Context, t task) (names []string, present bool, err error)
	sandboxImage(ctx context.Context) (string, error)
	// instance changes with each start of containerd.
	instance() time.Time
	pin(ctx context.Context, image string) error
	// unpin removes nodeinit's pins from the images for which release returns true.
	unpin(ctx context.Context, release func(image string) bool) error
}

// Puller brings images onto the node, the most urgent first.
type Puller struct {
	images     imageService
	opts       Options
	downloader *download.Child
	// wake is for the queue, repin for the pins, unsettled for followRestarts and lookForOthers for followOthers.
	wake, repin, unsettled, lookForOthers chan struct{}

	mu      sync.Mutex
	want    Want
	keyring *credentials.Keyring
	jobs    []*job
	byImage map[string]*job
	// listed says that the archives and the sandbox image have their jobs.
	listed     bool
	othersPull bool
	// sweepAt is when the downloads of images that are no longer wanted are next given up.
	sweepAt time.Time
}

type job struct {
	api.Pull
	// rank orders the queue. Those that Want did not ask for have 0.
	rank                  int
	sandbox               bool
	secrets, layerSecrets []string
	// refused says that the last attempt to make the image had no credentials for it.
	refused bool
	// missing is the size of the layers that it has had to download.
	missing int64
	// wanted says that Want asks for it now, as says how, and after names the check that it waits for.
	wanted    bool
	as        prepull.Pull
	after     string
	turn      turn
	turnBegun chan struct{}
	// stop ends the attempt that is under way.
	stop context.CancelFunc
	// names are the images that the job has brought or found.
	names []string

	notBefore, reviveAt time.Time
	failures            map[fault]int
	givenUp             int
}

// New returns a Puller that does nothing until Run, and pulls nothing until Follow says so.
func New(r *Runtime, o Options) *Puller { return newPuller(r, o) }

func newPuller(images imageService, o Options) *Puller {
	o.Concurrency = max(o.Concurrency, 1)
	o.Log = cmp.Or(o.Log, slog.New(slog.DiscardHandler))
	p := &Puller{images: images, opts: o, byImage: map[string]*job{}}
	p.wake, p.repin, p.unsettled, p.lookForOthers = make(chan struct{}, 1), make(chan struct{}, 1), make(chan struct{}, 1), make(chan struct{}, 1)
	if !o.CRIOnly && len(o.DownloadCommand) > 0 {
		p.downloader = &download.Child{Command: o.DownloadCommand}
	}
	return p
}

// Follow replaces what is wanted. An image is pulled once under any spelling, and one that is no longer
// wanted leaves the queue: admission may have rewritten it. Follow never blocks, and costs little if nothing differs.
func (p *Puller) Follow(want Want) {
	p.update(func() bool {
		if p.keyring != nil && reflect.DeepEqual(want, p.want) {
			return false
		}
		if p.keyring == nil || !reflect.DeepEqual(want.Credentials, p.want.Credentials) {
			p.keyring = credentials.New(want.Credentials)
			for _, j := range p.jobs {
				j.retryIfDenied()
			}
		}
		p.want = want
		var keptLayers []*job
		for _, j := range p.jobs {
			if j.keepsLayers() {
				keptLayers = append(keptLayers, j)
			}
			j.wanted = false
		}
		for i, image := range want.Images {
			if j := p.jobFor(image.Ref); !j.wanted {
				j.rank = i + 1
				j.wantAs(image)
			}
		}
		p.noteUse()
		if slices.ContainsFunc(keptLayers, func(j *job) bool { return !j.keepsLayers() }) {
			p.sweepAt = time.Now().Add(leftoversLife)
		}
		background.Signal(p.repin)
		background.Signal(p.unsettled)
		background.Signal(p.lookForOthers)
		return true
	})
}

func (j *job) wantAs(image prepull.Image) {
	// The limit for pending pods does not hold for one that has come.
	if j.isGuess() && image.Priority == prepull.ForPod && j.State == api.PullFailed && j.givenUp > 0 && !j.refused {
		j.requeue()
	}
	j.wanted, j.as = true, image.Pull
	// A pod that comes for an image does not change why that was pulled.
	if !j.sandbox && (j.Reason == "" || image.Reason != api.ForBoundPod) {
		j.Reason = image.Reason
	}
	j.requeueIfImageIsWanted()
	j.waitFor(image.After)
	if len(image.Secrets) > 0 && !slices.Equal(image.Secrets, j.secrets) {
		j.secrets = image.Secrets
		j.retryIfDenied()
	}
	arrived := len(image.LayerSecrets) > 0 && !slices.Equal(image.LayerSecrets, j.layerSecrets)
	if j.layerSecrets = image.LayerSecrets; arrived && j.refused && (j.State == api.PullQueued || j.State == api.PullFailed) {
		j.State, j.Finished, j.notBefore = api.PullQueued, time.Time{}, time.Time{}
	}
}

// onlyForPod reports whether all that can be done for the image is to download its layers for a bound pod.
func (j *job) onlyForPod() bool {
	return !j.sandbox && (j.as.Reason == api.ForBoundPod || j.refused && len(j.layerSecrets) > 0)
}

// requeueIfImageIsWanted is for an image that was only a bound pod's when its download began.
func (j *job) requeueIfImageIsWanted() {
	if j.LayersOnly && j.State.Final() && j.wanted && j.as.Reason != api.ForBoundPod && !j.refused {
		j.requeue()
	}
}

func (p *Puller) noteUse() {
	for _, ref := range p.want.InUse {
		if j := p.byImage[pods.CanonicalImage(ref)]; j != nil {
			j.Used = true
		}
	}
}

// keepsLayers reports whether the job's lease must outlast it, until kubelet has made the image.
func (j *job) keepsLayers() bool {
	return j.wanted && j.LayersOnly && j.State == api.Pulled && j.onlyForPod()
}

func (j *job) unwanted() bool { return !j.wanted && !j.Archive && !j.sandbox }

func (j *job) startable() bool {
	return j.State == api.PullQueued && !j.unwanted() && (j.after == "" || j.sandbox)
}

// stopUnwanted ends the attempts of the jobs that are no longer wanted, and drops those that have none.
func (p *Puller) stopUnwanted() {
	p.jobs = slices.DeleteFunc(p.jobs, func(j *job) bool {
		if j.unwanted() && j.State == api.Pulling {
			j.stop()
		}
		if !j.unwanted() || j.State != api.PullQueued {
			return false
		}
		if delete(p.byImage, j.Image); !j.Started.IsZero() {
			p.sweepAt = time.Now().Add(leftoversLife)
		}
		return true
	})
}

func (j *job) waitFor(check string) {
	if j.State == api.PullQueued && check != j.after {
		if j.Error = ""; check != "" {
			j.Error = "waiting for check " + check
		}
	}
	j.after = check
}

// jobFor finds or adds an image's job. One whose name cannot be read has failed.
func (p *Puller) jobFor(ref string) *job {
	name, err := pods.NormalizeImage(ref)
	status := api.Pull{Image: name, State: api.PullQueued}
	if err != nil {
		status = api.Pull{Image: printable(ref), State: api.PullFailed, Finished: time.Now(), Error: printable(err.Error())}
	}
	if p.byImage[status.Image] == nil {
		p.byImage[status.Image] = p.add(status)
	}
	return p.byImage[status.Image]
}

func (p *Puller) add(status api.Pull) *job {
	j := &job{Pull: status, failures: map[fault]int{}, turnBegun: make(chan struct{}, 1)}
	p.jobs = append(p.jobs, j)
	return j
}

// retryIfDenied is for when there may be new credentials.
func (j *job) retryIfDenied() {
	if j.failures[denied] > 0 && (j.State == api.PullQueued || j.State == api.PullFailed || j.State == api.Pulled && j.LayersOnly) {
		j.State, j.Finished, j.notBefore, j.failures[denied], j.refused = api.PullQueued, time.Time{}, time.Time{}, 0, false
	}
}

// Statuses returns every image's status, in the order in which they were first wanted.
func (p *Puller) Statuses() []api.Pull {
	p.mu.Lock()
	defer p.mu.Unlock()
	all := make([]api.Pull, 0, len(p.jobs))
	for _, j := range p.jobs {
		// nodeinit has had nothing to do with such an image.
		if j.Reason != api.ForBoundPod || j.State != api.PullPresent {
			all = append(all, j.Pull)
		}
	}
	return all
}

// Done reports whether every image has come or been given up.
func (p *Puller) Done() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.listed && !slices.ContainsFunc(p.jobs, func(j *job) bool { return !j.State.Final() })
}

// update runs change under the lock and, if it changed something, tells Run and the caller of New.
func (p *Puller) update(change func() bool) {
	p.mu.Lock()
	changed := change()
	if changed {
		p.stopUnwanted()
		p.steer()
	}
	p.mu.Unlock()
	if changed {
		background.Signal(p.wake)
		p.changed()
	}
}

func (p *Puller) changed() {
	if p.opts.Changed != nil {
		p.opts.Changed()
	}
}

// set is update for a change that always counts. It returns the job's new status.
func (p *Puller) set(j *job, change func()) (s api.Pull) {
	p.update(func() bool {
		change()
		s = j.Pull
		return true
	})
	return s
}

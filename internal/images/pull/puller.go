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

// Options configures a Puller. The zero value pulls one image at a time, and logs nothing.
type Options struct {
	Concurrency int
	// DownloadCommand starts the child process that runs download.Serve. It is not used if CRIOnly is set.
	DownloadCommand []string
	CRIOnly         bool
	// Archives are paths or globs. They are imported before anything is pulled, because they may contain wanted images.
	Archives []string
	// Sandbox also pulls the image that containerd starts each pod with.
	Sandbox bool
	// Foreground is for a command that a person is waiting for. The Puller then gives up sooner, and does not touch pins.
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
	// layersOnly downloads the layers without creating the image, which is left to kubelet's own pull.
	layersOnly bool
	// progress reports how far the pull has come. If it returns an error, the pull must stop.
	progress func(usage) error
	pulledBy func(api.Engine, string)
}

// imageService is what a Puller needs of containerd.
type imageService interface {
	has(ctx context.Context, image string) (bool, error)
	pull(ctx context.Context, t task) error
	// discard gives up what failed attempts have downloaded.
	discard(ctx context.Context, image string)
	// discardOthers calls discard for every image that is not in keep.
	discardOthers(ctx context.Context, keep []string) error
	// othersPull reports whether containerd is pulling for kubelet, or for anyone else.
	othersPull(ctx context.Context) bool
	// importArchive returns the names of the archive's images, and whether they were there already.
	importArchive(ctx context.Context, t task) (names []string, present bool, err error)
	sandboxImage(ctx context.Context) (string, error)
	// instance returns a time that changes with each start of containerd.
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
	// Each channel wakes one goroutine: wake wakes Run, repin wakes keepPins, wantChanged wakes followRestarts, and
	// lookForOthers wakes followOthers.
	wake, repin, wantChanged, lookForOthers chan struct{}

	mu      sync.Mutex
	want    Want
	keyring *credentials.Keyring
	jobs    []*job
	byImage map[string]*job
	// listed is true once the archives and the sandbox image have been added to jobs.
	listed     bool
	othersPull bool
	// sweepAt is when sweep next discards the partial downloads of images that are no longer wanted.
	sweepAt time.Time
}

// A job is the state of one image or archive, across all of its attempts.
type job struct {
	api.Pull
	// rank orders the queue, lowest first. A job that Want did not ask for, such as an archive, has rank 0.
	rank                  int
	sandbox               bool
	secrets, layerSecrets []string
	// refused is true if the last attempt at the whole image ended in "denied" or "not found". Either can mean that
	// credentials are missing.
	refused bool
	// missing is the size of the layers that containerd lacked, which the job has had to download.
	missing int64
	// wanted is true while Want lists the image, and request is the image's entry there. after names the beforePull check
	// that the pull waits for.
	wanted    bool
	request   prepull.Pull
	after     string
	turn      turn
	turnBegun chan struct{}
	// stop ends the attempt that is under way.
	stop context.CancelFunc
	// names are the images that the job has pulled, imported or found present.
	names []string

	notBefore, requeueAt time.Time
	failures             map[fault]int
	givenUp              int
}

// New returns a Puller that does nothing until Run, and pulls nothing until Follow says so.
func New(r *Runtime, o Options) *Puller { return newPuller(r, o) }

func newPuller(images imageService, o Options) *Puller {
	o.Concurrency = max(o.Concurrency, 1)
	o.Log = cmp.Or(o.Log, slog.New(slog.DiscardHandler))
	p := &Puller{images: images, opts: o, byImage: map[string]*job{}}
	p.wake, p.repin, p.wantChanged, p.lookForOthers = make(chan struct{}, 1), make(chan struct{}, 1), make(chan struct{}, 1), make(chan struct{}, 1)
	if !o.CRIOnly && len(o.DownloadCommand) > 0 {
		p.downloader = &download.Child{Command: o.DownloadCommand}
	}
	return p
}

// Follow replaces what is wanted. Different spellings of an image's name share one pull. An image that is no longer wanted
// leaves the queue, because an admission webhook may have replaced it with another. Follow never blocks, and is cheap if
// nothing has changed.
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
		background.Signal(p.wantChanged)
		background.Signal(p.lookForOthers)
		return true
	})
}

func (j *job) wantAs(image prepull.Image) {
	// A pull that failed for a pending pod starts again once a pod is bound, because images.pendingLimit no longer applies.
	if j.isSpeculative() && image.Priority == prepull.ForPod && j.State == api.PullFailed && j.givenUp > 0 && !j.refused {
		j.requeue()
	}
	j.wanted, j.request = true, image.Pull
	// A pod that is bound later does not change the reported reason for the pull.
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

// onlyForPod reports whether nodeinit may only download the image's layers for a bound pod, and must leave the creation of
// the image to kubelet.
func (j *job) onlyForPod() bool {
	return !j.sandbox && (j.request.Reason == api.ForBoundPod || j.refused && len(j.layerSecrets) > 0)
}

// requeueIfImageIsWanted queues a job again that has downloaded only the layers for a bound pod, if another source now wants
// the whole image.
func (j *job) requeueIfImageIsWanted() {
	if j.LayersOnly && j.State.Final() && j.wanted && j.request.Reason != api.ForBoundPod && !j.refused {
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

// keepsLayers reports whether the lease must stay after the job has finished, to keep the layers until kubelet creates the
// image.
func (j *job) keepsLayers() bool {
	return j.wanted && j.LayersOnly && j.State == api.Pulled && j.onlyForPod()
}

func (j *job) unwanted() bool { return !j.wanted && !j.Archive && !j.sandbox }

func (j *job) startable() bool {
	return j.State == api.PullQueued && !j.unwanted() && (j.after == "" || j.sandbox)
}

// stopUnwanted cancels the running attempts of jobs that are no longer wanted, and removes such jobs from the queue.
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

// jobFor finds or adds an image's job. A job for an invalid image name is added as failed.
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

// retryIfDenied queues the job again at once if the registry has denied it. It is called when there may be new credentials.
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
		// A bound pod's image that was already present is left out, because nodeinit did nothing for it.
		if j.Reason != api.ForBoundPod || j.State != api.PullPresent {
			all = append(all, j.Pull)
		}
	}
	return all
}

// Done reports whether every image is on the node or has been given up.
func (p *Puller) Done() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.listed && !slices.ContainsFunc(p.jobs, func(j *job) bool { return !j.State.Final() })
}

// update runs change with p.mu held. If change returns true, update wakes Run and calls Options.Changed.
func (p *Puller) update(change func() bool) {
	p.mu.Lock()
	changed := change()
	if changed {
		p.stopUnwanted()
		p.assignTurns()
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

// set is like update, for a function that always changes something. It returns the job's new status.
func (p *Puller) set(j *job, change func()) (s api.Pull) {
	p.update(func() bool {
		change()
		s = j.Pull
		return true
	})
	return s
}

package pull

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/background"
	"github.com/nodeinit/nodeinit/internal/decision/prepull"
	"github.com/nodeinit/nodeinit/internal/images/credentials"
)

// attempt pulls or imports once and records the outcome, which frees the job's slot.
func (p *Puller) attempt(ctx context.Context, j *job) {
	p.mu.Lock()
	t := task{name: j.Image, diskLimit: p.want.DiskLimit, first: j.request.First || j.sandbox, forPod: j.priority() == prepull.ForPod && !p.opts.Foreground, foreground: p.opts.Foreground, downloader: p.downloader}
	keyring, secrets, given := p.keyring, j.secrets, len(j.secrets)
	if t.layersOnly = j.LayersOnly; t.layersOnly {
		secrets = slices.Concat(j.layerSecrets, secrets)
	}
	p.mu.Unlock()
	t.inTurn = func(ctx context.Context, work func(context.Context) error) error { return p.inTurn(ctx, j, work) }
	t.progress = func(now usage) error {
		p.mu.Lock()
		defer p.mu.Unlock()
		j.Progress, j.missing = now.Progress, max(j.missing, now.missing)
		return p.checkPendingSize(j)
	}
	t.pulledBy = func(engine api.Engine, reason string) {
		p.mu.Lock()
		defer p.mu.Unlock()
		j.Engine, j.EngineReason = engine, reason
	}

	if j.Archive {
		switch names, present, err := p.images.importArchive(ctx, t); {
		case err != nil:
			p.fail(ctx, j, classifyImport(err), describe(err), 0)
		case present:
			p.finish(ctx, j, api.PullPresent, names...)
		default:
			p.finish(ctx, j, api.Pulled, names...)
		}
		return
	}

	var lookupErr error
	t.auths, lookupErr = p.lookUpCredentials(ctx, keyring, secrets, t.name)
	switch err := p.images.pull(ctx, t); {
	case err == nil && t.layersOnly:
		p.finish(ctx, j, api.Pulled)
	case err == nil:
		p.finish(ctx, j, api.Pulled, t.name)
	default:
		kind, reason := t.judge(err, lookupErr)
		p.fail(ctx, j, kind, reason, retryAfter(err))
	}

	p.update(func() bool {
		if p.keyring != keyring || len(j.secrets) != given {
			j.retryIfDenied()
		} else if j.refused && !t.layersOnly && len(j.layerSecrets) > 0 {
			j.State, j.Finished, j.notBefore = api.PullQueued, time.Time{}, time.Time{}
		}
		return true
	})
}

// judge returns the kind and the description of a failed pull. lookupErr says which credentials the pull had to do without.
func (t task) judge(err, lookupErr error) (kind fault, reason string) {
	kind, reason = classify(err), describe(err)
	switch {
	// The credentials may be there a moment later. A credential provider can fail while the machine boots, and the Node
	// authorizer refuses a pod's secrets until it has seen the pod's binding, which the node may see first.
	case lookupErr != nil:
		reason = printable(lookupErr.Error()) + "; without it: " + reason
		if kind == denied {
			kind = transient
		}
	// The download is not retried, because kubelet is about to pull the image for the bound pod anyway.
	case t.layersOnly:
		kind = permanent
	}
	return kind, reason
}

// checkPendingSize fails if the images of pending pods exceed images.pendingLimit.size. Those pods may never be scheduled on
// this node.
func (p *Puller) checkPendingSize(j *job) error {
	if !j.isSpeculative() {
		return nil
	}
	var total int64
	for _, other := range p.jobs {
		if other.Reason == api.ForPendingPod && other.State != api.PullFailed {
			total += other.missing
		}
	}
	if total > p.want.PendingSize {
		return fmt.Errorf("%w: its %.0f MB would take the images of pending pods past images.pendingLimit.size", errNoRoom, float64(j.missing)/1e6)
	}
	return nil
}

// isSpeculative reports whether the image is wanted only for a pending pod, which may be scheduled on another node.
func (j *job) isSpeculative() bool {
	return j.request.Reason == api.ForPendingPod && j.request.Priority == prepull.ForLater
}

// lookUpCredentials puts a pod's secrets before the node's own credentials, as kubelet does.
func (p *Puller) lookUpCredentials(ctx context.Context, keyring *credentials.Keyring, secrets []string, image string) ([]credentials.Auth, error) {
	var auths []credentials.Auth
	var errs []error
	for _, key := range secrets {
		secret, err := p.opts.Secret(ctx, key)
		if err == nil {
			var found []credentials.Auth
			found, err = credentials.FromSecret(secret, image)
			auths = append(auths, found...)
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("cannot use the pull secret %s: %w", key, err))
		}
	}
	found, err := keyring.Lookup(ctx, image)
	return append(auths, found...), errors.Join(append(errs, err)...)
}

func (p *Puller) finish(ctx context.Context, j *job, state api.PullState, names ...string) {
	// Delete the lease even if the image was already present: an earlier nodeinit process may have left a partial download.
	if len(names) > 0 {
		p.images.discard(ctx, j.Image)
	}
	s := p.set(j, func() {
		j.State, j.Finished, j.Error, j.Downloaded, j.names = state, time.Now(), "", j.Size, names
		if j.LayersOnly = len(names) == 0; j.LayersOnly && !j.keepsLayers() {
			p.sweepAt = time.Now().Add(leftoversLife)
		}
		j.requeueIfImageIsWanted()
	})
	background.Signal(p.repin)
	// Workloads' images are not logged, because nothing from a workload's pod spec may reach the journal.
	if s.Reason.ForWorkload() || !s.State.Final() {
		return
	}
	if state == api.PullPresent {
		p.opts.Log.Info("image present", "image", s.Image)
		return
	}
	p.opts.Log.Info("image pulled", "image", s.Image, "took", s.Finished.Sub(s.Started).Round(time.Millisecond), "attempts", s.Attempts,
		"engine", s.Engine, "engineReason", s.EngineReason)
}

// fail records a failed attempt. It queues the job again after a pause, or gives the job up if no attempts are left.
func (p *Puller) fail(ctx context.Context, j *job, kind fault, reason string, retryAfter time.Duration) {
	// containerd also cancels pulls that stall, so only ctx, and not the error, shows that nodeinit stopped this pull.
	if ctx.Err() != nil {
		p.set(j, func() { j.State, j.Error = api.PullQueued, "" })
		return
	}
	p.mu.Lock()
	j.failures[kind]++
	if !j.LayersOnly {
		j.refused = kind == denied || kind == notFound
	}
	pause, again := kind.pause(j.failures[kind], p.opts.Foreground || j.isSpeculative())
	log := p.opts.Log
	if j.Reason.ForWorkload() {
		log = slog.New(slog.DiscardHandler)
	}
	p.mu.Unlock()
	if retryAfter > 0 {
		pause, again = retryAfter+rand.N(retryAfter/2+1), again && retryAfter <= longestRetryAfter
	}
	if !again {
		p.images.discard(ctx, j.Image)
		s := p.set(j, func() { j.giveUp(reason, retryAfter) })
		log.Warn("image not pre-pulled; kubelet will pull it", "image", s.Image, "attempts", s.Attempts, "err", reason)
		return
	}
	p.set(j, func() {
		j.State, j.notBefore, j.Error = api.PullQueued, time.Now().Add(pause), reason
		if kind == interrupted {
			j.Attempts--
		}
	})
	log.Info("image pull will be retried", "image", j.Image, "in", pause.Round(time.Millisecond), "err", reason)
}

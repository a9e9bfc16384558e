package pull

import (
	"context"
	"errors"
	"maps"
	"reflect"
	"time"

	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/errdefs"

	"github.com/nodeinit/nodeinit/internal/decision/pods"
	"github.com/nodeinit/nodeinit/internal/decision/prepull"
)

const (
	// pinnedLabel makes kubelet's garbage collection skip an image.
	pinnedLabel = "io.cri-containerd.pinned"
	// ownLabel marks nodeinit's pins and leases, so that nodeinit can find them without saved state, and removes nobody
	// else's.
	ownLabel = "nodeinit/pre-pull"
	// repinEvery is how often pins are set again. Kubelet's own pull of an image replaces the image's labels, and so removes
	// the pin.
	repinEvery = 30 * time.Second
)

// keepPins pins each image when it arrives, and unpins the images that no longer need a pin, until ctx ends.
func (p *Puller) keepPins(ctx context.Context) {
	// unpinnedFor is the wanted state for which unpin last succeeded.
	unpinnedFor := prepull.Pins{Keep: true}
	// pinned holds the images that need not be checked until the timer "again" fires.
	pinned := map[string]time.Time{}
	for again := (<-chan time.Time)(nil); ; {
		select {
		case <-p.repin:
		case <-again:
			again = nil
			clear(pinned)
		case <-ctx.Done():
			return
		}
		want := p.wanted().Pins
		release := releases(want)
		err := p.pinArrivals(ctx, release, pinned)
		if err == nil && !reflect.DeepEqual(want, unpinnedFor) {
			if err = p.images.unpin(ctx, release); err == nil {
				unpinnedFor = want
			}
		}
		switch {
		case errdefs.IsNotImplemented(err): // A runtime that is not containerd has no pins.
		case err != nil:
			again = time.After(10 * time.Second)
		case again == nil && len(pinned) > 0:
			again = time.After(repinEvery)
		}
	}
}

func releases(want prepull.Pins) func(image string) bool {
	used, always := normalized(want.Used), normalized(want.Always)
	return func(image string) bool { return !always[image] && (!want.Keep || used[image]) }
}

func normalized(refs []string) map[string]bool {
	names := map[string]bool{}
	for _, ref := range refs {
		name, _ := pods.NormalizeImage(ref) // An invalid name was never pulled.
		names[name] = true
	}
	return names
}

// pinArrivals pins the images that have arrived since the last call. pinned maps each image that has been pinned to the time
// of its arrival, so an image that is pulled again is pinned again.
func (p *Puller) pinArrivals(ctx context.Context, release func(string) bool, pinned map[string]time.Time) error {
	arrived := map[string]time.Time{}
	p.mu.Lock()
	for _, j := range p.jobs {
		for _, name := range j.names {
			// containerd pins the sandbox image itself, permanently.
			if !j.sandbox && !j.request.Reason.ForWorkload() && !release(name) {
				arrived[name] = j.Finished
			}
		}
	}
	p.mu.Unlock()
	maps.DeleteFunc(pinned, func(name string, at time.Time) bool { return !arrived[name].Equal(at) })
	for name, at := range arrived {
		if _, done := pinned[name]; !done {
			if err := p.images.pin(ctx, name); err != nil {
				return err
			}
			pinned[name] = at
		}
	}
	return nil
}

func (r *Runtime) pin(ctx context.Context, name string) error {
	return r.withClient(ctx, queryTimeout, func(ctx context.Context, c *client.Client) error {
		image, err := c.ImageService().Get(ctx, name)
		if err == nil && image.Labels[pinnedLabel] == "" {
			err = setPin(ctx, c, name, "pinned")
		}
		return ignoreNotFound(err)
	})
}

func (r *Runtime) unpin(ctx context.Context, release func(string) bool) error {
	return r.withClient(ctx, 6*queryTimeout, func(ctx context.Context, c *client.Client) error {
		pinned, err := c.ImageService().List(ctx, `labels."`+ownLabel+`"`)
		for _, image := range pinned {
			if release(image.Name) {
				err = errors.Join(err, ignoreNotFound(setPin(ctx, c, image.Name, "")))
			}
		}
		return err
	})
}

// setPin removes both labels if value is empty.
func setPin(ctx context.Context, c *client.Client, name, value string) error {
	image := images.Image{Name: name, Labels: map[string]string{pinnedLabel: value, ownLabel: value}}
	_, err := c.ImageService().Update(ctx, image, "labels."+pinnedLabel, "labels."+ownLabel)
	return err
}

// Clear removes nodeinit's pins, and what its unfinished pulls have downloaded.
func (r *Runtime) Clear(ctx context.Context) error {
	if err := r.unpin(ctx, func(string) bool { return true }); err != nil {
		return err
	}
	return r.withClient(ctx, queryTimeout, func(ctx context.Context, c *client.Client) error {
		own, err := c.LeasesService().List(ctx, `labels."`+ownLabel+`"`)
		for _, lease := range own {
			err = errors.Join(err, ignoreNotFound(c.LeasesService().Delete(ctx, lease)))
		}
		return err
	})
}

func ignoreNotFound(err error) error {
	if errdefs.IsNotFound(err) {
		return nil
	}
	return err
}

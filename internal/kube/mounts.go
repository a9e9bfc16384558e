package kube

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"github.com/nodeinit/nodeinit/internal/background"
	"github.com/nodeinit/nodeinit/internal/decision/pods"
)

// lookAgain is how often an object that is missing is asked for.
const lookAgain = 30 * time.Second

// A Finder tells which of the objects that pods mount do not exist. A pod's status does not say, and a node may not read events.
type Finder struct {
	client  *Client
	changed func()
	asked   chan struct{}

	mu      sync.Mutex
	wanted  []pods.Mount
	missing map[pods.Mount]bool
}

// Finder starts a Finder, which runs until ctx ends.
func (c *Client) Finder(ctx context.Context, changed func()) *Finder {
	f := &Finder{client: c, changed: changed, asked: make(chan struct{}, 1)}
	go f.run(ctx)
	return f
}

// Set replaces the objects to look for.
func (f *Finder) Set(mounts []pods.Mount) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !slices.Equal(mounts, f.wanted) {
		f.wanted = mounts
		background.Signal(f.asked)
	}
}

// Missing returns those that were not found at the last look.
func (f *Finder) Missing() map[pods.Mount]bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.missing
}

func (f *Finder) run(ctx context.Context) {
	found := map[pods.Mount]bool{}
	for again := (<-chan time.Time)(nil); ; {
		select {
		case <-f.asked:
		case <-again:
		case <-ctx.Done():
			return
		}
		f.mu.Lock()
		wanted, before := f.wanted, f.missing
		f.mu.Unlock()

		missing := map[pods.Mount]bool{}
		again = nil
		for _, mount := range wanted {
			if found[mount] {
				continue
			}
			err := f.client.find(ctx, mount)
			if found[mount] = err == nil; err != nil {
				missing[mount], again = apierrors.IsNotFound(err), time.After(lookAgain)
			}
		}
		f.mu.Lock()
		f.missing = missing
		f.mu.Unlock()
		if !maps.Equal(missing, before) {
			f.changed()
		}
	}
}

// find asks for the metadata alone, so that no Secret's content is sent.
func (c *Client) find(ctx context.Context, mount pods.Mount) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return c.asNode(http.MethodGet, "/api/v1", func(r *rest.Request) error {
		return r.Namespace(mount.Namespace).Resource(strings.ToLower(mount.Kind)+"s").Name(mount.Name).
			SetHeader("Accept", "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1").Do(ctx).Error()
	})
}

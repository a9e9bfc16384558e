package pull

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/core/leases"
	"github.com/containerd/errdefs"
	"github.com/containerd/platforms"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"google.golang.org/grpc"
)

// A pull unpacks an image only for containerd's default snapshotter, and kubelet then considers the image present. A pod
// whose runtime has another snapshotter needs the compressed layers to unpack them again, but discard_unpacked_layers would
// have deleted them. This file keeps the layers for such runtimes.

// otherRuntimes returns one runtime handler for each snapshotter, other than the default, that a runtime is configured with.
func (r *Runtime) otherRuntimes(ctx context.Context) ([]string, error) {
	config, err := r.criConfig(ctx)
	bySnapshotter := map[string]string{}
	for handler, runtime := range config.Containerd.Runtimes {
		if runtime.Snapshotter != "" && runtime.Snapshotter != config.Containerd.Snapshotter {
			bySnapshotter[runtime.Snapshotter] = handler
		}
	}
	return slices.Sorted(maps.Values(bySnapshotter)), err
}

// serveOtherRuntimes makes a freshly pulled image usable by each of the runtime handlers. If that fails, it removes the
// image, so that kubelet pulls the image itself.
func (r *Runtime) serveOtherRuntimes(ctx context.Context, conn *grpc.ClientConn, t task, handlers []string) error {
	err := r.withClient(ctx, queryTimeout, func(ctx context.Context, c *client.Client) error { return keepLayers(ctx, c, t.name) })
	if !errdefs.IsNotFound(err) {
		return err
	}
	// A layer is missing, because containerd does not download a layer that it has already unpacked for another image.
	for _, handler := range handlers {
		if err := pullWithEach(ctx, conn, t, handler); err != nil && ctx.Err() == nil {
			return errors.Join(fmt.Errorf("cannot pull it for the runtime %s: %w", handler, err), removeImage(ctx, conn, t.name))
		}
	}
	return ctx.Err()
}

// keepLayers adds garbage collection references from the image's manifest to its layers, so that the layers outlive the
// pull's lease. It fails if a layer is not in the content store.
func keepLayers(ctx context.Context, c *client.Client, name string) error {
	image, err := c.ImageService().Get(ctx, name)
	if err != nil {
		return err
	}
	store, platform := c.ContentStore(), platforms.Default()
	children := images.LimitManifests(images.FilterPlatforms(images.ChildrenHandler(store), platform), platform, 1)
	exists := images.HandlerFunc(func(ctx context.Context, blob ocispec.Descriptor) ([]ocispec.Descriptor, error) {
		_, err := store.Info(ctx, blob.Digest)
		return nil, err
	})
	return images.Walk(ctx, images.Handlers(exists, images.SetChildrenLabels(store, children)), image.Target)
}

// unfinished reports whether an earlier nodeinit process may have stopped after pulling the image but before
// serveOtherRuntimes. The image's lease still exists in that case.
func (r *Runtime) unfinished(ctx context.Context, name string) bool {
	var own []leases.Lease
	_ = r.withClient(ctx, queryTimeout, func(ctx context.Context, c *client.Client) (err error) { // A runtime that does not support leases leaves own empty.
		own, err = c.LeasesService().List(ctx, `id=="`+leaseFor(name).ID+`"`)
		return err
	})
	if len(own) == 0 {
		return false
	}
	handlers, _ := r.otherRuntimes(ctx) // The pull reports a failure.
	return len(handlers) > 0
}

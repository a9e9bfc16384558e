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

// A pull unpacks an image for containerd's default snapshotter. Kubelet then takes it as present, and a pod whose runtime
// has another snapshotter needs the layers, to unpack them again. With discard_unpacked_layers, they would be gone.

// otherRuntimes returns a runtime handler for each snapshotter that one names for itself.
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

// serveOtherRuntimes makes an image that has just been pulled usable by each of these, or else removes it, for kubelet to pull.
func (r *Runtime) serveOtherRuntimes(ctx context.Context, conn *grpc.ClientConn, t task, handlers []string) error {
	err := r.withClient(ctx, queryTimeout, func(ctx context.Context, c *client.Client) error { return keepLayers(ctx, c, t.name) })
	if !errdefs.IsNotFound(err) {
		return err
	}
	// containerd does not download a layer that it has unpacked for another image.
	for _, handler := range handlers {
		if err := pullWithEach(ctx, conn, t, handler); err != nil && ctx.Err() == nil {
			return errors.Join(fmt.Errorf("cannot pull it for the runtime %s: %w", handler, err), removeImage(ctx, conn, t.name))
		}
	}
	return ctx.Err()
}

// keepLayers refers the image's manifest to its layers, so that they outlast the pull's lease. It fails if one is not there.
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

// unfinished reports whether an earlier nodeinit may have been stopped between a pull and serveOtherRuntimes.
func (r *Runtime) unfinished(ctx context.Context, name string) bool {
	var own []leases.Lease
	_ = r.withClient(ctx, queryTimeout, func(ctx context.Context, c *client.Client) (err error) { // A runtime with no leases has none.
		own, err = c.LeasesService().List(ctx, `id=="`+leaseFor(name).ID+`"`)
		return err
	})
	if len(own) == 0 {
		return false
	}
	handlers, _ := r.otherRuntimes(ctx) // The pull reports a failure.
	return len(handlers) > 0
}

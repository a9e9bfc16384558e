package download

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/core/remotes"
	"github.com/containerd/containerd/v2/core/snapshots"
	"github.com/containerd/platforms"
	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/identity"
	oci "github.com/opencontainers/image-spec/specs-go/v1"
)

// A Layer is one layer of an image.
type Layer struct {
	oci.Descriptor
	// Snapshot is the chain ID, which names the snapshot of this layer on top of the layers below it.
	Snapshot string
}

// Layers returns a manifest's layers. It reads the image's config from the content store.
func Layers(ctx context.Context, store content.Provider, manifest oci.Manifest) ([]Layer, error) {
	if !images.IsConfigType(manifest.Config.MediaType) {
		return nil, fmt.Errorf("its config has the type %q", manifest.Config.MediaType)
	}
	diffIDs, err := images.RootFS(ctx, store, manifest.Config)
	if err != nil {
		return nil, err
	}
	if len(diffIDs) != len(manifest.Layers) {
		return nil, errors.New("its config does not describe its layers")
	}
	layers := make([]Layer, len(diffIDs))
	for i, chain := range identity.ChainIDs(diffIDs) {
		layers[i] = Layer{manifest.Layers[i], chain.String()}
	}
	return layers, nil
}

// NotUnpacked returns the layers without the lowest ones that containerd has snapshots of, and therefore will not download.
func NotUnpacked(ctx context.Context, snapshotter snapshots.Snapshotter, layers []Layer) []Layer {
	for len(layers) > 0 {
		if _, err := snapshotter.Stat(ctx, layers[0].Snapshot); err != nil {
			break
		}
		layers = layers[1:]
	}
	return layers
}

// fetchManifest brings the index, the manifest for this platform and its config into the content store.
func (r *repository) fetchManifest(ctx context.Context, c *client.Client) ([]Layer, error) {
	_, target, err := r.resolver(r.hosts...).Resolve(ctx, r.name.String())
	if err != nil {
		return nil, err
	}
	fetcher, err := r.resolver(r.hosts...).Fetcher(ctx, r.name.String())
	if err != nil {
		return nil, err
	}
	store, platform := c.ContentStore(), platforms.Default()
	fetch := remotes.FetchHandler(labelling{store, r.sourceLabel()}, fetcher)
	children := images.LimitManifests(images.FilterPlatforms(images.ChildrenHandler(store), platform), platform, 1)
	if err := images.Walk(ctx, images.HandlerFunc(func(ctx context.Context, blob oci.Descriptor) ([]oci.Descriptor, error) {
		if !images.IsIndexType(blob.MediaType) && !images.IsManifestType(blob.MediaType) && !images.IsConfigType(blob.MediaType) {
			return nil, nil
		}
		if blob.Size > largestDocument {
			return nil, fmt.Errorf("its %s has %d bytes", blob.MediaType, blob.Size)
		}
		return images.Handlers(fetch, children).Handle(ctx, blob)
	}), target); err != nil {
		return nil, err
	}
	manifest, err := images.Manifest(ctx, store, target, platform)
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(manifest.Layers, func(l oci.Descriptor) bool { return len(l.URLs) > 0 || images.IsNonDistributable(l.MediaType) }) {
		return nil, errors.New("it has a foreign layer")
	}
	if i := slices.IndexFunc(manifest.Layers, func(l oci.Descriptor) bool { return l.Size <= 0 || l.Size > largestImage || l.Digest.Validate() != nil }); i >= 0 {
		return nil, fmt.Errorf("its layer %d has no valid size or digest", i+1)
	}
	layers, err := Layers(ctx, store, manifest)
	if size := Size(layers); size > largestImage {
		return nil, fmt.Errorf("its manifest claims %d bytes", size)
	}
	return layers, err
}

// Size returns the total compressed size of the layers.
func Size(layers []Layer) (size int64) {
	for _, layer := range layers {
		size += layer.Size
	}
	return size
}

// largestImage bounds the memory for an image's list of ranges, which is built before the free disk space is checked.
const largestImage = 1 << 40

// largestDocument bounds what is read into memory. It is the limit that registries set for a manifest.
const largestDocument = 4 << 20

// labelling sets the distribution source label when a blob is committed. containerd's own handler adds the label afterwards,
// by which time Spegel has already skipped the blob.
type labelling struct {
	content.Ingester
	label content.Opt
}

func (l labelling) Writer(ctx context.Context, options ...content.WriterOpt) (content.Writer, error) {
	writer, err := l.Ingester.Writer(ctx, options...)
	return labellingWriter{writer, l.label}, err
}

type labellingWriter struct {
	content.Writer
	label content.Opt
}

func (w labellingWriter) Commit(ctx context.Context, size int64, expected digest.Digest, options ...content.Opt) error {
	return w.Writer.Commit(ctx, size, expected, append(options, w.label)...)
}

package pull

import (
	"context"
	"encoding/json"
	"strings"

	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/containerd/v2/core/leases"
	"github.com/opencontainers/go-digest"
	oci "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/nodeinit/nodeinit/internal/prepull"
)

// largestManifest keeps a layer from being read in search of the manifest.
const largestManifest = 256 << 10

// A pullMeter follows a pull, of which CRI tells nothing. The pull's lease leads to its manifest, and that to its layers.
type pullMeter struct {
	client *client.Client
	lease  leases.Lease

	layers []oci.Descriptor
	// settled holds the blobs that need no second look.
	settled map[digest.Digest]bool
}

// read goes without what it cannot find out.
func (m *pullMeter) read(ctx context.Context) (progress prepull.Progress) {
	if m.layers == nil {
		m.findLayers(ctx)
		return m.sum(nil)
	}
	if progress = m.sum(nil); progress.Downloaded == progress.Size {
		return progress
	}
	store := m.client.ContentStore()
	active, _ := store.ListStatuses(ctx)
	for _, layer := range m.layers {
		if !m.settled[layer.Digest] && offset(active, layer) == 0 {
			_, err := store.Info(ctx, layer.Digest)
			m.settled[layer.Digest] = err == nil
		}
	}
	return m.sum(active)
}

func (m *pullMeter) sum(active []content.Status) (progress prepull.Progress) {
	for _, layer := range m.layers {
		if progress.Size += layer.Size; m.settled[layer.Digest] {
			progress.Downloaded += layer.Size
		} else {
			progress.Downloaded += offset(active, layer)
		}
	}
	return progress
}

func offset(active []content.Status, layer oci.Descriptor) int64 {
	for _, ingest := range active {
		if strings.HasSuffix(ingest.Ref, layer.Digest.String()) {
			return ingest.Offset
		}
	}
	return 0
}

func (m *pullMeter) findLayers(ctx context.Context) {
	if m.settled == nil {
		m.settled = map[digest.Digest]bool{}
	}
	store := m.client.ContentStore()
	resources, _ := m.client.LeasesService().ListResources(ctx, m.lease)
	for _, resource := range resources {
		id := digest.Digest(resource.ID)
		if resource.Type != "content" || m.settled[id] {
			continue
		}
		info, err := store.Info(ctx, id)
		if m.settled[id] = err == nil; err != nil || info.Size > largestManifest {
			continue
		}
		var manifest oci.Manifest
		blob, _ := content.ReadBlob(ctx, store, oci.Descriptor{Digest: id, Size: info.Size})
		if json.Unmarshal(blob, &manifest) == nil && len(manifest.Layers) > 0 {
			m.layers = manifest.Layers
		}
	}
}

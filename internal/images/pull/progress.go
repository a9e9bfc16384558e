package pull

import (
	"context"
	"encoding/json"
	"strings"
	"sync/atomic"

	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/containerd/v2/core/leases"
	"github.com/opencontainers/go-digest"
	oci "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/images/download"
)

// largestManifest is the size above which a blob is assumed to be a layer, and is not read in the search for the manifest.
const largestManifest = 256 << 10

// A pullMeter measures the progress of a pull. CRI reports no progress, so the meter finds the manifest through the pull's
// lease, and the layers through the manifest.
type pullMeter struct {
	client      *client.Client
	lease       leases.Lease
	snapshotter string
	// download is set while nodeinit downloads the layers.
	download atomic.Pointer[download.Download]

	// size is 0 until the layers are known. pending holds the layers that are not unpacked yet.
	size    int64
	pending []download.Layer
	// stored holds the blobs that are known to be complete in the content store.
	stored map[digest.Digest]bool
}

func (m *pullMeter) follow(layers []download.Layer) {
	m.size, m.pending = download.Size(layers), layers
}

// read returns the pull's progress. It ignores errors, and leaves out what it cannot find out.
func (m *pullMeter) read(ctx context.Context) usage {
	if m.stored == nil {
		m.stored = map[digest.Digest]bool{}
	}
	if m.size == 0 {
		m.findLayers(ctx)
	}
	m.pending = download.NotUnpacked(ctx, m.client.SnapshotService(m.snapshotter), m.pending)
	pending := download.Size(m.pending)
	arrived := m.arrived(ctx, m.size-pending)
	toWrite := diskGrowth*pending - arrived
	// The layer that containerd is unpacking already counts in the disk's used space.
	if len(m.pending) > 0 && arrived >= m.pending[0].Size {
		toWrite -= (diskGrowth - 1) * m.pending[0].Size
	}
	return usage{api.Progress{Size: m.size, Downloaded: m.size - pending + arrived}, pending, toWrite}
}

// arrived counts what has been downloaded of the pending layers.
func (m *pullMeter) arrived(ctx context.Context, unpacked int64) (bytes int64) {
	if d := m.download.Load(); d != nil {
		return max(d.Downloaded(ctx)-unpacked, 0)
	}
	store := m.client.ContentStore()
	active, _ := store.ListStatuses(ctx)
	for _, layer := range m.pending {
		at := offset(active, layer.Descriptor)
		if !m.stored[layer.Digest] && at == 0 {
			_, err := store.Info(ctx, layer.Digest)
			m.stored[layer.Digest] = err == nil
		}
		if m.stored[layer.Digest] {
			at = layer.Size
		}
		bytes += at
	}
	return bytes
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
	store := m.client.ContentStore()
	resources, _ := m.client.LeasesService().ListResources(ctx, m.lease)
	for _, resource := range resources {
		if resource.Type != "content" {
			continue
		}
		info, err := store.Info(ctx, digest.Digest(resource.ID))
		if err != nil || info.Size > largestManifest {
			continue
		}
		var manifest oci.Manifest
		blob, _ := content.ReadBlob(ctx, store, oci.Descriptor{Digest: info.Digest, Size: info.Size})
		if json.Unmarshal(blob, &manifest) == nil && len(manifest.Layers) > 0 {
			layers, _ := download.Layers(ctx, store, manifest) // The image's config may not have arrived yet.
			m.follow(layers)
		}
	}
}

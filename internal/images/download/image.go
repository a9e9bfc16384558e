package download

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/leases"
	"github.com/opencontainers/go-digest"
	"golang.org/x/sync/semaphore"

	"github.com/nodeinit/nodeinit/internal/images/credentials"
)

const (
	// manifestTries is how many times a manifest is requested while the registry answers 429.
	manifestTries = 3
	// gatherDelay is how long an image waits for other images that are still resolving, because a larger one should go
	// first.
	gatherDelay = 100 * time.Millisecond
)

// A downloader holds the state that all images in the child process share.
type downloader struct {
	userAgent string
	room      *semaphore.Weighted
	resolving atomic.Int32

	mu         sync.Mutex
	containerd *client.Client
	limits     map[string]*limit
	layers     map[layerKey]*sharedLayer
}

// A layerKey identifies a layer. It includes the size, so that a wrong size in one image's manifest cannot affect another
// image.
type layerKey struct {
	digest digest.Digest
	size   int64
}

// A sharedLayer is downloaded once for all the images that have it. The downloader's mutex guards it.
type sharedLayer struct {
	*layer
	images  int
	current *sharedTransfer
}

// A sharedTransfer is a transfer that continues for as long as any image wants the layer.
type sharedTransfer struct {
	wanted int
	stop   context.CancelFunc
	// locked is closed when the transfer has the layer's lock or has ended. done is closed when it has ended and err is set.
	locked, done chan struct{}
	err          error
}

// An image is one Request under way.
type image struct {
	*downloader
	Request
	ctx   context.Context
	close context.CancelFunc

	repository *repository
	limit      *limit
	// unpacked counts the bytes of the layers that are not among missing.
	unpacked int64
	missing  []*sharedLayer
	// transfers holds one transfer for each layer in missing. It is empty before start and after stop.
	transfers []*sharedTransfer
}

// resolve fetches the manifest, with each of the credentials in turn, and returns all of the image's layers.
func (i *image) resolve() (layers []Layer, err error) {
	i.resolving.Add(1)
	defer i.resolving.Add(-1)
	c, err := i.connect(i.Socket)
	if err != nil {
		return nil, err
	}
	auths := i.Auths
	if len(auths) == 0 {
		auths = []credentials.Auth{{}}
	}
	for _, auth := range auths {
		if i.repository, err = newRepository(i.ctx, i.Request, i.userAgent, auth); err != nil {
			return nil, err
		}
		i.limit = i.limitOf(i.repository.name.Hostname())
		layers, err = i.fetchManifest(c)
		if _, throttled := errors.AsType[*Throttled](err); err == nil || throttled {
			break
		}
	}
	if err != nil {
		return nil, err
	}
	i.join(layers, NotUnpacked(i.ctx, c.SnapshotService(i.Snapshotter), layers))
	return layers, nil
}

func (i *image) fetchManifest(c *client.Client) (layers []Layer, err error) {
	ctx, cancel := context.WithTimeout(i.ctx, stallTimeout)
	defer cancel()
	for range manifestTries {
		if err := i.limit.awaitPause(ctx); err != nil {
			return nil, err
		}
		var x exchange
		layers, err = i.repository.fetchManifest(x.in(ctx), c)
		if err = x.cause(err); !i.limit.throttle(err) {
			break
		}
	}
	return layers, err
}

func (d *downloader) connect(socket string) (c *client.Client, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.containerd == nil {
		if d.containerd, err = client.New(socket, client.WithDefaultNamespace("k8s.io")); err != nil {
			return nil, fmt.Errorf("cannot connect to containerd: %w", err)
		}
	}
	return d.containerd, nil
}

func (d *downloader) limitOf(registry string) *limit {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.limits[registry] == nil {
		d.limits[registry] = newLimit()
	}
	return d.limits[registry]
}

func (i *image) join(all, missing []Layer) {
	i.mu.Lock()
	defer i.mu.Unlock()
	for _, l := range all[:len(all)-len(missing)] {
		i.unpacked += l.Size
	}
	size := rangeSize(missing, i.repository.redirects.Load())
	for _, l := range missing {
		key := layerKey{l.Digest, l.Size}
		if i.layers[key] == nil {
			i.layers[key] = &sharedLayer{layer: newLayer(l.Descriptor, size)}
		}
		i.layers[key].images++
		i.missing = append(i.missing, i.layers[key])
	}
}

// start takes the locks of all the missing layers at once, before kubelet's pull of the image can, and downloads them in order.
func (i *image) start() {
	i.mu.Lock()
	defer i.mu.Unlock()
	// The largest image goes first, because one image cannot use many cores, and would otherwise be left to finish alone.
	var rank int64
	if i.First {
		rank = math.MinInt64 / 2
	}
	for _, l := range i.missing {
		rank -= l.Size
	}
	// Among bound pods' images the smallest goes first, because each pod waits only for its own image.
	if i.ForPod {
		rank = -rank
	}
	for index, l := range i.missing {
		if l.current == nil {
			l.current = i.transfer(l.layer, place{rank: rank, layer: int64(index), forPod: i.ForPod})
		}
		l.current.wanted++
		i.transfers = append(i.transfers, l.current)
	}
}

func (i *image) transfer(l *layer, at place) *sharedTransfer {
	ctx, stop := context.WithCancel(context.WithoutCancel(i.ctx))
	shared := &sharedTransfer{stop: stop, locked: make(chan struct{}), done: make(chan struct{})}
	t := &transfer{layer: l, repository: i.repository, limit: i.limit, spool: &spool{i.ImageDir, i.room}, place: at}
	if i.resolving.Load() > 0 {
		t.gatherDelay = gatherDelay
	}
	locked := sync.OnceFunc(func() { close(shared.locked) })
	go func() {
		defer close(shared.done)
		defer locked()
		shared.err = t.run(ctx, i.containerd.ContentStore(), locked)
	}()
	return shared
}

// stop ends the transfers that no other image wants, and returns once their locks are released. The downloaded data is kept.
func (i *image) stop() {
	i.mu.Lock()
	defer i.mu.Unlock()
	for _, t := range i.transfers {
		if t.wanted--; t.wanted == 0 {
			t.stop()
		}
	}
	for index, t := range i.transfers {
		if t.wanted == 0 {
			<-t.done
			i.missing[index].current = nil
		}
	}
	i.transfers = nil
}

func (i *image) started() []*sharedTransfer {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.transfers
}

// awaitFirst returns when a CRI pull could begin to unpack, and would find every other layer either complete or locked.
// containerd doubles its pause between attempts to take a lock, up to 2 s, so a CRI pull that starts too early oversleeps.
// awaitFirst therefore waits for the first large layer, and for all small layers but the last maxStreams.
func (i *image) awaitFirst() error {
	transfers := i.started()
	firstLarge := slices.IndexFunc(i.missing, func(l *sharedLayer) bool { return len(l.parts) > 1 })
	for index, t := range transfers {
		<-t.locked
		if index == firstLarge || len(i.missing[index].parts) == 1 && index < len(transfers)-maxStreams {
			if <-t.done; t.err != nil {
				return t.err
			}
		}
	}
	return nil
}

// await waits for the transfers, and returns the first failure in the order of the layers. A layer that another pull has
// locked is not a failure, but makes complete false.
func (i *image) await() (complete bool, err error) {
	complete = true
	for index, t := range i.started() {
		if <-t.done; errors.Is(t.err, errLocked) {
			complete = false
		} else if t.err != nil {
			return false, t.err
		}
		// A shared layer may have been downloaded under another image's lease, which may be deleted first.
		if l := i.missing[index]; i.isShared(l) {
			err = errors.Join(err, i.containerd.LeasesService().AddResource(i.ctx, leases.Lease{ID: i.Lease}, leases.Resource{ID: l.Digest.String(), Type: "content"}))
		}
	}
	return complete, err
}

func (d *downloader) isShared(l *sharedLayer) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return l.images > 1
}

func (i *image) downloaded() int64 {
	i.mu.Lock()
	defer i.mu.Unlock()
	bytes := i.unpacked
	for _, l := range i.missing {
		bytes += l.downloaded()
	}
	return bytes
}

// leave stops the image's transfers, and frees the layers that no other image needs.
func (i *image) leave() {
	i.stop()
	i.mu.Lock()
	defer i.mu.Unlock()
	for _, l := range i.missing {
		if l.images--; l.images == 0 {
			delete(i.layers, layerKey{l.Digest, l.Size})
			for _, p := range l.parts {
				l.drop(p)
			}
		}
	}
}

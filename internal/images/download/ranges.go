package download

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/containerd/containerd/v2/core/remotes/docker"
	oci "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sync/semaphore"
	"golang.org/x/sys/unix"

	"github.com/nodeinit/nodeinit/internal/background"
)

const (
	smallestRange = 4 << 20
	// A registry counts the requests to its own host against a quota. A CDN does not.
	largestRange, largestRangeAtCDN = 128 << 20, 16 << 20
	// maxSpooled bounds the bytes that have arrived out of order, so that they can stay in the page cache.
	maxSpooled = 512 << 20
	// rangeReadTimeout is how long a range request may take to deliver readSize bytes.
	rangeReadTimeout = 10 * time.Second
	// rangeFailures is how many ranges of a layer may fail before the rest is left to the layer's main stream.
	rangeFailures = 3
)

// rangeSize returns a range size that keeps an image's requests within about five times containerd's. containerd sends one
// request for each layer, and three more.
func rangeSize(layers []Layer, atCDN bool) int64 {
	size := min(max(Size(layers)/int64(13+3*len(layers))+1, smallestRange), largestRange)
	if atCDN {
		return min(size, largestRangeAtCDN)
	}
	return size
}

// A layer holds the download state of one layer. It outlives a transfer, so that pausing for another image loses no data.
type layer struct {
	background.Guard
	oci.Descriptor
	parts []*part
	// stored is how much has been passed to the content store.
	stored int64
	// source is the host that last answered the layer's main stream, and failures counts the ranges that have failed there.
	source   source
	failures int
	// noRanges is true if the source has answered a range request with something other than that range.
	noRanges bool
}

type source struct {
	host     *docker.RegistryHost
	location string
}

// A part is a span of a layer that one range request can fetch.
type part struct {
	from, until int64
	// file holds the bytes of the part that have arrived, and filled is their number.
	file   *os.File
	filled int64
	// stop cancels the part's range request, and is nil if none is running. reached is true once the layer has been read up
	// to this part, after which no new range request starts for it.
	stop    context.CancelFunc
	reached bool
	// unreserve returns the part's space to the spool.
	unreserve func()
}

func newLayer(blob oci.Descriptor, rangeSize int64) *layer {
	l := &layer{Descriptor: blob}
	for count, i := (blob.Size-1)/rangeSize+1, int64(0); i < count; i++ {
		l.parts = append(l.parts, &part{from: i * (blob.Size / count), until: (i + 1) * (blob.Size / count), unreserve: func() {}})
	}
	l.parts[len(l.parts)-1].until = blob.Size
	return l
}

// downloaded returns the bytes that are stored, plus the bytes that wait in the spool.
func (l *layer) downloaded() (bytes int64) {
	l.Look(func() {
		bytes = l.stored
		for _, p := range l.parts {
			bytes += max(0, p.from+p.filled-max(p.from, l.stored))
		}
	})
	return bytes
}

func (l *layer) refusesRanges() (refuses bool) {
	l.Look(func() { refuses = l.noRanges })
	return refuses
}

// drop frees a part that has been written.
func (l *layer) drop(p *part) {
	l.Change(func() {
		if p.stop != nil {
			p.stop()
		}
		if p.file != nil {
			p.file.Close()
		}
		p.unreserve()
		p.file, p.filled, p.reached = nil, 0, true
	})
}

// A spool is the disk space for ranges that arrive out of order.
type spool struct {
	dir  string
	room *semaphore.Weighted
}

// readSpooled reads what a part's range request has fetched, and waits for more while that request is running. It returns 0
// if the main stream should read on instead.
func (t *transfer) readSpooled(ctx context.Context, p *part, into []byte) (int, error) {
	at, have, file := t.offset.Load()-p.from, int64(0), (*os.File)(nil)
	if err := t.Await(ctx, func() bool {
		// The main stream has overtaken a range request that has delivered nothing new, so that request is cancelled.
		if p.reached = true; t.mainStream != nil && p.stop != nil && p.filled <= at {
			p.stop()
			return true
		}
		have, file = p.filled-at, p.file
		return have > 0 || p.stop == nil
	}); err != nil || have <= 0 {
		return 0, err
	}
	t.closeMain()
	return file.ReadAt(into[:min(have, int64(len(into)))], at)
}

// startRanges requests the layer's ranges in the background until ctx ends. It calls asked once all of them have been
// requested, so that the next layer can start.
func (t *transfer) startRanges(ctx context.Context, asked func()) *sync.WaitGroup {
	t.Change(func() {
		t.source, t.failures, t.noRanges = source{}, 0, false
		for _, p := range t.parts {
			p.reached = p.from <= t.offset.Load()
		}
	})
	helpers := new(sync.WaitGroup)
	if len(t.parts) == 1 {
		return helpers
	}
	helpers.Go(func() {
		// A paused layer returns its spool space, so that the layers that continue can use it.
		defer t.Change(func() {
			for _, p := range t.parts {
				p.unreserve()
			}
		})
		trial := time.AfterFunc(rangeTrial, t.limit.giveEachLayerAStream)
		err := t.awaitFastRanges(ctx, helpers)
		if trial.Stop(); err == nil {
			for _, p := range t.parts {
				t.ask(ctx, p, helpers, func() {})
			}
			asked()
		}
		<-ctx.Done()
	})
	return helpers
}

// awaitFastRanges returns once range requests to the layer's host have proved faster than a single stream. To find out, it
// requests one range far ahead of the main stream. A cache that reads its upstream from the start for each range fails that
// test, and the wait then lasts until the layer is downloaded.
func (t *transfer) awaitFastRanges(ctx context.Context, helpers *sync.WaitGroup) error {
	var host string
	if err := t.Await(ctx, func() bool { return t.source.host != nil }); err != nil {
		return err
	}
	t.Look(func() { host = t.source.host.Host })
	if t.limit.hasFastRanges(host) {
		return nil
	}
	began := t.offset.Load()
	for _, p := range slices.Backward(t.parts) {
		if distance := p.from - began; distance > 0 && distance <= maxSpooled/2 && t.ask(ctx, p, helpers, func() {
			if t.offset.Load()-began < distance/4 {
				t.limit.Change(func() { t.limit.fastRanges[host] = true })
			}
		}) {
			break
		}
	}
	return t.limit.Await(ctx, func() bool { return t.limit.fastRanges[host] })
}

// ask waits for spool space and a stream, and then starts a part's range request, unless the part is no longer needed.
// answered is called when the first bytes arrive.
func (t *transfer) ask(ctx context.Context, p *part, helpers *sync.WaitGroup, answered func()) (asked bool) {
	needed := func() bool {
		return !p.reached && p.stop == nil && p.from+p.filled < p.until && t.failures < rangeFailures
	}
	if t.Look(func() { asked = needed() }); !asked || t.spool.room.Acquire(ctx, p.until-p.from) != nil {
		return false
	}
	unreserve := sync.OnceFunc(func() { t.spool.room.Release(p.until - p.from) })
	release, err := t.limit.takeStream(ctx, t.placeAt(p.from))
	if err != nil {
		unreserve()
		return false
	}
	ctx, stop := context.WithCancel(ctx)
	end := func() { stop(); release() }
	t.Change(func() {
		if asked = needed(); asked {
			p.unreserve()
			p.stop, p.unreserve = stop, unreserve
		}
	})
	if !asked {
		end()
		unreserve()
		return false
	}
	helpers.Go(func() {
		defer end()
		err := t.fill(ctx, p, sync.OnceFunc(answered))
		failed := err != nil && ctx.Err() == nil && !t.limit.throttle(err)
		t.Change(func() {
			switch p.stop = nil; {
			case !failed:
			case errors.Is(err, errNoRanges):
				t.failures, t.noRanges = rangeFailures, true
			// The redirect's signed URL may have expired, so the next range asks the registry again.
			case t.source.location != "":
				t.source.location = ""
			default:
				t.failures++
			}
		})
	})
	return true
}

// fill downloads a part into its spool file. A failure is not retried: the main stream reads whatever is missing.
func (t *transfer) fill(ctx context.Context, p *part, answered func()) (err error) {
	var file *os.File
	var filled int64
	var at source
	t.Look(func() {
		// The file has no name, so nothing is left of it however this process ends.
		if p.file == nil && !p.reached {
			p.file, err = os.OpenFile(t.spool.dir, os.O_RDWR|unix.O_TMPFILE, 0o600)
		}
		file, filled, at = p.file, p.filled, t.source
	})
	if file == nil {
		return err
	}
	s, err := t.repository.part(ctx, t.Descriptor, p.from+filled, p.until, at)
	if err != nil {
		return err
	}
	defer s.Close()
	for buffer := make([]byte, readSize); p.from+filled < p.until; {
		// The first read asks for a single byte, to measure how soon the host answers.
		n, readErr := io.ReadFull(s, buffer[:min(readSize, p.until-p.from-filled, max(1, filled*readSize))])
		if _, err := file.WriteAt(buffer[:n], filled); err != nil {
			return err
		}
		filled += int64(n)
		t.Change(func() {
			if p.file == file {
				p.filled = filled
			}
			if at.location == "" && at.host == t.source.host {
				t.source.location = s.location
			}
		})
		if readErr != nil {
			return readErr
		}
		answered()
	}
	return nil
}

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
	// mostSpooled bounds what has arrived before its turn, so that it can stay in the page cache.
	mostSpooled = 512 << 20
	// rangePatience is how long a range may take for each readSize.
	rangePatience = 10 * time.Second
	// rangeFailures is how many ranges of a layer may fail before the rest is left to the one stream.
	rangeFailures = 3
)

// rangeSize keeps an image's requests within about five times containerd's, which sends one for each layer and three more.
func rangeSize(layers []Layer, atCDN bool) int64 {
	size := min(max(Size(layers)/int64(13+3*len(layers))+1, smallestRange), largestRange)
	if atCDN {
		return min(size, largestRangeAtCDN)
	}
	return size
}

// A layer is what has been downloaded of one. It outlasts a transfer, so that giving way to another image loses nothing.
type layer struct {
	background.Guard
	oci.Descriptor
	parts []*part
	// stored is how much has been passed to the content store.
	stored int64
	// source is where the layer's own stream has last been answered, and failures counts the ranges that have failed there.
	source   source
	failures int
	// noRanges says that the source has answered one with something else.
	noRanges bool
}

type source struct {
	host     *docker.RegistryHost
	location string
}

// A part is a span of a layer that one range can bring.
type part struct {
	from, until int64
	// file holds the filled bytes that have arrived.
	file   *os.File
	filled int64
	// stop ends the range that is under way. reached says that the layer has been read up to here, so that no new one is begun.
	stop    context.CancelFunc
	reached bool
	// unreserve gives its room in the spool back.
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

// downloaded counts the ranges too.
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

// A spool is the room for ranges that arrive before their turn.
type spool struct {
	dir  string
	room *semaphore.Weighted
}

// readSpooled reads what a part's range has brought, and waits for more while that is under way. It returns 0 if the layer's own stream is to go on.
func (t *transfer) readSpooled(ctx context.Context, p *part, into []byte) (int, error) {
	at, have, file := t.offset.Load()-p.from, int64(0), (*os.File)(nil)
	if err := t.Await(ctx, func() bool {
		// The stream has overtaken a range that has yet to be answered.
		if p.reached = true; t.own != nil && p.stop != nil && p.filled <= at {
			p.stop()
			return true
		}
		have, file = p.filled-at, p.file
		return have > 0 || p.stop == nil
	}); err != nil || have <= 0 {
		return 0, err
	}
	t.closeOwn()
	return file.ReadAt(into[:min(have, int64(len(into)))], at)
}

// help asks for the layer's ranges until ctx ends. It calls asked when the next layer may ask for its own.
func (t *transfer) help(ctx context.Context, asked func()) *sync.WaitGroup {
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
		// The room of a layer that has given way is for those that go on.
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

// awaitFastRanges tries one range, far ahead, at a host that has yet to show that it is any faster with them.
// A cache that reads its upstream from the start for each range is not. The wait ends with the layer's download.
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
		if distance := p.from - began; distance > 0 && distance <= mostSpooled/2 && t.ask(ctx, p, helpers, func() {
			if t.offset.Load()-began < distance/4 {
				t.limit.Change(func() { t.limit.fastRanges[host] = true })
			}
		}) {
			break
		}
	}
	return t.limit.Await(ctx, func() bool { return t.limit.fastRanges[host] })
}

// ask starts a part's range when there is room for it, unless that is no longer needed. answered is called at its first bytes.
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
		failed := err != nil && ctx.Err() == nil && !t.limit.heed(err)
		t.Change(func() {
			switch p.stop = nil; {
			case !failed:
			case errors.Is(err, errNoRanges):
				t.failures, t.noRanges = rangeFailures, true
			// A signed URL expires.
			case t.source.location != "":
				t.source.location = ""
			default:
				t.failures++
			}
		})
	})
	return true
}

// fill is not tried again: what a range fails to bring, the layer's own stream reads.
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
		// The first byte alone shows how soon the host answers.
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

package download

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync/atomic"
	"time"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/containerd/v2/core/remotes"
	"github.com/containerd/errdefs"

	"github.com/nodeinit/nodeinit/internal/background"
)

// A layer's main stream reads the layer from its start, as containerd would, and writes it to the content store. Range
// requests only help the main stream. Where a range has delivered bytes, the main stream is closed and those bytes are
// written. Elsewhere the main stream reads on. So a registry whose ranges are slow, wrong or refused still delivers the
// layer as fast as it would to containerd.

const (
	// writeSize is the most that one call to containerd takes, and readSize how often a stream's progress is noted.
	writeSize, readSize = 1 << 20, 128 << 10
	// streamTries is how many times in a row a layer's main stream may fail. containerd's fetcher also retries within each
	// try.
	streamTries = 2
)

// errLocked means that another pull, such as kubelet's, is downloading the layer.
var errLocked = errors.New("another pull has the layer")

// A transfer downloads one layer while it holds the layer's lock in the content store.
type transfer struct {
	*layer
	repository *repository
	limit      *limit
	spool      *spool
	place      place
	// gatherDelay is how long to wait for other images, one of which may rank higher.
	gatherDelay time.Duration

	// mainStream reads the layer in order, and releaseMain frees its slot in the registry's limit.
	mainStream  *stream
	releaseMain func()
	// offset is how far the layer has been read in order.
	offset atomic.Int64
}

// run takes the lock, calls locked, and downloads. containerd verifies the digest at the commit.
func (t *transfer) run(ctx context.Context, store content.Store, locked func()) error {
	// What has arrived when ctx ends is still written.
	writing, abandon := context.WithCancel(context.WithoutCancel(ctx))
	defer abandon()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(time.Second, abandon) })()

	ref := remotes.MakeRefKey(ctx, t.Descriptor)
	writer, err := store.Writer(writing, content.WithRef(ref), content.WithDescriptor(t.Descriptor))
	switch {
	case errdefs.IsAlreadyExists(err):
		t.advance(t.Size)
		return nil
	// containerd also returns Unavailable when it is down, so the text must be checked.
	case errdefs.IsUnavailable(err) && strings.Contains(err.Error(), "locked"):
		return errLocked
	case err != nil:
		return err
	}
	defer writer.Close()
	status, err := writer.Status()
	if err != nil {
		return err
	}
	t.advance(status.Offset)
	locked()

	if err = t.copy(ctx, writer); err == nil {
		err = writer.Commit(writing, t.Size, t.Digest, t.repository.sourceLabel())
	}
	switch {
	case err == nil, errdefs.IsAlreadyExists(err):
		return nil
	case errdefs.IsFailedPrecondition(err):
		err = fmt.Errorf("the registry's %s does not match its digest", t.Digest)
	case !t.refusesRanges():
		return err
	}
	// Delete the partial layer. Every later pull, kubelet's too, would try to resume from these bytes, and fail.
	return errors.Join(err, store.Abort(writing, ref))
}

func (t *transfer) placeAt(offset int64) place {
	at := t.place
	at.offset = offset
	return at
}

func (t *transfer) advance(to int64) {
	t.offset.Store(to)
	t.Change(func() { t.stored = to })
}

func (t *transfer) copy(ctx context.Context, to io.Writer) error {
	release, err := t.limit.takeLayer(ctx, t.place, len(t.parts) > 1, t.gatherDelay)
	if err != nil {
		return err
	}
	defer release()
	ctx, stop := context.WithCancel(ctx)
	helpers := t.startRanges(ctx, release)
	defer func() {
		stop()
		t.closeMain()
		helpers.Wait()
	}()
	buffer := make([]byte, min(writeSize, t.Size))
	for _, p := range t.parts {
		for t.offset.Load() < p.until {
			n, readErr := t.read(ctx, p, buffer[:min(int64(len(buffer)), p.until-t.offset.Load())])
			if n > 0 {
				if _, err := to.Write(buffer[:n]); err != nil {
					return err
				}
			}
			if readErr != nil {
				return readErr
			}
		}
		if t.drop(p); t.mainStream != nil && t.mainStream.ends {
			t.closeMain()
		}
	}
	return nil
}

// read fills the buffer with the next bytes of a part, unless it fails.
func (t *transfer) read(ctx context.Context, p *part, buffer []byte) (filled int, err error) {
	for failures := 0; filled < len(buffer); {
		next := buffer[filled:]
		n, err := t.readSpooled(ctx, p, next)
		if n == 0 && err == nil {
			n, err = t.readMain(ctx, p, next[:min(readSize, len(next))], failures > 0)
		}
		filled += n
		if t.advance(t.offset.Load() + int64(n)); n > 0 {
			failures = 0
		}
		if err == nil {
			continue
		}
		if t.closeMain(); !t.limit.throttle(err) {
			failures++
		}
		if failures == streamTries || !background.Sleep(ctx, 200*time.Millisecond) {
			return filled, err
		}
	}
	return filled, nil
}

func (t *transfer) readMain(ctx context.Context, p *part, into []byte, again bool) (int, error) {
	opening := t.mainStream == nil
	if opening {
		release, err := t.limit.takeStream(ctx, t.placeAt(t.offset.Load()))
		if err != nil {
			return 0, err
		}
		mainStream, err := t.repository.whole(ctx, t.Descriptor, t.offset.Load(), p.until, t.limit.hasFastRanges)
		if err != nil {
			release()
			return 0, err
		}
		mainStream.again = again
		// Read a single byte first, so that the ranges can start as soon as it is known which host has the layer.
		t.mainStream, t.releaseMain, into = mainStream, release, into[:1]
	}
	n, err := t.mainStream.Read(into)
	if opening && err == nil {
		t.Change(func() { t.source = source{t.mainStream.host, t.mainStream.location} })
	}
	return n, err
}

func (t *transfer) closeMain() {
	if t.mainStream != nil {
		t.mainStream.Close()
		t.releaseMain()
		t.mainStream = nil
	}
}

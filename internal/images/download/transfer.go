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

// One stream reads a layer from its start, as containerd's would, and writes it to the content store. Ranges only help it:
// where one has bytes, the stream is closed and those are written, and where none has, the stream reads on.
// So a registry whose ranges are slow, wrong or refused still gives the layer as soon as it would to containerd.

const (
	// writeSize is the most that one call to containerd takes, and readSize how often a stream's progress is noted.
	writeSize, readSize = 1 << 20, 128 << 10
	// streamTries is how often in a row a layer's stream may fail. The fetcher tries several times for each.
	streamTries = 2
)

// errLocked means that another pull, such as kubelet's, is downloading the layer.
var errLocked = errors.New("another pull has the layer")

// A transfer is the work on a layer while it has the layer's lock in the content store.
type transfer struct {
	*layer
	repository *repository
	limit      *limit
	spool      *spool
	place      place
	// gathering is how long to wait for other images, one of which may come first.
	gathering time.Duration

	// own is the stream from the start, and releaseOwn gives its turn back.
	own        *stream
	releaseOwn func()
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
	// A containerd that is away gives the same code.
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
	// Each later pull, kubelet's too, would try to go on from these bytes, and fail.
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
	release, err := t.limit.takeLayer(ctx, t.place, len(t.parts) > 1, t.gathering)
	if err != nil {
		return err
	}
	defer release()
	ctx, stop := context.WithCancel(ctx)
	helpers := t.help(ctx, release)
	defer func() {
		stop()
		t.closeOwn()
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
		if t.drop(p); t.own != nil && t.own.ends {
			t.closeOwn()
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
			n, err = t.readOwn(ctx, p, next[:min(readSize, len(next))], failures > 0)
		}
		filled += n
		if t.advance(t.offset.Load() + int64(n)); n > 0 {
			failures = 0
		}
		if err == nil {
			continue
		}
		if t.closeOwn(); !t.limit.heed(err) {
			failures++
		}
		if failures == streamTries || !background.Sleep(ctx, 200*time.Millisecond) {
			return filled, err
		}
	}
	return filled, nil
}

func (t *transfer) readOwn(ctx context.Context, p *part, into []byte, again bool) (int, error) {
	opening := t.own == nil
	if opening {
		release, err := t.limit.takeStream(ctx, t.placeAt(t.offset.Load()))
		if err != nil {
			return 0, err
		}
		own, err := t.repository.whole(ctx, t.Descriptor, t.offset.Load(), p.until, t.limit.hasFastRanges)
		if err != nil {
			release()
			return 0, err
		}
		own.again = again
		// The ranges start as soon as it is known which host has the layer.
		t.own, t.releaseOwn, into = own, release, into[:1]
	}
	n, err := t.own.Read(into)
	if opening && err == nil {
		t.Change(func() { t.source = source{t.own.host, t.own.location} })
	}
	return n, err
}

func (t *transfer) closeOwn() {
	if t.own != nil {
		t.own.Close()
		t.releaseOwn()
		t.own = nil
	}
}

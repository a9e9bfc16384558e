package download

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/nodeinit/nodeinit/internal/wake"
)

const (
	// mostStreams is how many streams one registry is asked for at a time, until it complains.
	mostStreams = 16
	// longestPause is the Retry-After that is still waited out here. Kubelet may be waiting for a layer's lock.
	longestPause = 3 * time.Second
)

// A place orders the streams that wait: by the image's rank, the layer's index and the offset.
type place [3]int64

// A limit shares out what one registry will take.
type limit struct {
	wake.Guard
	streams, active int
	waiting         []*place
	// pause is the registry's last 429, which holds until notBefore.
	pause     Throttled
	notBefore time.Time
	// fastRanges has the hosts that have answered a range sooner than a single stream would have got there.
	fastRanges map[string]bool
}

func newLimit() *limit { return &limit{streams: mostStreams, fastRanges: map[string]bool{}} }

// take waits for a stream. It has no deadline of its own: each stream under way has one.
func (l *limit) take(ctx context.Context, at place) (release func(), err error) {
	l.Change(func() { l.waiting = append(l.waiting, &at) })
	defer l.Change(func() { l.waiting = slices.DeleteFunc(l.waiting, func(p *place) bool { return p == &at }) })
	if err := l.awaitPause(ctx); err != nil {
		return nil, err
	}
	if err := l.Await(ctx, func() bool {
		if l.active >= l.streams || slices.ContainsFunc(l.waiting, func(p *place) bool { return slices.Compare(p[:], at[:]) < 0 }) {
			return false
		}
		l.active++
		return true
	}); err != nil {
		return nil, err
	}
	return sync.OnceFunc(func() { l.Change(func() { l.active-- }) }), nil
}

// awaitPause waits for as long as the registry has asked, or fails if that is long.
func (l *limit) awaitPause(ctx context.Context) error {
	var left Throttled
	l.Look(func() { left = Throttled{l.pause.Host, time.Until(l.notBefore)} })
	if left.RetryAfter > longestPause {
		return &left
	}
	if left.RetryAfter > 0 && !wake.After(ctx, left.RetryAfter) {
		return context.Cause(ctx)
	}
	return nil
}

// heed halves the streams, once for all the 429s of one burst. It reports whether fewer streams may be all that the registry wants.
func (l *limit) heed(err error) (fewer bool) {
	throttled, ok := errors.AsType[*Throttled](err)
	if !ok {
		return false
	}
	l.Change(func() {
		if fewer = l.streams > 1; time.Now().After(l.notBefore) {
			l.streams = max(1, l.streams/2)
		}
		if until := time.Now().Add(cmp.Or(throttled.RetryAfter, time.Second/2+rand.N(time.Second))); until.After(l.notBefore) {
			l.pause, l.notBefore = *throttled, until
		}
	})
	return fewer && throttled.RetryAfter <= longestPause
}

package download

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/nodeinit/nodeinit/internal/background"
)

const (
	// maxStreams is the number of concurrent requests to one registry, until that registry throttles them.
	maxStreams = 16
	// Large layers request their ranges one layer after another, so that containerd can unpack the first layer while the
	// others arrive. If ranges have not proved fast after rangeTrial, the layers are downloaded side by side instead, with
	// one stream each.
	rangeTrial = time.Second
	// longestPause is the longest Retry-After that this package waits for, because kubelet may be waiting for a layer's
	// lock.
	longestPause = 3 * time.Second
)

// A place is a position in a queue. Places are ordered by the image's rank, then the layer's index, then the offset.
type place struct {
	rank, layer, offset int64
	// forPod lets an image with no active download skip the queue, so that one pod does not wait for another pod's image.
	forPod bool
}

func (p place) before(other place) bool {
	return cmp.Or(cmp.Compare(p.rank, other.rank), cmp.Compare(p.layer, other.layer), cmp.Compare(p.offset, other.offset)) < 0
}

// A limit shares one registry's concurrent requests among the layers.
type limit struct {
	background.Guard
	// streams admits HTTP requests. layers admits layers that are large enough for ranges, and smallLayers admits the rest.
	// Layers are limited too because each active layer holds a buffer.
	streams, layers, smallLayers queue
	// pause is the registry's last 429, which applies until notBefore.
	pause     Throttled
	notBefore time.Time
	// fastRanges has the hosts that have answered a range sooner than a single stream would have got there.
	fastRanges map[string]bool
}

type queue struct {
	size            int
	active, waiting []*place
}

func newLimit() *limit {
	return &limit{streams: queue{size: maxStreams}, layers: queue{size: 1}, smallLayers: queue{size: maxStreams}, fastRanges: map[string]bool{}}
}

func (l *limit) takeStream(ctx context.Context, at place) (release func(), err error) {
	if err := l.awaitPause(ctx); err != nil {
		return nil, err
	}
	return l.take(ctx, &l.streams, at, 0)
}

// takeLayer waits until a layer may start. A large layer first waits for gatherDelay, so that large layers that start at
// about the same time are ordered by their places.
func (l *limit) takeLayer(ctx context.Context, at place, large bool, gatherDelay time.Duration) (release func(), err error) {
	if !large {
		return l.take(ctx, &l.smallLayers, at, 0)
	}
	return l.take(ctx, &l.layers, at, gatherDelay)
}

func (l *limit) giveEachLayerAStream() { l.Change(func() { l.layers.size = maxStreams }) }

// take waits for a slot in a queue. It needs no deadline, because every stream that holds a slot has one.
func (l *limit) take(ctx context.Context, q *queue, at place, notBefore time.Duration) (release func(), err error) {
	l.Change(func() { q.waiting = append(q.waiting, &at) })
	defer l.Change(func() { q.waiting = slices.DeleteFunc(q.waiting, func(p *place) bool { return p == &at }) })
	if notBefore > 0 {
		background.Sleep(ctx, notBefore)
	}
	if err := l.Await(ctx, func() bool {
		ahead := slices.DeleteFunc(slices.Clone(q.waiting), func(p *place) bool { return !p.before(at) })
		sameImage := func(p *place) bool { return p.rank == at.rank }
		skipsQueue := at.forPod && l.streams.size == maxStreams && !slices.ContainsFunc(q.active, sameImage) && !slices.ContainsFunc(ahead, sameImage)
		if !skipsQueue && (len(q.active) >= q.size || len(ahead) > 0) {
			return false
		}
		q.active = append(q.active, &at)
		return true
	}); err != nil {
		return nil, err
	}
	return func() {
		l.Change(func() { q.active = slices.DeleteFunc(q.active, func(p *place) bool { return p == &at }) })
	}, nil
}

func (l *limit) hasFastRanges(host string) (fast bool) {
	l.Look(func() { fast = l.fastRanges[host] })
	return fast
}

// awaitPause waits out the registry's Retry-After. It fails if more than longestPause is left.
func (l *limit) awaitPause(ctx context.Context) error {
	var left Throttled
	l.Look(func() { left = Throttled{l.pause.Host, time.Until(l.notBefore)} })
	if left.RetryAfter > longestPause {
		return &left
	}
	if left.RetryAfter > 0 && !background.Sleep(ctx, left.RetryAfter) {
		return context.Cause(ctx)
	}
	return nil
}

// throttle reacts to a 429 by pausing, and by halving the number of streams once for each burst of 429s. It reports whether
// a retry with fewer streams is worthwhile, and returns false for any other error.
func (l *limit) throttle(err error) (fewer bool) {
	throttled, ok := errors.AsType[*Throttled](err)
	if !ok {
		return false
	}
	l.Change(func() {
		if fewer = l.streams.size > 1; time.Now().After(l.notBefore) {
			l.streams.size = max(1, l.streams.size/2)
		}
		if until := time.Now().Add(cmp.Or(throttled.RetryAfter, time.Second/2+rand.N(time.Second))); until.After(l.notBefore) {
			l.pause, l.notBefore = *throttled, until
		}
	})
	return fewer && throttled.RetryAfter <= longestPause
}

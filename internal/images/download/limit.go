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
	// mostStreams is how many streams one registry is asked for at a time, until it complains.
	mostStreams = 16
	// Large layers ask for their ranges one after another, so that containerd can unpack the first while the others arrive.
	// Once one has gone without fast ranges for rangeTrial, each stream is for a layer.
	rangeTrial = time.Second
	// longestPause is the Retry-After that is still waited out here. Kubelet may be waiting for a layer's lock.
	longestPause = 3 * time.Second
)

// A place orders those that wait: by the image's rank, the layer's index and the offset.
type place struct {
	rank, layer, offset int64
	// forPod gives an image that has nothing under way its turn at once. Kubelet would not make one pod wait for another's image either.
	forPod bool
}

func (p place) before(other place) bool {
	return cmp.Or(cmp.Compare(p.rank, other.rank), cmp.Compare(p.layer, other.layer), cmp.Compare(p.offset, other.offset)) < 0
}

// A limit shares out what one registry will take.
type limit struct {
	background.Guard
	// layers is for those with ranges. Each layer under way has a buffer.
	streams, layers, smallLayers queue
	// pause is the registry's last 429, which holds until notBefore.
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
	return &limit{streams: queue{size: mostStreams}, layers: queue{size: 1}, smallLayers: queue{size: mostStreams}, fastRanges: map[string]bool{}}
}

func (l *limit) takeStream(ctx context.Context, at place) (release func(), err error) {
	if err := l.awaitPause(ctx); err != nil {
		return nil, err
	}
	return l.take(ctx, &l.streams, at, 0)
}

// takeLayer leaves the large layers that come at about the same time a moment to join the queue.
func (l *limit) takeLayer(ctx context.Context, at place, large bool, gathering time.Duration) (release func(), err error) {
	if !large {
		return l.take(ctx, &l.smallLayers, at, 0)
	}
	return l.take(ctx, &l.layers, at, gathering)
}

func (l *limit) giveEachLayerAStream() { l.Change(func() { l.layers.size = mostStreams }) }

// take has no deadline of its own: each stream under way has one.
func (l *limit) take(ctx context.Context, q *queue, at place, notBefore time.Duration) (release func(), err error) {
	l.Change(func() { q.waiting = append(q.waiting, &at) })
	defer l.Change(func() { q.waiting = slices.DeleteFunc(q.waiting, func(p *place) bool { return p == &at }) })
	if notBefore > 0 {
		background.Sleep(ctx, notBefore)
	}
	if err := l.Await(ctx, func() bool {
		ahead := slices.DeleteFunc(slices.Clone(q.waiting), func(p *place) bool { return !p.before(at) })
		sameImage := func(p *place) bool { return p.rank == at.rank }
		owed := at.forPod && l.streams.size == mostStreams && !slices.ContainsFunc(q.active, sameImage) && !slices.ContainsFunc(ahead, sameImage)
		if !owed && (len(q.active) >= q.size || len(ahead) > 0) {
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

// awaitPause waits for as long as the registry has asked, or fails if that is long.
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

// heed halves the streams, once for all the 429s of one burst. It reports whether fewer streams may be all that the registry wants.
func (l *limit) heed(err error) (fewer bool) {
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

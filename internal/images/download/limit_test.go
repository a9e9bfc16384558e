package download

import (
	"errors"
	"net/http"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestStreamsGoToTheMostUrgentFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLimit()
		l.streams.size = 1
		release, _ := l.takeStream(t.Context(), place{})
		order := make(chan place, 3)
		for _, at := range []place{{rank: 2}, {rank: 1, layer: 1}, {rank: 1, offset: 9}} {
			go func() {
				release, _ := l.takeStream(t.Context(), at)
				order <- at
				release()
			}()
		}
		synctest.Wait()
		release()
		if got := []place{<-order, <-order, <-order}; !slices.Equal(got, []place{{rank: 1, offset: 9}, {rank: 1, layer: 1}, {rank: 2}}) {
			t.Errorf("the order is %v", got)
		}
	})
}

func TestEachPodsImageGetsOneStreamAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLimit()
		for _, rank := range []int64{2000, 3} {
			for offset := range int64(maxStreams + 1) {
				go l.takeStream(t.Context(), place{rank: rank, offset: offset, forPod: true}) //nolint:errcheck // The test counts them.
			}
			synctest.Wait()
		}
		if small := slices.DeleteFunc(slices.Clone(l.streams.active), func(p *place) bool { return p.rank != 3 }); len(small) != 1 || len(l.streams.active) != maxStreams+1 {
			t.Errorf("the small image has %d of %d streams", len(small), len(l.streams.active))
		}
	})
}

func TestA429HalvesTheStreamsAndIsWaitedOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, start := newLimit(), time.Now()
		for range 5 {
			l.throttle(&Throttled{"r.example", 2 * time.Second})
		}
		if _, err := l.takeStream(t.Context(), place{}); err != nil || l.streams.size != maxStreams/2 || time.Since(start) != 2*time.Second {
			t.Errorf("got %v after %s, with %d streams", err, time.Since(start), l.streams.size)
		}
		l.throttle(&Throttled{"r.example", time.Minute})
		_, err := l.takeStream(t.Context(), place{})
		if throttled, ok := errors.AsType[*Throttled](err); !ok || throttled.RetryAfter != time.Minute {
			t.Errorf("a long pause gives %v", err)
		}
	})
}

func TestRetryAfter(t *testing.T) {
	now := time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC)
	for header, want := range map[string]time.Duration{
		"": 0, "7": 7 * time.Second, "-1": 0, "soon": 0, "99999999999999": 0,
		now.Add(time.Minute).Format(http.TimeFormat): time.Minute, now.Add(-time.Minute).Format(http.TimeFormat): 0,
	} {
		if got := retryAfter(header, now); got != want {
			t.Errorf("%q: got %s, want %s", header, got, want)
		}
	}
}

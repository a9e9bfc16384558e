package credentials

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// slowCache has a plugin that takes a second, names the repository in its answer, and hangs on r/hang.
func slowCache(s scope, keep time.Duration, runs *atomic.Int32) *cache {
	return newCache(provider{}, func(ctx context.Context, repo string) (answer, error) {
		runs.Add(1)
		if repo == "r/hang" {
			<-ctx.Done()
		}
		select {
		case <-ctx.Done():
			return answer{}, context.Cause(ctx)
		case <-time.After(time.Second):
			return answer{[]entry{{pattern: repo}}, s, keep}, nil
		}
	})
}

func TestSharedRuns(t *testing.T) {
	for _, tt := range []struct {
		scope scope
		keep  time.Duration
		runs  [3]int32 // at first, while the answers are fresh, and when they have expired
	}{
		{perImage, time.Hour, [3]int32{3, 0, 3}},
		{perRegistry, time.Hour, [3]int32{3, 0, 2}},
		{global, time.Hour, [3]int32{3, 0, 1}},
		{global, 0, [3]int32{3, 3, 3}},
	} {
		synctest.Test(t, func(t *testing.T) {
			var runs atomic.Int32
			c := slowCache(tt.scope, tt.keep, &runs)
			for round, pause := range []time.Duration{0, time.Hour - time.Second, 2 * time.Second} {
				time.Sleep(pause)
				var wg sync.WaitGroup
				for repo := range strings.FieldsSeq("r/a r/a r/b q/a") {
					wg.Go(func() {
						got, err := c.get(t.Context(), repo)
						if err != nil || tt.scope.key(got[0].pattern) != tt.scope.key(repo) {
							t.Errorf("%+v: %s got %v, %v", tt, repo, got, err)
						}
					})
				}
				wg.Wait()
				if got := runs.Swap(0); got != tt.runs[round] {
					t.Errorf("%+v: round %d made %d runs", tt, round, got)
				}
			}
		})
	}
}

func TestTimeoutFailsOnlyItsOwnImage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := slowCache(perRegistry, time.Hour, new(atomic.Int32))
		c.expect = perRegistry
		start := time.Now()
		go func() {
			if _, err := c.get(t.Context(), "r/hang"); !errors.Is(err, errTimeout) || time.Since(start) != time.Minute {
				t.Errorf("got %v after %s, want a timeout after a minute", err, time.Since(start))
			}
		}()
		synctest.Wait()
		if got, err := c.get(t.Context(), "r/a"); err != nil || got[0].pattern != "r/a" {
			t.Errorf("got %v, %v, want an answer of its own", got, err)
		}
	})
}

func TestRunOutlivesTheLookupThatStartedIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var runs atomic.Int32
		c := slowCache(perImage, 0, &runs)
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		go func() {
			if _, err := c.get(ctx, "r/a"); !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("the first lookup got %v, want its deadline", err)
			}
		}()
		synctest.Wait()
		if _, err := c.get(t.Context(), "r/a"); err != nil || runs.Load() != 1 {
			t.Errorf("got %v after %d runs, want an answer from one", err, runs.Load())
		}
	})
}

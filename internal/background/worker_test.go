package background

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestAWorkerStepsForNewInputAndAfterItsPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var steps, wakes atomic.Int32
		w := Start(t.Context(), func() { wakes.Add(1) }, func(_ context.Context, in []int, _ int) (int, time.Duration) {
			if steps.Add(1); len(in) == 0 {
				return 0, Idle
			}
			return slices.Max(in), time.Minute
		})
		want := func(after time.Duration, result int, stepsSoFar, wakesSoFar int32) {
			t.Helper()
			time.Sleep(after)
			synctest.Wait()
			if w.Result() != result || steps.Load() != stepsSoFar || wakes.Load() != wakesSoFar {
				t.Fatalf("the result is %d, after %d steps and %d wakes", w.Result(), steps.Load(), wakes.Load())
			}
		}
		w.Set(nil)
		want(time.Hour, 0, 0, 0)
		w.Set([]int{1})
		want(0, 1, 1, 1)
		w.Set([]int{1})
		want(time.Second, 1, 1, 1)
		want(time.Minute, 1, 2, 1)
		w.Set([]int{1, 2})
		want(0, 2, 3, 2)
		w.Set(nil)
		want(time.Hour, 0, 4, 3)
	})
}

func TestAWorkerMissesNoInputThatIsSetDuringAStep(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := Start(t.Context(), func() {}, func(_ context.Context, in int, last []int) ([]int, time.Duration) {
			time.Sleep(time.Second)
			return append(slices.Clip(last), in), Idle
		})
		w.Set(1)
		synctest.Wait()
		w.Set(2)
		w.Set(3)
		time.Sleep(time.Minute)
		if got := w.Result(); !slices.Equal(got, []int{1, 3}) {
			t.Errorf("the steps had the inputs %v", got)
		}
	})
}

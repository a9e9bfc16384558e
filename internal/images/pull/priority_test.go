package pull

import (
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/decision/prepull"
)

const ms = time.Millisecond

// ranked has an image for each priority that is named.
func ranked(refs ...string) Want {
	want := wanting(refs...)
	for i, image := range want.Images {
		want.Images[i].Priority = map[string]prepull.Priority{"pod": prepull.ForPod, "later": prepull.ForLater}[image.Ref]
	}
	return want
}

func TestAPullGivesWayToAMoreUrgentOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := &fakeImages{}
		p, _ := f.run(t, Options{Concurrency: 1})
		p.Follow(ranked("later"))
		pass(500 * ms)
		p.Follow(ranked("cni", "pod", "later"))
		pass(100 * ms)
		if got := p.Statuses()[0].Error; got != "waiting for docker.io/library/cni:latest" {
			t.Errorf("its status says %q", got)
		}
		pass(time.Minute)
		f.wantPulls(t, map[string][]time.Duration{"later": {0, 2500 * ms}, "cni": {500 * ms}, "pod": {1500 * ms}})
		if s := p.Statuses()[0]; s.Attempts != 1 {
			t.Errorf("giving way has cost an attempt: %+v", s)
		}
	})
}

func TestOnlyWhatNothingWaitsForGivesWayToKubelet(t *testing.T) {
	for ref, want := range map[string][]time.Duration{"cni": {0}, "pod": {0}, "later": {0, 5000 * ms}} {
		synctest.Test(t, func(t *testing.T) {
			f := &fakeImages{others: func(at time.Duration) bool { return at > 300*ms && at < 4900*ms }}
			p, _ := f.run(t, Options{})
			p.Follow(ranked(ref))
			pass(time.Minute)
			f.wantPulls(t, map[string][]time.Duration{ref: want})
		})
	}
}

func TestAnUrgentImageThatPausesHoldsNothingBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := &fakeImages{fail: func(image string, _ time.Duration) error {
			if image == "cni" {
				return errors.New("429 Too Many Requests")
			}
			return nil
		}}
		p, _ := f.run(t, Options{Concurrency: 2})
		p.Follow(ranked("cni", "later"))
		pass(10 * time.Second)
		f.wantPulls(t, map[string][]time.Duration{"cni": {0}, "later": {time.Second}})
	})
}

func TestLeasesAreSweptAtTheStartAndAfterADrop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := &fakeImages{}
		p, _ := f.run(t, Options{})
		pass(time.Minute)
		p.Follow(wanting("dropped"))
		pass(500 * ms)
		p.Follow(wanting())
		pass(time.Hour)
		if want := []time.Duration{leftoversLife, time.Minute + 500*ms + leftoversLife}; !slices.Equal(f.swept, want) {
			t.Errorf("swept at %v, want %v", f.swept, want)
		}
	})
}

func TestAGuessThatWasGivenUpIsPulledWhenItsPodComes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := &fakeImages{fail: func(_ string, at time.Duration) error {
			if at < time.Minute {
				return errNoRoom
			}
			return nil
		}}
		p, _ := f.run(t, Options{})
		for _, priority := range []prepull.Priority{prepull.ForLater, prepull.ForPod} {
			want := wanting("app")
			want.Images[0].Reason, want.Images[0].Priority = api.ForPendingPod, priority
			p.Follow(want)
			pass(time.Minute)
		}
		f.wantPulls(t, map[string][]time.Duration{"app": {0, time.Minute}})
	})
}

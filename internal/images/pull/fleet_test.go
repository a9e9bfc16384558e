package pull

import (
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/time/rate"

	"github.com/nodeinit/nodeinit/internal/api"
)

// Two hundred nodes want 8 images each at the same instant, from a registry that serves 10 pulls a second.
func TestAFleetBacksOffAndFinishes(t *testing.T) {
	const nodes, images = 200, 8
	synctest.Test(t, func(t *testing.T) {
		registry := rate.NewLimiter(10, 40)
		var attempts atomic.Int64
		serve := func(string, time.Duration) error {
			if attempts.Add(1); registry.Allow() {
				return nil
			}
			return errors.New("429 Too Many Requests")
		}
		fleet := make([]*Puller, nodes)
		// Without pins, a Puller does not poll containerd for restarts, which would take most of this test's time.
		want := wanting("a", "b", "c", "d", "e", "f", "g", "h")
		want.Pins.Keep = false
		for i := range fleet {
			fleet[i], _ = (&fakeImages{fail: serve}).run(t, Options{Concurrency: 10})
			fleet[i].Follow(want)
		}
		pass(15 * time.Second)
		if n := attempts.Load(); n != nodes*images {
			t.Errorf("%d attempts in the first 15 s", n)
		}
		pass(30 * time.Minute)
		for _, p := range fleet {
			for _, s := range p.Statuses() {
				if s.State != api.Pulled {
					t.Fatalf("got %+v", s)
				}
			}
		}
		if n := attempts.Load(); n > 4*nodes*images {
			t.Errorf("%d attempts for %d images", n, nodes*images)
		}
	})
}

package agent

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/nodeinit/nodeinit/internal/decision/observed"
)

func TestConflictsHaveAPaceOfTheirOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pace, boot := newThrottle(), time.Now()
		now := func() observed.Instant { return observed.Instant(time.Since(boot)) }
		triesInAMinute := func(note func()) (tries int) {
			for end := now().Add(time.Minute); now() < end; tries++ {
				note()
				time.Sleep(pace.notBefore.Sub(now()))
			}
			return tries
		}
		if got := triesInAMinute(func() { pace.afterConflict(now()) }); got != 20+120 {
			t.Errorf("got %d conflicts, want 140", got)
		}
		if got := triesInAMinute(func() { pace.after(nil, now()) }); got != 20+12 {
			t.Errorf("got %d writes after them, want 32", got)
		}
	})
}

package pull

import (
	"context"
	"errors"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/decision/pods"
	"github.com/nodeinit/nodeinit/internal/decision/prepull"
)

// fakeImages takes a second for each pull. An image called "present" is there already.
type fakeImages struct {
	start  time.Time
	down   func(at time.Duration) error               // how a look-up fails
	fail   func(image string, at time.Duration) error // how a pull ends
	others func(at time.Duration) bool                // whether kubelet is pulling
	// anonymous is how a pull with no credentials ends, unless it is nil.
	anonymous error
	lookUps   atomic.Int64

	mu     sync.Mutex
	pulls  map[string][]time.Duration // when each began, by short name
	pinned map[string]bool
	swept  []time.Duration
	// layersOnly has an entry for each attempt.
	layersOnly []bool
}

func short(image string) string { return strings.TrimSuffix(path.Base(image), ":latest") }

func (f *fakeImages) has(_ context.Context, image string) (bool, error) {
	f.lookUps.Add(1)
	if f.down != nil {
		if err := f.down(time.Since(f.start)); err != nil {
			return false, err
		}
	}
	return short(image) == "present", nil
}

func (*fakeImages) instance() time.Time { return time.Time{} }

func (*fakeImages) discard(context.Context, string) {}

func (f *fakeImages) discardOthers(context.Context, []string) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.swept = append(f.swept, time.Since(f.start))
	return nil
}

func (f *fakeImages) othersPull(context.Context) bool {
	return f.others != nil && f.others(time.Since(f.start))
}

func (*fakeImages) sandboxImage(context.Context) (string, error) { return "pause", nil }

func (f *fakeImages) importArchive(ctx context.Context, t task) ([]string, bool, error) {
	return []string{"docker.io/library/archived:latest"}, false, f.take(ctx, t.name)
}

func (f *fakeImages) pin(_ context.Context, image string) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.pinned[image] = true
	return nil
}

func (f *fakeImages) unpin(_ context.Context, release func(string) bool) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	maps.DeleteFunc(f.pinned, func(image string, _ bool) bool { return release(image) })
	return nil
}

func (f *fakeImages) pull(ctx context.Context, t task) error {
	f.mu.Lock()
	f.layersOnly = append(f.layersOnly, t.layersOnly)
	f.mu.Unlock()
	if f.anonymous != nil && len(t.auths) == 0 {
		return f.anonymous
	}
	return t.inTurn(ctx, func(turn context.Context) error { return f.take(turn, t.name) })
}

func (f *fakeImages) take(ctx context.Context, image string) error {
	f.mu.Lock()
	f.pulls[short(image)] = append(f.pulls[short(image)], time.Since(f.start))
	f.mu.Unlock()
	select {
	case <-ctx.Done():
		return status.FromContextError(ctx.Err()).Err()
	case <-time.After(time.Second):
	}
	if f.fail == nil {
		return nil
	}
	return f.fail(short(image), time.Since(f.start))
}

// run adds refs and runs the puller until the test ends or stop is called.
func (f *fakeImages) run(t *testing.T, o Options, refs ...string) (p *Puller, stop func()) {
	f.start, f.pulls = time.Now(), map[string][]time.Duration{}
	f.pinned = map[string]bool{}
	p = newPuller(f, o)
	p.Follow(wanting(refs...))
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { p.Run(ctx) })
	return p, func() { cancel(); running.Wait() }
}

func wanting(refs ...string) Want {
	want := Want{List: prepull.List{Start: true, Pins: prepull.Pins{Keep: true}}}
	for _, ref := range refs {
		want.Images = append(want.Images, prepull.Image{Pull: prepull.Pull{Ref: ref}})
	}
	return want
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func TestPullsInOrderOnceEachWithinTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := &fakeImages{}
		p, _ := f.run(t, Options{Concurrency: 2}, "a", "present", "Bad", "b", "docker.io/library/a:latest", "Bad", "c")
		pass(time.Minute)
		p.Follow(wanting("b", "d"))
		pass(time.Minute)

		at := func(s int) time.Time { return f.start.Add(time.Duration(s) * time.Second) }
		_, invalid := pods.NormalizeImage("Bad")
		want := []api.Pull{
			{Image: "docker.io/library/a:latest", State: api.Pulled, Attempts: 1, Started: at(0), Finished: at(1)},
			{Image: "docker.io/library/present:latest", State: api.PullPresent, Finished: at(0)},
			{Image: "Bad", State: api.PullFailed, Finished: at(0), Error: invalid.Error()},
			{Image: "docker.io/library/b:latest", State: api.Pulled, Attempts: 1, Started: at(0), Finished: at(1)},
			{Image: "docker.io/library/c:latest", State: api.Pulled, Attempts: 1, Started: at(1), Finished: at(2)},
			{Image: "docker.io/library/d:latest", State: api.Pulled, Attempts: 1, Started: at(60), Finished: at(61)},
		}
		if diff := cmp.Diff(want, p.Statuses()); diff != "" {
			t.Error(diff)
		}
		if n := f.lookUps.Load(); n != 5 {
			t.Errorf("%d look-ups for 5 images; an idle puller must leave containerd alone", n)
		}
	})
}

func TestWaitsForContainerdWithoutSpendingAttempts(t *testing.T) {
	const upAt = 30*time.Second + time.Millisecond
	for _, down := range []error{
		status.Error(codes.Unavailable, "no such file"),
		status.Error(codes.Unknown, "server is not initialized yet"),
		status.Error(codes.Unimplemented, "unknown service runtime.v1.ImageService"),
		status.Error(codes.DeadlineExceeded, "no answer"),
	} {
		synctest.Test(t, func(t *testing.T) {
			f := &fakeImages{down: func(at time.Duration) error {
				if at < upAt {
					return down
				}
				return nil
			}}
			var changes atomic.Int64
			p, _ := f.run(t, Options{Changed: func() { changes.Add(1) }}, "a")
			pass(20 * time.Second)
			if s := p.Statuses()[0]; s.State != api.PullQueued || !strings.HasPrefix(s.Error, "waiting for containerd") || changes.Load() != 3 {
				t.Errorf("%v: got %+v after %d changes", down, s, changes.Load())
			}
			pass(time.Minute)
			if s := p.Statuses()[0]; s.State != api.Pulled || s.Attempts != 1 || s.Error != "" || f.pulls["a"][0] > upAt+50*time.Millisecond {
				t.Errorf("%v: got %+v, pulled at %v", down, s, f.pulls["a"])
			}
		})
	}
}

func TestPollsCalmlyInALongOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := &fakeImages{down: func(time.Duration) error { return status.Error(codes.Unavailable, "down") }}
		f.run(t, Options{Concurrency: 3}, "a", "b", "c")
		pass(5 * time.Minute)
		before := f.lookUps.Load()
		pass(time.Minute)
		if n := f.lookUps.Load() - before; n != 30 {
			t.Errorf("%d look-ups in a minute, want 30", n)
		}
	})
}

func TestARestartOfContainerdCostsNoAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		restarting := func(at time.Duration) error {
			if at >= time.Second && at < time.Hour {
				return status.Error(codes.Unavailable, "error reading from server: EOF")
			}
			return nil
		}
		f := &fakeImages{down: restarting, fail: func(_ string, at time.Duration) error { return restarting(at) }}
		p, _ := f.run(t, Options{}, "a")
		pass(2 * time.Hour)
		if s := p.Statuses()[0]; s.State != api.Pulled || s.Attempts != 1 || len(f.pulls["a"]) != 2 {
			t.Errorf("got %+v, pulled at %v", s, f.pulls["a"])
		}
	})
}

func TestBudgetsByKindOfError(t *testing.T) {
	for _, tc := range []struct {
		code  codes.Code
		text  string
		pulls int
		first time.Duration
	}{
		{codes.NotFound, "r.example/a:1: not found", 3, 7500 * time.Millisecond},
		{codes.Unknown, "pull access denied, repository does not exist", 2, 15 * time.Second},
		{codes.Unknown, "failed to authorize: unexpected status: 403 Forbidden", 2, 15 * time.Second},
		{codes.Unknown, "failed to authorize: unexpected status: 429 Too Many Requests", 6, time.Minute},
		{codes.Unknown, "failed to authorize: unexpected status: 503 Service Unavailable", 10, 1500 * time.Millisecond},
		{codes.Unknown, "blobs/sha256:429401403: connection reset", 10, 1500 * time.Millisecond},
		{codes.Canceled, "no progress", 10, 1500 * time.Millisecond},
		{codes.Unavailable, "error reading from server: EOF", 10, 150 * time.Millisecond},
		{codes.Unknown, "write data: no space left on device", 1, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			f := &fakeImages{fail: func(string, time.Duration) error { return status.Error(tc.code, tc.text) }}
			p, _ := f.run(t, Options{}, "a")
			pass(time.Hour)
			starts := f.pulls["a"]
			if s := p.Statuses()[0]; s.State != api.PullFailed || s.Error != tc.text || s.Finished.IsZero() || len(starts) != tc.pulls {
				t.Fatalf("%s: got %+v after %d pulls, want %d", tc.text, s, len(starts), tc.pulls)
			}
			for i := range min(len(starts)-1, 3) {
				if pause, limit := starts[i+1]-starts[i]-time.Second, tc.first<<i; pause < limit/4 || pause > limit {
					t.Errorf("%s: pause %d is %v, want between %v and %v", tc.text, i+1, pause, limit/4, limit)
				}
			}
		})
	}
}

func TestPausesAreJittered(t *testing.T) {
	seen := map[time.Duration]bool{}
	for range 100 {
		pause, _ := throttled.pause(1, false)
		seen[pause] = true
	}
	if len(seen) < 50 {
		t.Errorf("100 nodes would retry at only %d moments", len(seen))
	}
}

func TestAnImageThatBacksOffHoldsNoSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := &fakeImages{fail: func(image string, at time.Duration) error {
			if image == "a" && at == time.Second {
				return errors.New("429 Too Many Requests")
			}
			return nil
		}}
		p, _ := f.run(t, Options{Concurrency: 1}, "a", "b")
		pass(2 * time.Second)
		if s := p.Statuses(); s[0].State != api.PullQueued || s[0].Error == "" || s[1].State != api.Pulled {
			t.Errorf("got %+v", s)
		}
		pass(time.Minute)
		if s := p.Statuses()[0]; s.State != api.Pulled || s.Attempts != 2 || s.Error != "" || !s.Started.Equal(f.start) {
			t.Errorf("got %+v", s)
		}
	})
}

func TestStoppingIsNoFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := &fakeImages{}
		p, stop := f.run(t, Options{}, "a", "b")
		pass(time.Millisecond)
		stop()
		if s := p.Statuses(); s[0].State != api.PullQueued || s[0].Error != "" || s[1].Attempts != 0 || time.Since(f.start) != time.Millisecond {
			t.Errorf("got %+v after %v", s, time.Since(f.start))
		}
	})
}

func TestChangedMayReadTheStatuses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var p *Puller
		var last atomic.Value
		p = newPuller(&fakeImages{pulls: map[string][]time.Duration{}, pinned: map[string]bool{}}, Options{Changed: func() { last.Store(p.Statuses()[0].State) }})
		p.Follow(wanting("a"))
		go p.Run(t.Context())
		if pass(time.Minute); last.Load() != api.Pulled {
			t.Errorf("the last change showed %v", last.Load())
		}
	})
}

func TestErrorsAreFitToPrint(t *testing.T) {
	got := printable("Get \"https://blobs.example/a?X-Amz-Signature=secret\": \x1b[2J\nEOF")
	if want := `Get "https://blobs.example/a":  EOF`; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if got := printable(strings.Repeat("é", 5000) + "cause"); len(got) > 700 || !strings.HasSuffix(got, "cause") {
		t.Errorf("got %q", got)
	}
}

func (f *fakeImages) wantPulls(t *testing.T, want map[string][]time.Duration) {
	t.Helper()
	f.mu.Lock()
	defer f.mu.Unlock()
	if diff := cmp.Diff(want, f.pulls); diff != "" {
		t.Error(diff)
	}
}

func TestANewListReordersTheQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := &fakeImages{}
		p, _ := f.run(t, Options{}, "begun", "outdated", "late")
		pass(time.Second / 2)
		p.Follow(wanting("urgent", "late"))
		pass(time.Minute)
		f.wantPulls(t, map[string][]time.Duration{"begun": {0}, "urgent": {time.Second / 2}, "late": {3 * time.Second / 2}})
	})
}

func TestArchivesComeFirstAndPinsFollowThePods(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "a.tar"), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	synctest.Test(t, func(t *testing.T) {
		f := &fakeImages{}
		p, _ := f.run(t, Options{Archives: []string{dir + "/*.tar", dir + "/*.zst"}, Sandbox: true}, "a", "present")
		pass(time.Minute)
		f.wantPulls(t, map[string][]time.Duration{"a.tar": {0}, "pause": {time.Second}, "a": {time.Second}})
		if s := p.Statuses()[3]; !p.Done() || s.State != api.PullFailed || !strings.Contains(s.Error, "no file matches") {
			t.Errorf("got %+v", s)
		}
		for _, step := range []struct {
			pins prepull.Pins
			want string
		}{{prepull.Pins{Keep: true}, "a archived present"}, {prepull.Pins{Keep: true, Used: []string{"a"}}, "archived present"}, {prepull.Pins{}, ""}} {
			p.Follow(Want{List: prepull.List{Pins: step.pins}})
			synctest.Wait()
			var got []string
			for _, image := range slices.Sorted(maps.Keys(f.pinned)) {
				got = append(got, short(image))
			}
			if strings.Join(got, " ") != step.want {
				t.Errorf("with %+v, the pins are %v", step.pins, got)
			}
		}
	})
}

func TestNewCredentialsReviveADeniedImage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := &fakeImages{fail: func(_ string, at time.Duration) error {
			if at < time.Hour {
				return errors.New("pull access denied")
			}
			return nil
		}}
		p, _ := f.run(t, Options{}, "private")
		pass(time.Hour)
		want := wanting("private")
		want.Credentials.RootDir = "/kubelet"
		p.Follow(want)
		if pass(time.Second); p.Statuses()[0].State != api.Pulled {
			t.Errorf("got %+v", p.Statuses())
		}
	})
}

func TestPullsShareTheFreeSpace(t *testing.T) {
	var budget diskBudget
	for _, step := range []struct {
		name  string
		bytes int64
		fits  bool
	}{{"a", 20, true}, {"b", 20, false}, {"c", 14, true}, {"a", 1, true}, {"b", 19, true}} {
		if err := budget.reserve(step.name, step.bytes, 50, 100, 85); (err == nil) != step.fits {
			t.Errorf("%+v: got %v", step, err)
		}
	}
}

func TestDiskLimitIsTheFirstThreshold(t *testing.T) {
	for limit, want := range map[Threshold]int{{85, 0}: 85, {85, 100}: 85, {85, 255}: 74, {100, 0}: 100, {85, 2000}: 0} {
		if got := limit.percentOf(1000); got != want {
			t.Errorf("%+v of 1000 bytes: got %d%%, want %d%%", limit, got, want)
		}
	}
}

func TestInodesCountToo(t *testing.T) {
	for _, c := range []struct {
		used, capacity int64
		fits           bool
	}{{930, 1000, true}, {945, 1000, false}, {0, 0, true}} {
		if err := checkInodes(c.used, c.capacity, Threshold{Percent: 95}); (err == nil) != c.fits {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}

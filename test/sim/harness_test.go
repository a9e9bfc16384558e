// Package sim runs the real agent against a simulated cluster, on synctest's clock and with no root.
// docs/lab.md says what belongs here, and how to write a scenario.
package sim

import (
	"context"
	"fmt"
	"runtime/debug"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nodeinit/nodeinit/internal/kube/manifests"
	"github.com/nodeinit/nodeinit/test/sim/apiserver"
)

const (
	// patience bounds every wait. It is less than the optional deadline, so that no wait passes by nodeinit giving up.
	patience  = 160 * time.Second
	pollEvery = 100 * time.Millisecond
	namespace = "apps"
)

func TestMain(m *testing.M) {
	// The heap is small and nearly all garbage, and the race detector makes each collection slow.
	debug.SetGCPercent(800)
	m.Run()
}

// scenario is one test's cluster.
type scenario struct {
	t     *testing.T
	ctx   context.Context
	api   *apiserver.Server
	began time.Time
	nodes []*node

	// mu guards all that the test shares with the simulated control plane and machines. Nothing sleeps while it is held.
	mu                                    sync.Mutex
	services                              []*service
	crowds                                []*crowd
	podCount                              int
	daemonSetsStalled, schedulerIsStalled bool
	// poked wakes the control plane for a change that is not in the API server.
	poked chan struct{}
}

// simulate runs a story in a cluster that has nodeinit's manifests, and then judges each node by the promises.
func simulate(t *testing.T, story func(*scenario)) {
	t.Helper()
	t.Parallel()
	objects, err := defaultManifests()
	if err != nil {
		t.Fatal(err)
	}
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		s := &scenario{t: t, ctx: ctx, api: apiserver.New(), began: time.Now(), poked: make(chan struct{}, 1)}
		defer func() {
			for _, n := range s.nodes {
				n.powerOff()
				n.judge()
			}
			cancel()
			// The clock stops when the story ends, so whatever is asleep must wake and end before that.
			time.Sleep(time.Minute)
		}()
		for _, object := range objects {
			s.must(s.api.Create(object))
		}
		go s.reconcileOnChange(ctx, s.poked, s.runControlPlane)
		story(s)
	})
}

// simulateEach runs a story once for each case.
func simulateEach[Case any](t *testing.T, cases map[string]Case, story func(*scenario, Case)) {
	t.Helper()
	t.Parallel()
	for name, c := range cases {
		t.Run(name, func(t *testing.T) { simulate(t, func(s *scenario) { story(s, c) }) })
	}
}

// The pools are small so that the cluster has few objects. One node may drain at a time.
var defaultManifests = sync.OnceValues(func() ([]apiserver.Object, error) {
	objects, err := manifests.Objects(manifests.Options{MaxTainted: 2, MaxDraining: 1})
	if err != nil {
		return nil, err
	}
	return apiserver.Typed(objects)
})

// locked makes a change that the control plane or a machine must notice.
func (s *scenario) locked(change func()) {
	s.mu.Lock()
	change()
	s.mu.Unlock()
	poke(s.poked)
	for _, n := range s.nodes {
		poke(n.poked)
	}
}

func poke(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// pass lets time pass, and returns when everything else is waiting.
func (s *scenario) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// eventually waits until check returns nil. Its error should say how things stand.
func (s *scenario) eventually(what string, check func() error) {
	s.t.Helper()
	synctest.Wait()
	for began := time.Now(); ; s.pass(max(pollEvery, time.Since(began)/20)) {
		err := check()
		if err == nil {
			return
		}
		if time.Since(began) > patience {
			s.t.Fatalf("waited %s for %s: %v", patience, what, err)
		}
	}
}

func (s *scenario) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *scenario) require(ok bool, format string, args ...any) {
	s.t.Helper()
	s.must(unless(ok, format, args...))
}

// unless turns a condition into what eventually wants.
func unless(ok bool, format string, args ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf(format, args...)
}

// contains returns an error unless text has every part.
func contains(text string, parts ...string) error {
	for _, part := range parts {
		if !strings.Contains(text, part) {
			return fmt.Errorf("no %q in: %s", part, text)
		}
	}
	return nil
}

package agent

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/decision/report"
	"github.com/nodeinit/nodeinit/internal/decision/startup"
	"github.com/nodeinit/nodeinit/internal/host"
	"github.com/nodeinit/nodeinit/internal/host/kubelet"
	"github.com/nodeinit/nodeinit/internal/images/pull"
	"github.com/nodeinit/nodeinit/internal/state"
)

// stuckKubelet stays as it is, whatever systemd is asked. Its first job fails.
type stuckKubelet struct {
	seen  host.KubeletState
	store state.Store

	mu sync.Mutex
	// jobs has what was on disk at each, and status is the last report.
	jobs   []state.Saved
	status api.Status
}

func (k *stuckKubelet) Watch(context.Context, func())             {}
func (k *stuckKubelet) Seen() host.KubeletState                   { return k.seen }
func (k *stuckKubelet) StartContainerd(ctx context.Context) error { return k.Start(ctx) }
func (k *stuckKubelet) Restart(ctx context.Context) error         { return k.Start(ctx) }

func (k *stuckKubelet) Start(context.Context) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	saved, _ := k.store.Load()
	if k.jobs = append(k.jobs, saved); len(k.jobs) == 1 {
		return errors.New("systemd is reloading")
	}
	return nil
}

// run starts an agent with no cluster and no runtime. after lets time pass, and returns the jobs so far.
func run(t *testing.T, k *stuckKubelet, cfg config.Config) (after func(time.Duration) []state.Saved) {
	boot := time.Now().Add(-time.Second)
	a := New(Options{
		Config: state.Loaded{Config: cfg}, Store: k.store, Log: slog.New(slog.DiscardHandler), Kubelet: k, Alive: func() {},
		Now:     func() observed.Instant { return observed.Instant(time.Since(boot)) },
		Runtime: func(context.Context, kubelet.Process, pull.Options) (Runtime, error) { return nil, errors.New("none") },
		Report:  func(status api.Status) { k.mu.Lock(); k.status = status; k.mu.Unlock() },
	})
	var running sync.WaitGroup
	running.Go(func() { _ = a.Run(t.Context()) }) // It ends only with the test.
	t.Cleanup(running.Wait)
	return func(d time.Duration) []state.Saved {
		time.Sleep(d)
		synctest.Wait()
		k.mu.Lock()
		defer k.mu.Unlock()
		return slices.Clone(k.jobs)
	}
}

func newKubelet(t *testing.T) *stuckKubelet {
	k := &stuckKubelet{store: state.Store{RunDir: filepath.Join(t.TempDir(), "run"), LibDir: t.TempDir()}}
	k.seen.Loaded, k.seen.Startable, k.seen.Down = true, true, api.Problem{Reason: "is not running"}
	return k
}

func TestKubeletIsStartedOnceEvenIfNothingCanBeSaved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k := newKubelet(t)
		if err := os.WriteFile(k.store.RunDir, nil, 0o600); err != nil {
			t.Fatal(err)
		}
		after := run(t, k, config.Default())
		if failed, again, later := len(after(0)), len(after(time.Second)), len(after(time.Hour)); failed != 1 || again != 2 || later != 2 {
			t.Errorf("there were %d, %d and %d starts", failed, again, later)
		}
		if warnings := strings.Join(k.status.Warnings, "\n"); !strings.Contains(warnings, "cannot write") {
			t.Errorf("the warnings are %q", warnings)
		}
	})
}

func TestARestartIsSavedFirstAndNotRepeatedInALoop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k, cfg := newKubelet(t), config.Default()
		k.seen.Running, k.seen.ReducedMaxPods, cfg.Mode = true, 16, config.Observe
		after := run(t, k, cfg)
		if jobs := after(restartAgain); len(jobs) != 2 || jobs[0].Startup.Restored == "" {
			t.Fatalf("the hook would have read %+v", jobs)
		}
		if jobs := after(time.Second); len(jobs) != 3 {
			t.Errorf("there were %d restarts", len(jobs))
		}
	})
}

func TestWhatIsWrittenToTheNode(t *testing.T) {
	ready := corev1.NodeCondition{Type: api.ReadyCondition, Status: corev1.ConditionTrue, Reason: "Released", Message: "Done."}
	for name, c := range map[string]struct {
		change        func(*Turn)
		labels        []string
		empty, urgent bool
	}{
		"nothing new":   {func(*Turn) {}, nil, true, false},
		"only words":    {func(t *Turn) { t.Report.Conditions[0].Message = "Other." }, nil, false, false},
		"a status":      {func(t *Turn) { t.Report.Conditions[0].Status = corev1.ConditionFalse }, nil, false, true},
		"a phase":       {func(t *Turn) { t.Next.Phase = api.Degraded }, []string{api.PhaseLabel}, false, true},
		"only observes": {func(t *Turn) { t.Startup.Observing = true }, []string{api.ObservingLabel}, false, true},
		"observes, but needs its token": {func(t *Turn) {
			t.Startup.Observing, t.Seen.Node.Spec.Taints = true, []corev1.Taint{{Key: api.StatusTaintKey}}
		}, nil, true, false},
		"an old check's condition": {func(t *Turn) {
			t.Seen.Node.Status.Conditions = append(t.Seen.Node.Status.Conditions, corev1.NodeCondition{Type: "Old", Reason: "NodeinitCheckPassed"})
		}, nil, false, true},
	} {
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{api.PhaseLabel: "Released"}}}
		node.Status.Conditions = []corev1.NodeCondition{ready, {Type: "Others", Reason: "KubeletReady"}}
		turn := Turn{&observed.State{Node: node}, &decision.Decision{Next: decision.State{Phase: api.Released}}, &report.Report{}}
		turn.Taints.OwnKeys = startup.Saved{}.OwnKeys(config.Default())
		turn.Report.Conditions = []report.Condition{{Type: ready.Type, Status: ready.Status, Reason: ready.Reason, Message: ready.Message}}
		c.change(&turn)
		if change, urgent := changeOf(turn, nil); change.Empty() != c.empty || urgent != c.urgent || !slices.Equal(slices.Collect(maps.Keys(change.Labels)), c.labels) {
			t.Errorf("%s: got %+v, urgent=%t", name, change, urgent)
		}
	}
}

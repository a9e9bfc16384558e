// Package agent is nodeinit's one loop: observe, decide, save, apply what differs.
//
// Watches, checks, pulls and drains run beside the loop and wake it. It is the only writer, and
// keeps nothing in memory that it could not do without after a crash.
package agent

import (
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/background"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/decision/report"
	"github.com/nodeinit/nodeinit/internal/decision/scheduling"
	"github.com/nodeinit/nodeinit/internal/decision/startup"
	"github.com/nodeinit/nodeinit/internal/host"
	"github.com/nodeinit/nodeinit/internal/host/check"
	"github.com/nodeinit/nodeinit/internal/host/kubelet"
	"github.com/nodeinit/nodeinit/internal/host/probe"
	"github.com/nodeinit/nodeinit/internal/images/pull"
	"github.com/nodeinit/nodeinit/internal/kube"
	"github.com/nodeinit/nodeinit/internal/state"
)

// Options is all that an agent touches, so that many can run in one process.
type Options struct {
	Config  state.Loaded
	Version string
	Store   state.Store
	Log     *slog.Logger
	// Now reads the boot clock.
	Now func() observed.Instant

	Kubelet Kubelet
	// Credentials reads a kubeconfig, as a kubelet with this environment would.
	Credentials func(kubeconfig string, env []string) kube.Credentials
	// Runtime connects to such a kubelet's container runtime, until ctx ends.
	Runtime func(ctx context.Context, p kubelet.Process, o pull.Options) (Runtime, error)
	// Checker makes a check, which sees the cluster through the agent.
	Checker func(config.Check, check.Cluster) check.Checker

	// Metrics, if it is set, is given the metrics settings whenever a config comes into force.
	Metrics func(config.Metrics)
	// Report is called after each decision.
	Report func(api.Status)
	// Alive is called at each turn, and every AliveEvery between turns if that is set.
	Alive      func()
	AliveEvery time.Duration
}

// Kubelet is kubelet's service.
type Kubelet interface {
	// Watch keeps Seen up to date until ctx ends. It returns after the first look.
	Watch(ctx context.Context, changed func())
	Seen() host.KubeletState
	Start(ctx context.Context) error
	Restart(ctx context.Context) error
	StartContainerd(ctx context.Context) error
}

// Agent looks after one node. Call one of Run, RunOnce, Leave and Preview, once.
type Agent struct {
	Options
	configHash string
	wiring     wiring
	// clusterConfig may have replaced a part of Config.
	clusterConfig clusterConfig
	nextConfig    atomic.Pointer[state.Loaded]
	reloaded      atomic.Bool
	loaded, saved state.Saved
	wakes         chan struct{}
	// wakeAt is the earliest moment that something in this turn asked for.
	wakeAt observed.Instant

	// cluster is nil until kubelet has a kubeconfig.
	cluster *cluster
	runtime runtimeConnection
	files   podFiles
	// booted is the wall time of the kernel's start.
	booted time.Time

	rateLimit *kube.RateLimit
	prompted  sets.Set[types.UID]
	checks    *check.Runner
	prober    *probe.Prober
	lastTurn  lastTurn
	kubelet   kubeletJobs
	// containerdSettled says that nodeinit has started containerd, or has logged why it will not.
	containerdSettled bool
	taints            taintWriter
	publisher         publisher
	saveErr           error
	// inWindow says that a cordon window may be open. stopping says that the agent has been
	// told to end, and goes on only to close the window.
	inWindow, stopping atomic.Bool
	// uninstalling is set by Leave, and previewing by Preview.
	uninstalling, previewing bool
}

// A Turn is one pass of the loop: what was observed, what was decided, and the report that describes the decision.
type Turn struct {
	Seen *observed.State
	*decision.Decision
	Report *report.Report
}

func (a *Agent) decide(seen *observed.State) Turn {
	cfg := a.Config.Config
	if a.saved.Startup.Cause == startup.Rebooted {
		cfg = cfg.AfterReboot(a.clusterConfig.file)
	}
	// The hook has tainted the Node because it found no valid config in the cluster. A file with mode: observe must not undo that hold.
	if cfg.ConfigFrom.ConfigMap != "" && !seen.ClusterConfig.InForce && !seen.Uninstalling && scheduling.HasTaint(seen.NodeTaints(), cfg.Taint.Key) {
		cfg.Mode = config.Enforce
	}
	d := decision.Make(cfg, seen, a.saved.State, a.Now())
	return Turn{seen, d, report.Changes(cfg, seen, d, a.saved.Report)}
}

// New returns an agent that does nothing yet.
func New(o Options) *Agent {
	a := &Agent{
		Options: o, wiring: wiringOf(o.Config), wakes: make(chan struct{}, 1),
		taints: taintWriter{throttle: newThrottle()}, publisher: newPublisher(), rateLimit: kube.NewRateLimit(), prompted: sets.New[types.UID](),
	}
	a.checks = check.NewRunner(func(c config.Check) check.Checker { return o.Checker(c, &a.lastTurn) }, o.Now, a.wake)
	a.prober = probe.New(a.wake)
	return a
}

// Run looks after the node until ctx ends.
func (a *Agent) Run(ctx context.Context) error {
	return a.runUntil(ctx, func(Turn) bool { return false })
}

// RunOnce returns when the node is released and the cluster has been told.
func (a *Agent) RunOnce(ctx context.Context) error {
	return a.runUntil(ctx, func(t Turn) bool {
		return t.Next.Phase.Working() && (a.publisher.settled || t.Seen.NodeSource.Problem != api.Problem{})
	})
}

func (a *Agent) runUntil(ctx context.Context, done func(Turn) bool) error {
	ctx, cancel := a.outlastingWindow(ctx)
	defer cancel()
	a.load()
	a.Kubelet.Watch(ctx, a.wake)
	var alive <-chan time.Time
	if a.AliveEvery > 0 {
		alive = time.Tick(a.AliveEvery)
	}

	for {
		a.Alive()
		a.wakeAt = 0
		t := a.decide(a.look(ctx))
		a.save(t)
		a.apply(ctx, t)
		if done(t) {
			return nil
		}
		if err := a.sleep(ctx, alive); err != nil {
			return interrupted(t.Report, err)
		}
	}
}

// look brings the config and the connections up to date, and then observes.
func (a *Agent) look(ctx context.Context) *observed.State {
	kubelet := a.Kubelet.Seen()
	a.takeNewConfig()
	a.connect(ctx, kubelet.Process)
	return a.observe(ctx, kubelet)
}

// apply does the most urgent first, and what is local before what can hang on the network.
func (a *Agent) apply(ctx context.Context, t Turn) {
	a.lastTurn.Store(&turnView{t.Seen, a.cluster})
	a.wakeBy(t.Report.WakeAt)
	a.applyKubelet(ctx, t)
	a.checks.Follow(ctx, t.Schedule())
	if a.cluster != nil {
		a.applyReads(t)
		a.cluster.remediators.apply(t)
		a.prompt(ctx, t.Probing.Prompt)
	}
	a.prober.Follow(ctx, a.runtime.Runtime, t.Probing.Run)
	a.applyPulls(t.Prepull)
	a.retryAfterReload()
	a.applyContainerd(ctx, t)
	if t.Startup.RunDeadlineCommand {
		go a.runDeadlineCommand(ctx, a.Config.Deadline.Run)
	}
	a.queueEvents(t)
	a.Report(a.status(t))

	a.publisher.settled = false
	a.inWindow.Store(t.Taints.WindowMayBeOpen)
	if t.Seen.Node == nil || a.applyTaints(ctx, t) || t.Taints.BlocksOthers {
		return
	}
	a.publish(ctx, t)
	a.prepareToken(ctx, t)
	a.readPendingPods(t)
}

// wake makes the loop turn again. It never blocks.
func (a *Agent) wake() { background.Signal(a.wakes) }

// wakeBy makes the loop turn again no later than at, unless that is 0.
func (a *Agent) wakeBy(at observed.Instant) {
	if at != 0 && (a.wakeAt == 0 || at < a.wakeAt) {
		a.wakeAt = at
	}
}

// due reports whether the moment has come, and asks to be woken for it if not.
func (a *Agent) due(at observed.Instant) bool {
	if a.Now() >= at {
		return true
	}
	a.wakeBy(at)
	return false
}

// sleep may have no deadline: with nothing due, only an event can change the decision.
func (a *Agent) sleep(ctx context.Context, alive <-chan time.Time) error {
	var timer <-chan time.Time
	if a.wakeAt != 0 {
		timer = time.After(a.wakeAt.Sub(a.Now()))
	}
	for ctx.Err() == nil {
		select {
		case <-alive:
			a.Alive()
		case <-a.wakes:
			return nil
		case <-timer:
			return nil
		case <-ctx.Done():
		}
	}
	return context.Cause(ctx)
}

// interrupted says where the node stood when the loop was stopped.
func interrupted(r *report.Report, err error) error {
	if len(r.Waiting) == 0 {
		return err
	}
	first := r.Waiting[0]
	return fmt.Errorf("still waiting for %s (%s: %s): %w", r.WaitingFor(), first.Name, first.Reason, err)
}

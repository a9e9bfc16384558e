package node

import (
	"cmp"
	"context"
	"errors"
	"os"
	"os/signal"
	"runtime/debug"
	"sync"
	"syscall"
	"time"

	"github.com/nodeinit/nodeinit/internal/agent"
	"github.com/nodeinit/nodeinit/internal/agent/metrics"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision/report"
	"github.com/nodeinit/nodeinit/internal/host"
	"github.com/nodeinit/nodeinit/internal/host/service"
	"github.com/nodeinit/nodeinit/internal/wake"
)

// Serve is the service. It holds the node over a bad config, and ends without an error when ctx does.
func (n Node) Serve(ctx context.Context, notifier *service.Notifier, once bool) error {
	reloads := make(chan os.Signal, 1)
	signal.Notify(reloads, syscall.SIGHUP)
	// At once: cloud-init's runcmd waits for this unit, and may be what joins the node.
	notifier.Ready()

	// No deadline: the service takes over whenever a nodeinit that was run by hand ends.
	unlock, err := service.Lock(n.Store.LockPath())
	for ; errors.Is(err, service.ErrLocked); unlock, err = service.Lock(n.Store.LockPath()) {
		notifier.Status("Standing by: " + err.Error())
		if notifier.Alive(); !wake.After(ctx, 250*time.Millisecond) {
			return nil
		}
	}
	if err != nil {
		return err
	}
	defer unlock()
	if err := n.run(ctx, notifier, reloads, once); ctx.Err() == nil {
		return err
	}
	return nil
}

// TakeOver prepares for Run. It returns service.ErrLocked if another nodeinit is running.
func (n Node) TakeOver(ctx context.Context, flags InstallFlags) (unlock func(), err error) {
	if err := host.NoteAwaited(n.Store); err != nil {
		n.Log.Warn("kubelet's start may wait for cloud-init", "err", err)
	}
	// Unlike the service, a person can simply be told of a bad config.
	if _, _, err := n.Config.Load(); err != nil {
		return nil, err
	}
	if unlock, err = service.Lock(n.Store.LockPath()); err != nil {
		return nil, err
	}
	if err := n.installForThisBoot(ctx, flags); err != nil {
		unlock()
		return nil, err
	}
	return unlock, nil
}

// Run is the loop, run by hand.
func (n Node) Run(ctx context.Context, once bool) error {
	return n.run(ctx, &service.Notifier{}, nil, once)
}

// ServiceRuns reports whether systemd has a nodeinit running, which takes over from one that is run by hand.
func ServiceRuns(ctx context.Context) (runs bool) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	return withSystemd(ctx, func(ctx context.Context, systemd *service.Manager) error {
		unit, err := systemd.State(ctx, service.Unit)
		runs = unit.MainPID != 0
		return err
	}) == nil && runs
}

// run starts a new agent for each config that the last one cannot take. That is no more than a crash would do.
func (n Node) run(ctx context.Context, notifier *service.Notifier, reloads <-chan os.Signal, once bool) error {
	systemd, err := service.Connect(ctx)
	if err != nil {
		return err
	}
	defer systemd.Close()
	for {
		if err := n.runConfig(ctx, systemd, notifier, reloads, once); err == nil || ctx.Err() != nil {
			return err
		}
	}
}

// runConfig runs an agent until the config changes.
func (n Node) runConfig(ctx context.Context, systemd *service.Manager, notifier *service.Notifier, reloads <-chan os.Signal, once bool) error {
	cfg := n.Store.LoadConfig(n.Config)
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var exporting config.Metrics
	exporter := metrics.Start(ctx, exporting, n.Log)
	defer func() { exporter.Close() }()
	if notifier.Supervised() {
		go n.tellConsole(ctx, cfg.Deadline.Optional)
	}

	changes, options := newConfigWatch(n.Config, cfg, n.Log), n.agentOptions(cfg, systemd)
	write, tidy := options.Report, sync.OnceFunc(func() { time.AfterFunc(10*time.Second, SettleMemory) })
	options.Report = func(status report.Status) {
		notifier.Status(status.Line())
		write(status)
		if exporter.Update(status); status.Phase.Working() {
			wake.Signal(changes.working)
			tidy()
		}
	}
	options.Metrics = func(to config.Metrics) {
		if to != exporting {
			exporter.Close()
			exporter, exporting = metrics.Start(ctx, to, n.Log), to
		}
	}
	options.Alive = func() { notifier.Alive(); exporter.Beat() }
	options.AliveEvery = min(cmp.Or(notifier.Interval(), metrics.BeatEvery), metrics.BeatEvery)

	a := agent.New(options)
	go func() {
		defer stop()
		changes.follow(ctx, reloads, a.Reconfigure, a.Reloaded)
	}()
	if once {
		return a.RunOnce(ctx)
	}
	return a.Run(ctx)
}

// SettleMemory is for a process that will stay for months, and allocate little: its memory counts for more than its speed.
func SettleMemory() {
	debug.SetGCPercent(60)
	debug.FreeOSMemory()
}

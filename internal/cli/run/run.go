// Package run implements "nodeinit run": the service, a manual run, and a dry run. It starts the agent, and gives the agent
// each new config.
package run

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
	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/background"
	"github.com/nodeinit/nodeinit/internal/cli/install"
	"github.com/nodeinit/nodeinit/internal/cli/terminal"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/host"
	"github.com/nodeinit/nodeinit/internal/host/systemd"
)

// Serve runs the agent as the systemd service. With an invalid config it keeps running, and holds the node. It returns nil
// when ctx ends.
func Serve(ctx context.Context, m host.Machine, notifier *systemd.Notifier, once bool) error {
	reloads := make(chan os.Signal, 1)
	signal.Notify(reloads, syscall.SIGHUP)
	// Report readiness at once: cloud-init's runcmd waits for this unit, and a later command in runcmd may be what joins the
	// node.
	notifier.Ready()

	// The wait for the lock has no deadline, because the service must take over whenever a manual run ends.
	unlock, err := systemd.Lock(m.Store.LockPath())
	for ; errors.Is(err, systemd.ErrLocked); unlock, err = systemd.Lock(m.Store.LockPath()) {
		notifier.Status("Standing by: " + err.Error())
		if notifier.Alive(); !background.Sleep(ctx, 250*time.Millisecond) {
			return nil
		}
	}
	if err != nil {
		return err
	}
	defer unlock()
	if err := runAgents(ctx, m, notifier, reloads, once); ctx.Err() == nil {
		return err
	}
	return nil
}

// TakeOver prepares for ByHand: it takes the lock, and installs nodeinit for this boot if necessary. It returns
// systemd.ErrLocked if another nodeinit is running.
func TakeOver(ctx context.Context, m host.Machine, flags install.Flags) (unlock func(), err error) {
	if err := host.NoteAwaited(m.Store); err != nil {
		m.Log.Warn("kubelet's start may wait for cloud-init", "err", err)
	}
	// A manual run fails on an invalid config, because a person is there to read the error.
	if _, _, err := m.Config.Load(); err != nil {
		return nil, err
	}
	if unlock, err = systemd.Lock(m.Store.LockPath()); err != nil {
		return nil, err
	}
	if err := install.ForThisBoot(ctx, m, flags); err != nil {
		unlock()
		return nil, err
	}
	return unlock, nil
}

// ByHand runs the agent outside systemd.
func ByHand(ctx context.Context, m host.Machine, once bool) error {
	return runAgents(ctx, m, &systemd.Notifier{}, nil, once)
}

// runAgents runs the agent, and starts a new agent whenever the running one cannot apply a new config. That is safe, because
// the agent must survive a crash at any point anyway.
func runAgents(ctx context.Context, m host.Machine, notifier *systemd.Notifier, reloads <-chan os.Signal, once bool) error {
	manager, err := systemd.Connect(ctx)
	if err != nil {
		return err
	}
	defer manager.Close()
	for {
		if err := runConfig(ctx, m, manager, notifier, reloads, once); err == nil || ctx.Err() != nil {
			return err
		}
	}
}

// runConfig runs an agent until the config changes.
func runConfig(ctx context.Context, m host.Machine, manager *systemd.Manager, notifier *systemd.Notifier, reloads <-chan os.Signal, once bool) error {
	cfg := m.Store.LoadConfig(m.Config)
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var exporting config.Metrics
	exporter := metrics.Start(ctx, exporting, m.Log)
	defer func() { exporter.Close() }()
	if notifier.Supervised() {
		go tellConsole(ctx, m, cfg.Deadline.Optional)
	}

	changes, options := newConfigWatch(m.Config, cfg, m.Log), agent.OnMachine(m, cfg, manager)
	write, settleMemoryOnce := options.Report, sync.OnceFunc(func() { time.AfterFunc(10*time.Second, SettleMemory) })
	options.Report = func(status api.Status) {
		notifier.Status(terminal.StatusLine(status))
		write(status)
		if exporter.Update(status); status.Phase.Working() {
			background.Signal(changes.working)
			settleMemoryOnce()
		}
	}
	options.Metrics = func(to config.Metrics) {
		if to != exporting {
			exporter.Close()
			exporter, exporting = metrics.Start(ctx, to, m.Log), to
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

// SettleMemory trades speed for a smaller heap. It suits a process that will run for months and allocate little.
func SettleMemory() {
	debug.SetGCPercent(60)
	debug.FreeOSMemory()
}

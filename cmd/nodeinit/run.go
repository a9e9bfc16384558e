package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"runtime/debug"
	"sync"
	"syscall"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/nodeinit/nodeinit/internal/agent"
	"github.com/nodeinit/nodeinit/internal/host"
	"github.com/nodeinit/nodeinit/internal/metrics"
	"github.com/nodeinit/nodeinit/internal/report"
	"github.com/nodeinit/nodeinit/internal/service"
	"github.com/nodeinit/nodeinit/internal/state"
	"github.com/nodeinit/nodeinit/internal/wake"
)

func runCommand() *cli.Command {
	return &cli.Command{
		Name:  "run",
		Usage: "pre-pull, start kubelet, release the node when its services are healthy, and keep reporting",
		Description: "The service runs this. By hand, it follows the service if that is running. On a host\n" +
			"where nodeinit is not installed, it installs itself for this boot only.",
		Flags: []cli.Flag{
			&cli.BoolFlag{Name: "once", Usage: "end at the release", DisableDefaultText: true},
			&cli.BoolFlag{Name: "dry-run", Usage: "change nothing, and say what would be done", DisableDefaultText: true},
			requireConfigFlag(),
		},
		Action: run,
	}
}

func run(c *cli.Context) error {
	if err := needRoot(); err != nil {
		return err
	}
	defer catchSignals(c)()
	ctx, log, file := c.Context, newLogger(c), hostConfigOf(c)
	store, err := host.Store()
	if err != nil {
		return err
	}
	if c.Bool("dry-run") {
		return dryRun(c, store, file)
	}
	notifier := service.NewNotifier()
	asService := notifier.Supervised()
	reloads := make(chan os.Signal, 1)
	if asService {
		signal.Notify(reloads, syscall.SIGHUP)
		// At once: cloud-init's runcmd waits for this unit, and may be what joins the node.
		notifier.Ready()
	} else {
		notifier = &service.Notifier{}
		if err := host.NoteAwaited(store); err != nil {
			log.Warn("kubelet's start may wait for cloud-init", "err", err)
		}
		// The service holds the node over a bad config. A person can simply be told.
		if _, err := file.load(); err != nil {
			return err
		}
	}

	unlock, err := service.Lock(store.LockPath())
	switch {
	case errors.Is(err, service.ErrLocked) && asService:
		if unlock, err = awaitLock(ctx, store, notifier); ctx.Err() != nil {
			return nil
		}
	case errors.Is(err, service.ErrLocked):
		log.Info("following the nodeinit that is already running")
		return follow(c, store, c.Bool("once"))
	}
	if err != nil {
		return err
	}
	defer unlock()

	systemd, err := service.Connect(ctx)
	if err != nil {
		return err
	}
	defer systemd.Close()
	n := node{store: store, systemd: systemd, notifier: notifier, log: log, reloads: reloads}
	if !asService {
		return n.runByHand(c, file)
	}
	if err := n.run(ctx, file, c.Bool("once")); ctx.Err() == nil {
		return err
	}
	return nil
}

// runByHand shows the progress as it goes, and says how things stand if it is interrupted.
func (n node) runByHand(c *cli.Context, file configFile) error {
	if err := installForThisBoot(c, n.systemd); err != nil {
		return err
	}
	var showing sync.WaitGroup
	showCtx, stopShowing := context.WithCancel(context.WithoutCancel(c.Context))
	if live := liveScreen(c); live != nil {
		n.log = slog.New(slog.NewTextHandler(live, &slog.HandlerOptions{Level: slog.LevelWarn}))
		showing.Go(func() { _, _ = watch(showCtx, c, n.store, live, false) }) // The loop says so if it cannot write its report.
	}
	err := n.run(c.Context, file, c.Bool("once"))
	stopShowing()
	showing.Wait()
	if c.Err() == nil {
		return err
	}

	ctx, cancel := context.WithTimeout(context.WithoutCancel(c.Context), 5*time.Second)
	defer cancel()
	next := "Nothing looks after it now; to go on, run: systemctl start nodeinit"
	if unit, err := n.systemd.State(ctx, service.Unit); err == nil && unit.MainPID != 0 {
		next = "The service takes over; to follow it, run: nodeinit status --watch"
	}
	status, err := readStatus(n.store)
	if err != nil {
		return err
	}
	fmt.Fprintf(c.App.ErrWriter, "Stopped. %s %s\n", standing(status), next)
	return answer(status)
}

// awaitLock has no deadline: the service takes over whenever a nodeinit that was run by hand ends.
func awaitLock(ctx context.Context, store state.Store, notifier *service.Notifier) (unlock func(), err error) {
	for {
		if unlock, err = service.Lock(store.LockPath()); !errors.Is(err, service.ErrLocked) {
			return unlock, err
		}
		notifier.Status("Standing by: " + err.Error())
		notifier.Alive()
		if !wake.After(ctx, 250*time.Millisecond) {
			return nil, context.Cause(ctx)
		}
	}
}

// run starts a new agent for each config that the last one cannot take. That is no more than a crash would do.
func (n node) run(ctx context.Context, file configFile, once bool) error {
	for {
		if err := n.runConfig(ctx, file, once); err == nil || ctx.Err() != nil {
			return err
		}
	}
}

// runConfig runs an agent until the config changes.
func (n node) runConfig(ctx context.Context, file configFile, once bool) error {
	cfg := n.store.LoadConfig(file.path, file.required)
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	exporter := metrics.Start(ctx, cfg.Metrics, n.log)
	defer exporter.Close()

	if n.notifier.Supervised() {
		go tellConsole(ctx, n.store, cfg.Deadline.Optional)
	}

	changes := newConfigWatch(file, cfg, n.log)
	options := withMetrics(n.options(cfg), exporter)
	tell, tidy := options.Report, sync.OnceFunc(func() { time.AfterFunc(10*time.Second, settleMemory) })
	options.Report = func(status report.Status) {
		if tell(status); status.Phase.Working() {
			changes.nodeIsWorking()
			tidy()
		}
	}
	a := agent.New(options)
	go func() {
		defer stop()
		changes.follow(ctx, n.reloads, a.Reconfigure)
	}()
	if once {
		return a.RunOnce(ctx)
	}
	return a.Run(ctx)
}

// settleMemory is for a process that will stay for months, and allocate little: its memory counts for more than its speed.
func settleMemory() {
	debug.SetGCPercent(60)
	debug.FreeOSMemory()
}

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/nodeinit/nodeinit/internal/agent"
	"github.com/nodeinit/nodeinit/internal/host"
	"github.com/nodeinit/nodeinit/internal/metrics"
	"github.com/nodeinit/nodeinit/internal/report"
	"github.com/nodeinit/nodeinit/internal/service"
	"github.com/nodeinit/nodeinit/internal/state"
)

func runCommand() *cli.Command {
	return &cli.Command{
		Name:  "run",
		Usage: "pre-pull, start kubelet, release the node when its services are healthy, and keep reporting",
		Description: "The service runs this. By hand, it follows the service if that is running. On a host\n" +
			"where nodeinit is not installed, it installs itself for this boot only.",
		Flags: []cli.Flag{
			&cli.BoolFlag{Name: "once", Usage: "end at the release", DisableDefaultText: true},
			requireConfigFlag(),
		},
		Action: run,
	}
}

func run(c *cli.Context) error {
	if err := needRoot(); err != nil {
		return err
	}
	ctx, log, file := c.Context, newLogger(c), hostConfigOf(c)
	store, err := host.Store()
	if err != nil {
		return err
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
	if !asService {
		if err := installForThisBoot(c, systemd); err != nil {
			return err
		}
	}
	n := node{store: store, systemd: systemd, notifier: notifier, log: log, reloads: reloads}
	err = n.run(ctx, file, c.Bool("once"))
	if interrupted, ok := errors.AsType[*agent.InterruptedError](err); ok {
		if asService || interrupted.Phase.Working() {
			return nil
		}
		return fmt.Errorf("stopped with the node still held, waiting for %s; to go on, run: systemctl start nodeinit", interrupted.WaitingFor())
	}
	return err
}

// awaitLock has no deadline: the service takes over whenever a nodeinit that was run by hand ends.
func awaitLock(ctx context.Context, store state.Store, notifier *service.Notifier) (unlock func(), err error) {
	for {
		if unlock, err = service.Lock(store.LockPath()); !errors.Is(err, service.ErrLocked) {
			return unlock, err
		}
		notifier.Status("Standing by: " + err.Error())
		notifier.Alive()
		select {
		case <-time.After(250 * time.Millisecond):
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// run starts a new agent for each new config. That is no more than a crash would do, so it needs no code of its own.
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

	watch := newConfigWatch(file, cfg, n.log)
	go func() {
		defer stop()
		watch.awaitChange(ctx, n.reloads)
	}()
	options := withMetrics(n.options(cfg), exporter)
	tell := options.Report
	options.Report = func(status report.Status) { tell(status); watch.follow(status.Phase) }
	if once {
		return agent.New(options).RunOnce(ctx)
	}
	return agent.New(options).Run(ctx)
}

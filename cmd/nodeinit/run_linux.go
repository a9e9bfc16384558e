package main

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"

	"github.com/urfave/cli/v2"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/cli/install"
	"github.com/nodeinit/nodeinit/internal/cli/run"
	"github.com/nodeinit/nodeinit/internal/cli/terminal"
	"github.com/nodeinit/nodeinit/internal/host"
	"github.com/nodeinit/nodeinit/internal/host/systemd"
)

func runCommand() *cli.Command {
	return &cli.Command{
		Name:  "run",
		Usage: "pre-pull, start kubelet, release the node when its services are healthy, and keep reporting",
		Description: described("The service runs this. By hand, it follows the service if that is running. On a host\n"+
			"where nodeinit is not installed, it installs itself for this boot only.",
			example{"Bring this node up by hand, and end at its release", "nodeinit run --once"},
			example{"See what another config would do, and change nothing", "nodeinit run --dry-run --config new.yaml"}),
		Flags: []cli.Flag{
			switchFlag("once", "end at the release"),
			switchFlag("dry-run", "change nothing, run no check, and say what would be done"),
			requireConfigFlag(),
		},
		Action: asRoot(func(c *cli.Context, m host.Machine) error {
			if c.Bool("dry-run") {
				steps, err := run.DryRun(c.Context, m)
				if err == nil {
					printLines(c.App.Writer, "This is a dry run. nodeinit would:\n  "+strings.Join(steps, "\n  "))
				}
				return err
			}
			if notifier := systemd.NewNotifier(); notifier.Supervised() {
				return run.Serve(c.Context, m, notifier, c.Bool("once"))
			}
			return runByHand(c, m)
		}),
	}
}

// runByHand runs the agent in a terminal. It shows the progress, and prints the node's state if it is interrupted.
func runByHand(c *cli.Context, m host.Machine) error {
	unlock, err := run.TakeOver(c.Context, m, installFlags(c))
	if errors.Is(err, systemd.ErrLocked) {
		m.Log.Info("following the nodeinit that is already running")
		return follow(c, m, c.Bool("once"))
	} else if err != nil {
		return err
	}
	defer unlock()

	var showing sync.WaitGroup
	showCtx, stopShowing := context.WithCancel(context.WithoutCancel(c.Context))
	if live := liveScreen(c); live != nil {
		m.Log = slog.New(slog.NewTextHandler(live, &slog.HandlerOptions{Level: slog.LevelWarn}))
		showing.Go(func() { _, _ = watch(showCtx, c, m, live, false) }) // The agent itself logs a failure to write its report.
	}
	err = run.ByHand(c.Context, m, c.Bool("once"))
	stopShowing()
	if showing.Wait(); c.Err() == nil {
		return err
	}

	next := "Nothing looks after it now; to go on, run: systemctl start nodeinit"
	if install.ServiceRuns(context.WithoutCancel(c.Context)) {
		next = "The service takes over; to follow it, run: nodeinit status --watch"
	}
	status, err := m.Status()
	if err != nil {
		return err
	}
	m.Note("Stopped. %s %s", terminal.StatusSentence(status), next)
	return answer(status.Phase == api.Released)
}

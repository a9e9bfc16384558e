package main

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/cli/node"
	"github.com/nodeinit/nodeinit/internal/cli/terminal"
	"github.com/nodeinit/nodeinit/internal/decision/report"
	"github.com/nodeinit/nodeinit/internal/host"
	"github.com/nodeinit/nodeinit/internal/wake"
)

func localStatus(c *cli.Context) error {
	n, err := nodeOf(c)
	if err != nil {
		return err
	}
	if c.Bool("watch") {
		defer catchSignals(c)()
		_ = host.NoteAwaited(n.Store) // Only root can, and user data runs as root.
		return follow(c, n, true)
	}
	status, err := n.Status()
	if err != nil {
		return err
	}
	return showStatus(c, status)
}

// follow shows the running nodeinit's progress. It has no deadline: a person is watching, and sees what it waits for.
func follow(c *cli.Context, n node.Node, untilReleased bool) error {
	status, err := watch(c.Context, c, n, liveScreen(c), untilReleased)
	if err == nil && c.Err() != nil {
		next := "nodeinit goes on; to watch again, run: nodeinit status --watch"
		if !status.Running {
			next = "nodeinit is not running; to go on, run: systemctl start nodeinit"
		}
		n.Note("Stopped watching. %s %s", status.Standing(), next)
	}
	return cmp.Or(err, answer(status.Phase == api.Released))
}

// liveScreen is nil where lines are wanted, plain or JSON.
func liveScreen(c *cli.Context) *terminal.Screen {
	if printsData(c) {
		return nil
	}
	return terminal.New(c.App.Writer)
}

// watch redraws the status, or prints each change, until ctx ends. It returns the last.
func watch(ctx context.Context, c *cli.Context, n node.Node, live *terminal.Screen, untilReleased bool) (report.Status, error) {
	var last report.Status
	for {
		ended := ctx.Err() != nil
		status, err := n.Status()
		if err != nil {
			return last, err
		}
		ended = ended || (untilReleased && status.Phase.Working())
		switch changes := status.Changes(last); {
		case live != nil && ended:
			live.Finish(status.FullText(time.Now()))
		case live != nil:
			live.Draw(status.Text(time.Now()))
		case len(changes) > 0:
			text := ""
			for _, line := range changes {
				text += fmt.Sprintf("%s  %s\n", time.Now().Format(time.TimeOnly), line)
			}
			err = output(c, status, text)
		}
		if last = status; ended || err != nil {
			return last, err
		}
		wake.After(ctx, 100*time.Millisecond)
	}
}

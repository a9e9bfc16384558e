package main

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/nodeinit/nodeinit/internal/host"
	"github.com/nodeinit/nodeinit/internal/manifests"
	"github.com/nodeinit/nodeinit/internal/node"
	"github.com/nodeinit/nodeinit/internal/report"
	"github.com/nodeinit/nodeinit/internal/terminal"
	"github.com/nodeinit/nodeinit/internal/wake"
)

func statusCommand() *cli.Command {
	return &cli.Command{
		Name:  "status",
		Usage: "say where this node stands, what it waits for, and how its boot went",
		Description: described("Needs neither root nor the API server. The exit status is 0 if the node is released, else 1.\n"+
			"On a terminal, --watch redraws a live view, as run does. Piped, or under NO_COLOR, both print lines.",
			example{"Wait for the release", "nodeinit status --watch"},
			example{"List what is awaited, for a script", "nodeinit status -o json | jq -r '.waiting[].name'"}),
		Flags: []cli.Flag{outputFlag(), switchFlag("watch", "show each change until the node is released")},
		Action: onNode(func(c *cli.Context, n node.Node) error {
			if c.Bool("watch") {
				defer catchSignals(c)()
				_ = host.NoteAwaited(n.Store) // Only root can, and user data runs as root.
				return follow(c, n, true)
			}
			status, err := n.Status()
			if err != nil {
				return err
			}
			return cmp.Or(output(c, status, status.FullText(time.Now())), answer(status.Phase == manifests.Released))
		}),
	}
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
	return cmp.Or(err, answer(status.Phase == manifests.Released))
}

// liveScreen is nil where lines are wanted, plain or JSON.
func liveScreen(c *cli.Context) *terminal.Screen {
	if c.String("output") == "json" {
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

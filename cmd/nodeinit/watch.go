package main

import (
	"context"
	"fmt"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/nodeinit/nodeinit/internal/plain"
	"github.com/nodeinit/nodeinit/internal/report"
	"github.com/nodeinit/nodeinit/internal/state"
	"github.com/nodeinit/nodeinit/internal/wake"
)

// follow shows the running nodeinit's progress. It has no deadline: a person is watching, and sees what it waits for.
func follow(c *cli.Context, store state.Store, untilReleased bool) error {
	status, err := watch(c.Context, c, store, liveScreen(c), untilReleased)
	if err != nil {
		return err
	}
	if c.Err() != nil {
		next := "nodeinit goes on; to watch again, run: nodeinit status --watch"
		if !status.Running {
			next = "nodeinit is not running; to go on, run: systemctl start nodeinit"
		}
		fmt.Fprintf(c.App.ErrWriter, "Stopped watching. %s %s\n", standing(status), next)
	}
	return answer(status)
}

// liveScreen is nil where lines are wanted, plain or JSON.
func liveScreen(c *cli.Context) *screen {
	if c.String("output") == "json" {
		return nil
	}
	return newScreen(c.App.Writer)
}

// watch redraws the status, or prints each change, until ctx ends. It returns the last.
func watch(ctx context.Context, c *cli.Context, store state.Store, live *screen, untilReleased bool) (report.Status, error) {
	var last report.Status
	for {
		ended := ctx.Err() != nil
		status, err := readStatus(store)
		if err != nil {
			return last, err
		}
		ended = ended || (untilReleased && status.Phase.Working())
		switch changes := status.Changes(last); {
		case live != nil && ended:
			live.finish(statusText(status))
		case live != nil:
			live.draw(status.Text(time.Now()))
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

// standing says in a sentence what state the node is in.
func standing(status report.Status) string {
	text := "The node is in phase " + string(status.Phase)
	if status.MaxPods > 0 {
		text += fmt.Sprintf(", capped at %d pods", status.MaxPods)
	}
	if len(status.Waiting) > 0 {
		text += ", waiting for " + status.Waiting[0].Name
	}
	return plain.Text(text + ".")
}

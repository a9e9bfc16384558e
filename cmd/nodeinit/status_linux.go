package main

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/background"
	"github.com/nodeinit/nodeinit/internal/cli/terminal"
	"github.com/nodeinit/nodeinit/internal/host"
)

func localStatus(c *cli.Context) error {
	m, err := nodeOf(c)
	if err != nil {
		return err
	}
	if c.Bool("watch") {
		defer catchSignals(c)()
		_ = host.NoteAwaited(m.Store) // This fails without root, but it matters only for user data, which runs as root.
		return follow(c, m, true)
	}
	status, err := m.Status()
	if err != nil {
		return err
	}
	return showStatus(c, status)
}

// follow shows the running nodeinit's progress. It has no deadline: a person is watching, and sees what it waits for.
func follow(c *cli.Context, m host.Machine, untilReleased bool) error {
	status, err := watch(c.Context, c, m, liveScreen(c), untilReleased)
	if err == nil && c.Err() != nil {
		next := "nodeinit goes on; to watch again, run: nodeinit status --watch"
		if !status.Running {
			next = "nodeinit is not running; to go on, run: systemctl start nodeinit"
		}
		m.Note("Stopped watching. %s %s", terminal.StatusSentence(status), next)
	}
	return cmp.Or(err, answer(status.Phase == api.Released))
}

// liveScreen returns nil if the output should be plain lines or data.
func liveScreen(c *cli.Context) *terminal.Screen {
	if printsData(c) {
		return nil
	}
	return terminal.New(c.App.Writer)
}

// watch redraws the status, or prints each change, until ctx ends. It returns the last status.
func watch(ctx context.Context, c *cli.Context, m host.Machine, live *terminal.Screen, untilReleased bool) (api.Status, error) {
	var last api.Status
	for {
		ended := ctx.Err() != nil
		status, err := m.Status()
		if err != nil {
			return last, err
		}
		ended = ended || (untilReleased && status.Phase.Working())
		switch changes := terminal.StatusChanges(status, last); {
		case live != nil && ended:
			live.Finish(terminal.StatusAndTimeline(status, time.Now()))
		case live != nil:
			live.Draw(terminal.StatusText(status, time.Now()))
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
		background.Sleep(ctx, 100*time.Millisecond)
	}
}

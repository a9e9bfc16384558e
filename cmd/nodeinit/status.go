package main

import (
	"errors"
	"io/fs"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/nodeinit/nodeinit/internal/gate"
	"github.com/nodeinit/nodeinit/internal/host"
	"github.com/nodeinit/nodeinit/internal/report"
	"github.com/nodeinit/nodeinit/internal/state"
)

func statusCommand() *cli.Command {
	return &cli.Command{
		Name:        "status",
		Usage:       "say where this node stands, and what it waits for",
		Description: "Needs no API server. The exit status is 0 if the node is released, else 1.",
		Flags: []cli.Flag{
			outputFlag(),
			&cli.BoolFlag{Name: "watch", Usage: "show each change until the node is released", DisableDefaultText: true},
		},
		Action: func(c *cli.Context) error {
			store, err := host.Store()
			if err != nil {
				return err
			}
			if c.Bool("watch") {
				defer catchSignals(c)()
				_ = host.NoteAwaited(store) // Only root can, and user data runs as root.
				return follow(c, store, true)
			}
			status, err := readStatus(store)
			if err != nil {
				return err
			}
			if err := output(c, status, statusText(status)); err != nil {
				return err
			}
			return answer(status)
		},
	}
}

func readStatus(store state.Store) (report.Status, error) {
	status, err := report.Read(store.StatusPath())
	if errors.Is(err, fs.ErrNotExist) {
		return report.NotStarted(buildVersion(), time.Now().Add(-time.Duration(host.Now()))), nil
	}
	return status, err
}

func answer(status report.Status) error {
	if status.Phase != gate.Released {
		return errNo
	}
	return nil
}

func statusText(status report.Status) string {
	text := status.Text(time.Now())
	if timeline := status.TimelineText(time.Now()); timeline != "" {
		text += "\n" + timeline
	}
	return text
}

package main

import (
	"errors"
	"fmt"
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
			&cli.BoolFlag{Name: "watch", Usage: "print each change until the node is released", DisableDefaultText: true},
		},
		Action: func(c *cli.Context) error {
			store, err := host.Store()
			if err != nil {
				return err
			}
			if c.Bool("watch") {
				return follow(c, store, true)
			}
			status, err := readStatus(store)
			if err != nil {
				return err
			}
			if err := output(c, status, status.Text(time.Now())); err != nil {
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

// follow prints the running nodeinit's progress. It has no deadline: a person is watching, and sees what it waits for.
func follow(c *cli.Context, store state.Store, untilReleased bool) error {
	var last report.Status
	for {
		status, err := readStatus(store)
		if err != nil {
			return err
		}
		if changes := status.Changes(last); len(changes) > 0 {
			text := ""
			for _, line := range changes {
				text += fmt.Sprintf("%s  %s\n", time.Now().Format(time.TimeOnly), line)
			}
			if err := output(c, status, text); err != nil {
				return err
			}
		}
		if last = status; untilReleased && status.Phase == gate.Released {
			return nil
		}
		select {
		case <-time.After(100 * time.Millisecond):
		case <-c.Done():
			return answer(status)
		}
	}
}

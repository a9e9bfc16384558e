package main

import (
	"context"
	"fmt"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/nodeinit/nodeinit/internal/state"
)

const (
	// longHold is when a held node first says so on its console, unless the optional deadline is earlier.
	longHold     = 2 * time.Minute
	consoleEvery = 5 * time.Minute
)

// tellConsole reports a long hold where a cloud's console log shows it. A node that never registers has no other voice.
func tellConsole(ctx context.Context, store state.Store, after time.Duration) {
	for pause := min(after, longHold); ; pause = consoleEvery {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
		status, err := readStatus(store)
		if _, released := status.FirstRelease(); released {
			return
		}
		// With no console, or one that takes nothing, there is no one to tell.
		if console, openErr := os.OpenFile("/dev/console", os.O_WRONLY|os.O_APPEND|syscall.O_NOCTTY|syscall.O_NONBLOCK, 0); openErr == nil {
			if err == nil {
				_ = console.SetWriteDeadline(time.Now().Add(5 * time.Second))
				status.Pulls, status.Checks = nil, nil
				fmt.Fprint(console, "nodeinit: this node is not released.\n"+strings.ReplaceAll(status.Text(time.Now()), "\n\n", "\n"))
			}
			console.Close()
		}
	}
}

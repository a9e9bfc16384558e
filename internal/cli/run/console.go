package run

import (
	"context"
	"fmt"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/nodeinit/nodeinit/internal/background"
	"github.com/nodeinit/nodeinit/internal/cli/terminal"
	"github.com/nodeinit/nodeinit/internal/host"
)

const (
	// longHold is when a held node first says so on its console, unless the optional deadline is earlier.
	longHold     = 2 * time.Minute
	consoleEvery = 5 * time.Minute
)

// tellConsole reports a long hold where a cloud's console log shows it. A node that never registers has no other voice.
func tellConsole(ctx context.Context, m host.Machine, after time.Duration) {
	for pause := min(after, longHold); background.Sleep(ctx, pause); pause = consoleEvery {
		status, err := m.Status()
		if err != nil {
			continue
		}
		if _, released := status.FirstRelease(); released {
			return
		}
		status.Pulls, status.Checks = nil, nil
		writeConsole("nodeinit: this node is not released.\n" + strings.ReplaceAll(terminal.StatusText(status, time.Now()), "\n\n", "\n"))
	}
}

// writeConsole cannot fail: with no console, or one that takes nothing, there is no one to tell.
func writeConsole(text string) {
	console, err := os.OpenFile("/dev/console", os.O_WRONLY|os.O_APPEND|syscall.O_NOCTTY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return
	}
	defer console.Close()
	_ = console.SetWriteDeadline(time.Now().Add(5 * time.Second))
	fmt.Fprint(console, text)
}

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
	// longHold is how long a node is held before it first reports that on its console, unless deadline.optional is shorter.
	longHold     = 2 * time.Minute
	consoleEvery = 5 * time.Minute
)

// tellConsole reports a long hold on the console, which a cloud shows as the instance's console log. For a node that never
// registers, that log may be all that an operator can see.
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

// writeConsole ignores errors, because without a working console there is nowhere to report them.
func writeConsole(text string) {
	console, err := os.OpenFile("/dev/console", os.O_WRONLY|os.O_APPEND|syscall.O_NOCTTY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return
	}
	defer console.Close()
	_ = console.SetWriteDeadline(time.Now().Add(5 * time.Second))
	fmt.Fprint(console, text)
}

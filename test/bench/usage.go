package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/nodeinit/nodeinit/test/lab"
)

// usage is what a unit's main process and its children have used.
type usage struct {
	cpu time.Duration
	// memory is resident, in bytes, with the program's own file counted once. peak is the main process's most.
	memory, peak int
}

func usageOf(ctx context.Context, node *lab.Node, unit string) (usage, error) {
	var u usage
	out, err := node.Output(ctx, "systemctl", "show", "--value", "--property=MainPID", unit)
	if err != nil {
		return u, err
	}
	main := strings.TrimSpace(out)
	pids := []string{main}
	lists, _ := filepath.Glob(node.Path("/proc/" + main + "/task/*/children"))
	for _, list := range lists {
		children, _ := os.ReadFile(list) // The thread may have ended.
		pids = append(pids, strings.Fields(string(children))...)
	}
	for _, pid := range pids {
		stat, _ := os.ReadFile(node.Path("/proc/" + pid + "/stat"))
		status, err := os.ReadFile(node.Path("/proc/" + pid + "/status"))
		switch {
		case err != nil && pid == main:
			return u, fmt.Errorf("cannot measure %s: %w", unit, err)
		case err != nil: // A child that has just ended.
			continue
		case pid == main:
			u.memory, u.peak = kilobytes(status, "VmRSS"), kilobytes(status, "VmHWM")
		default:
			u.memory += kilobytes(status, "RssAnon")
		}
		// utime, stime, and the same for children that have ended, in hundredths of a second.
		_, rest, _ := strings.Cut(string(stat), ") ")
		for _, field := range strings.Fields(rest)[11:15] {
			ticks, _ := strconv.Atoi(field)
			u.cpu += time.Duration(ticks) * 10 * time.Millisecond
		}
	}
	return u, nil
}

// kilobytes reads a line of /proc/PID/status, and returns bytes.
func kilobytes(status []byte, key string) (n int) {
	_, rest, _ := strings.Cut(string(status), "\n"+key+":")
	_, _ = fmt.Sscan(rest, &n) // A zombie has no such line, and no memory.
	return n << 10
}

// machineBusy is the processor time that has been spent on anything, since the real machine started.
func machineBusy() time.Duration {
	stat, _ := os.ReadFile("/proc/stat") // Linux always has it.
	var user, nice, system, idle, waiting, interrupts, softInterrupts int
	_, _ = fmt.Sscanf(string(stat), "cpu %d %d %d %d %d %d %d", &user, &nice, &system, &idle, &waiting, &interrupts, &softInterrupts)
	return time.Duration(user+nice+system+interrupts+softInterrupts) * 10 * time.Millisecond
}

package kubelet

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/nodeinit/nodeinit/internal/host/systemd/syntax"
)

// ErrStarting means that the process has not become kubelet yet, or has gone.
// systemd sends no signal for the exec, so the caller should look again soon.
var ErrStarting = errors.New("kubelet is starting or has exited")

// Process is a running kubelet.
type Process struct {
	PID            int
	Started        time.Duration // on the boot clock
	Settings       Settings      // as configured, without the arguments that nodeinit added
	Hooked         bool          // the hook ran for this start
	ReducedMaxPods int           // the --max-pods that nodeinit added, or 0
	Env            []string      // may hold credentials
	Dir            string
}

// Inspect reads what a kubelet was started with. If only kubelet's config files cannot be read, Inspect returns both the
// error and a Process that lacks the settings from those files.
func Inspect(pid int) (Process, error) {
	return inspect("/proc", pid)
}

func inspect(proc string, pid int) (Process, error) {
	dir := filepath.Join(proc, strconv.Itoa(pid))
	// exe is read first. Once exe is no longer systemd's binary, everything that is read afterwards is from after the exec.
	exe, exeErr := os.Readlink(filepath.Join(dir, "exe"))
	argv, argvErr := readList(filepath.Join(dir, "cmdline"))
	cwd, cwdErr := os.Readlink(filepath.Join(dir, "cwd"))
	env, envErr := readList(filepath.Join(dir, "environ"))
	started, statErr := readStart(filepath.Join(dir, "stat"))
	switch err := errors.Join(exeErr, argvErr, cwdErr, envErr, statErr); {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ESRCH):
		return Process{}, ErrStarting
	case err != nil:
		return Process{}, fmt.Errorf("cannot inspect kubelet's process %d: %w", pid, err)
	case isSystemd(exe), len(argv) == 0:
		return Process{}, ErrStarting
	}

	p := Process{PID: pid, Started: started, Env: env, Dir: cwd}
	for _, entry := range env {
		if value, ok := strings.CutPrefix(entry, ArgsVariable+"="); ok {
			p.Hooked = true
			argv, p.ReducedMaxPods = withoutOurs(argv, syntax.SplitVariable(value))
			break
		}
	}
	var err error
	p.Settings, err = resolve(argv, cwd)
	return p, err
}

// StableEnv returns Env without the variables that differ at each start of kubelet. Those would invalidate the credential
// cache, or let a plugin notify systemd in kubelet's name.
func (p Process) StableEnv() []string {
	return slices.DeleteFunc(slices.Clone(p.Env), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return slices.Contains([]string{"INVOCATION_ID", "JOURNAL_STREAM", "SYSTEMD_EXEC_PID", "NOTIFY_SOCKET", "WATCHDOG_PID", "WATCHDOG_USEC", ArgsVariable}, name)
	})
}

func isSystemd(exe string) bool {
	name := filepath.Base(strings.TrimSuffix(exe, " (deleted)"))
	return name == "systemd" || name == "systemd-executor"
}

// withoutOurs removes the hook's arguments from argv, and returns the value of --max-pods among them. The hook's arguments
// come last, unless a wrapper has appended more or has dropped them.
func withoutOurs(argv, ours []string) (configured []string, maxPods int) {
	for i := len(argv) - len(ours); i > 0; i-- {
		if slices.Equal(argv[i:i+len(ours)], ours) {
			flags, _ := parseFlags(ours)
			maxPods, _ = strconv.Atoi(flags.last("max-pods")) // 0 without the flag
			return slices.Concat(argv[:i], argv[i+len(ours):]), maxPods
		}
	}
	return argv, 0
}

// readList reads a file of strings that each end in a NUL.
func readList(path string) ([]string, error) {
	data, err := os.ReadFile(path)
	if err != nil || len(data) == 0 {
		return nil, err
	}
	return strings.Split(strings.TrimSuffix(string(data), "\x00"), "\x00"), nil
}

// readStart returns a process's start time, which is the 22nd field of its stat file. The second field is a name in
// parentheses that may contain any character, so fields are counted from the last ")".
func readStart(path string) (time.Duration, error) {
	const field, tick = 22 - 3, 10 * time.Millisecond // USER_HZ is 100 on every architecture that Go supports.
	data, err := os.ReadFile(path)
	if err != nil {
		return 0, err
	}
	if fields := strings.Fields(string(data[bytes.LastIndexByte(data, ')')+1:])); len(fields) > field {
		if ticks, err := strconv.ParseInt(fields[field], 10, 64); err == nil {
			return time.Duration(ticks) * tick, nil
		}
	}
	return 0, fmt.Errorf("%s has no start time", path)
}

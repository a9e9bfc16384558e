package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nodeinit/nodeinit/internal/config"
)

const maxOutput = 4096 // bytes kept of each of stdout and stderr

type execCheck struct {
	config.ExecCheck
	output quoter
}

func (c *execCheck) attempt(ctx context.Context) error {
	var stdout, stderr head
	program := c.Command[0]
	state, err := runGroup(ctx, c.Command, &stdout, &stderr)
	if err != nil {
		return c.abnormal("cannot run %s: %w", program, err)
	}
	if state.Success() {
		c.output.forget()
		return nil
	}
	output := c.output.quote(cmp.Or(strings.TrimSpace(string(stdout)), string(stderr)))
	switch code := state.ExitCode(); code {
	case 1:
		return fmt.Errorf("%s failed%s", program, output)
	case -1:
		return c.abnormal("%s was ended by a %s%s", program, state, output)
	default:
		return c.abnormal("%s exited with %d%s", program, code, output)
	}
}

func (c *execCheck) late(timeout time.Duration) error {
	return c.abnormal("%s did not finish within %s", c.Command[0], timeout)
}

// abnormal returns the error for any outcome other than exit code 0 or 1. A Kubernetes probe counts such an outcome as a
// failure, and node-problem-detector counts it as unknown.
func (c *execCheck) abnormal(format string, args ...any) error {
	if c.ExitCodes == config.DetectorExitCodes {
		return unknownf(format, args...)
	}
	return fmt.Errorf(format, args...)
}

// runGroup runs a program in its own process group, and kills the rest of the group when the program or ctx ends.
func runGroup(ctx context.Context, argv []string, stdout, stderr *head) (*os.ProcessState, error) {
	if err := reachable(argv[0]); err != nil {
		return nil, err
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	cmd := child(argv)
	cmd.Stdout, cmd.Stderr = stdout, stderr
	cmd.WaitDelay = 100 * time.Millisecond // for a process that has left the group and keeps the pipes
	if err := cmd.Start(); err != nil {
		return nil, startProblem(err)
	}
	pid := cmd.Process.Pid
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		// WNOWAIT leaves the process unreaped, so that its ID, which is also the group's ID, cannot be reused before the
		// kill.
		for errors.Is(unix.Waitid(unix.P_PID, pid, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil), unix.EINTR) {
		}
	}()
	select {
	case <-exited:
	case <-ctx.Done():
	}
	_ = syscall.Kill(-pid, syscall.SIGKILL)
	_ = cmd.Process.Kill() // The program itself may have joined another process group.
	// There is no deadline: while the process is stuck in the kernel, the check must not start another.
	<-exited
	if err := cmd.Wait(); cmd.ProcessState == nil {
		return nil, err
	}
	return cmd.ProcessState, nil
}

// startProblem rewords the errors of exec for a program that exists, because the kernel's messages for those are misleading.
func startProblem(err error) error {
	switch {
	case errors.Is(err, syscall.ENOENT):
		return errors.New("its interpreter does not exist; see its #! line, which must not end in CRLF")
	case errors.Is(err, syscall.ENOEXEC):
		return errors.New("it is a script that needs a #! line, or is built for another machine")
	}
	return cause(err)
}

// reachable opens the program before it is started, so that on a hung mount only this goroutine blocks. Go starts a process
// with vfork, and a child that hangs before its exec would stop all of nodeinit at the next garbage collection.
func reachable(program string) error {
	path, err := exec.LookPath(program)
	if errors.Is(err, exec.ErrNotFound) {
		return errors.New("it is not in PATH; give its full path")
	} else if err != nil {
		return cause(err)
	}
	if f, err := os.Open(path); err == nil {
		_ = f.Close()
	}
	return nil
}

// child prepares a process that keeps no mount busy, and cannot send notifications to systemd in nodeinit's name.
func child(argv []string) *exec.Cmd {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir = "/"
	cmd.Env = slices.DeleteFunc(cmd.Environ(), func(variable string) bool {
		return strings.HasPrefix(variable, "NOTIFY_SOCKET=") || strings.HasPrefix(variable, "WATCHDOG_")
	})
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return cmd
}

// head keeps the first maxOutput bytes that are written to it. It discards the rest, so that the writer is not blocked.
type head []byte

func (h *head) Write(p []byte) (int, error) {
	*h = append(*h, p[:min(len(p), maxOutput-len(*h))]...)
	return len(p), nil
}

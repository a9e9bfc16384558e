package lab

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

// Result is how a command on a node ended. Code is -1 if a signal ended it.
type Result struct {
	Stdout, Stderr string
	Code           int
}

// Command is a command that is running on a node.
type Command struct {
	cmd            *exec.Cmd
	stdout, stderr transcript
	done           chan struct{}
}

// enter returns a command that runs as root on the node whose systemd has this PID.
func enter(ctx context.Context, pid int, argv ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "nsenter", append([]string{"--all", "--target", strconv.Itoa(pid), "--"}, argv...)...)
	cmd.Env = []string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin", "HOME=/root", "LANG=C.UTF-8"}
	return cmd
}

// Start starts a command. It is killed when ctx ends.
func (n *Node) Start(ctx context.Context, stdin string, argv ...string) (*Command, error) {
	init := n.process()
	if !init.Running() {
		return nil, fmt.Errorf("cannot run %q on %s: the node is off", argv, n.Name)
	}
	c := &Command{cmd: enter(ctx, init.Pid, argv...), done: make(chan struct{})}
	c.cmd.Stdin, c.cmd.Stdout, c.cmd.Stderr = strings.NewReader(stdin), &c.stdout, &c.stderr
	c.cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	// nsenter must live to reap its child: a node cannot finish powering off while that is a zombie.
	c.cmd.Cancel = func() error { return c.Signal(syscall.SIGKILL) }
	c.cmd.WaitDelay = 5 * time.Second
	if err := c.cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		defer close(c.done)
		_ = c.cmd.Wait() // Wait reads the outcome from ProcessState.
	}()
	return c, nil
}

// Signal signals the command itself, which nsenter would not pass on.
func (c *Command) Signal(signal syscall.Signal) error {
	var child int
	children, err := os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/children", c.cmd.Process.Pid))
	if err == nil {
		_, err = fmt.Sscan(string(children), &child)
	}
	if err != nil {
		return fmt.Errorf("cannot signal %s: it is not running", c.cmd)
	}
	return syscall.Kill(child, signal)
}

// Output returns what the command has printed so far.
func (c *Command) Output() (stdout, stderr string) { return c.stdout.String(), c.stderr.String() }

// Done is closed when the command has ended.
func (c *Command) Done() <-chan struct{} { return c.done }

// Wait waits for the command's end, which the context given to Start bounds.
func (c *Command) Wait() Result {
	<-c.done
	return Result{Stdout: c.stdout.String(), Stderr: c.stderr.String(), Code: c.cmd.ProcessState.ExitCode()}
}

// Exec runs a command to its end. An exit status other than 0 is no error.
func (n *Node) Exec(ctx context.Context, argv ...string) (Result, error) {
	return n.exec(ctx, "", argv)
}

func (n *Node) exec(ctx context.Context, stdin string, argv []string) (Result, error) {
	ctx, cancel := context.WithTimeout(ctx, startLimit)
	defer cancel()
	command, err := n.Start(ctx, stdin, argv...)
	if err != nil {
		return Result{}, err
	}
	result := command.Wait()
	if ctx.Err() != nil {
		return result, fmt.Errorf("gave up on %q on %s: %w\n%s%s", argv, n.Name, ctx.Err(), result.Stdout, result.Stderr)
	}
	return result, nil
}

// Output runs a command that must succeed, and returns its standard output.
func (n *Node) Output(ctx context.Context, argv ...string) (string, error) {
	return n.output(ctx, "", argv...)
}

func (n *Node) output(ctx context.Context, stdin string, argv ...string) (string, error) {
	result, err := n.exec(ctx, stdin, argv)
	if err == nil && result.Code != 0 {
		err = fmt.Errorf("%q on %s ended with status %d\n%s%s", argv, n.Name, result.Code, result.Stdout, result.Stderr)
	}
	return result.Stdout, err
}

// WriteFile makes a file and its folders, or replaces one, even a running program. The node may be off.
func (n *Node) WriteFile(ctx context.Context, path string, file File) error {
	if !n.Running() {
		return n.writeToDisk(path, file)
	}
	_, err := n.output(ctx, file.Content, "install", "-D", fmt.Sprintf("--mode=%o", file.mode()), "--", "/proc/self/fd/0", path)
	return err
}

// ReadFile reads a file of a running node.
func (n *Node) ReadFile(ctx context.Context, path string) (string, error) {
	return n.Output(ctx, "cat", "--", path)
}

// Journal returns a unit's log, over all boots.
func (n *Node) Journal(ctx context.Context, unit string) (string, error) {
	return n.Output(ctx, "journalctl", "--quiet", "--no-hostname", "--output=short-precise", "--unit", unit)
}

// transcript can be read while it is being written.
type transcript struct {
	mu   sync.Mutex
	text strings.Builder
}

func (t *transcript) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.Write(p)
}

func (t *transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String()
}

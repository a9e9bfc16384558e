package download

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/rpc"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"
)

// A Child is nodeinit's handle on the download process. The process runs only while a Download is open.
type Child struct {
	// Command runs Serve on its standard input and output.
	Command []string

	// openTimeout replaces defaultOpenTimeout, unless it is 0.
	openTimeout time.Duration

	mu      sync.Mutex
	current *process
}

// defaultOpenTimeout covers a child that hangs while it starts, before dieIfStopped has set its own timer.
const defaultOpenTimeout = 10 * time.Second

// A Daemon is a running containerd.
type Daemon struct {
	PID int32
	Env []string
}

type process struct {
	*rpc.Client
	daemon int32
	users  int
	ended  chan struct{}
	os     *os.Process
}

// A Download is the download of one image. A child process that hangs is killed, so no method blocks on it for long.
type Download struct {
	child   *Child
	process *process
	id      int
}

// Open registers a download with the child process, and starts that process if necessary. It does not contact the registry
// yet.
func (c *Child) Open(daemon Daemon, request Request) (*Download, error) {
	p, err := c.use(daemon)
	if err != nil {
		return nil, fmt.Errorf("cannot start nodeinit's download process: %w", err)
	}
	// A process that has ended already needs no kill.
	deadline := time.AfterFunc(cmp.Or(c.openTimeout, defaultOpenTimeout), func() { _ = p.os.Kill() })
	defer deadline.Stop()
	var result Result
	if err := p.Call("Service.Open", request, &result); err != nil {
		c.release(p)
		return nil, ended(err)
	}
	return &Download{c, p, result.ID}, nil
}

// Resolve fetches the manifest, and returns all of the image's layers.
func (d *Download) Resolve(ctx context.Context) ([]Layer, error) {
	result, err := d.do(ctx, resolve)
	return result.Layers, err
}

// Start downloads the layers that containerd lacks, until stopNow is called. stopNow releases the layers' locks, and a later
// Start resumes the download.
func (d *Download) Start() (stopNow func()) {
	_, _ = d.do(context.Background(), start) // Await reports a child that has ended.
	return sync.OnceFunc(func() { _, _ = d.do(context.Background(), stop) })
}

// AwaitFirst returns nil when containerd could begin to unpack.
func (d *Download) AwaitFirst(ctx context.Context) error {
	_, err := d.do(ctx, awaitFirst)
	return err
}

// Await returns when each layer is in the content store or is being downloaded by another pull. complete is true if all
// layers are in the content store.
func (d *Download) Await(ctx context.Context) (complete bool, err error) {
	result, err := d.do(ctx, await)
	return result.Complete, err
}

// Downloaded returns the number of bytes that have arrived, including the layers that containerd already had.
func (d *Download) Downloaded(ctx context.Context) int64 {
	result, _ := d.do(ctx, progress) // Await reports a failure.
	return result.Downloaded
}

// Close ends the download, and drops what has not reached the content store.
func (d *Download) Close() {
	_, _ = d.do(context.Background(), leave) // If the child has ended, there is nothing to release.
	d.child.release(d.process)
}

func (d *Download) do(ctx context.Context, action Action) (Result, error) {
	var result Result
	select {
	case <-ctx.Done():
		return Result{}, context.Cause(ctx)
	case call := <-d.process.Go("Service.Do", Call{d.id, action}, &result, nil).Done:
		switch {
		case call.Error != nil:
			return result, ended(call.Error)
		case result.Throttled != nil:
			return result, result.Throttled
		case result.Failure != "":
			return result, errors.New(result.Failure)
		}
		return result, nil
	}
}

func ended(err error) error { return fmt.Errorf("nodeinit's download process has ended: %w", err) }

func (c *Child) use(daemon Daemon) (*process, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.current == nil || c.current.hasEnded() || c.current.daemon != daemon.PID {
		started, err := startProcess(c.Command, daemon)
		if err != nil {
			return nil, err
		}
		c.current = started
	}
	c.current.users++
	return c.current, nil
}

func (c *Child) release(p *process) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if p.users--; p.users == 0 {
		if p.Close(); c.current == p {
			c.current = nil
		}
	}
}

func (p *process) hasEnded() bool {
	select {
	case <-p.ended:
		return true
	default:
		return false
	}
}

func startProcess(argv []string, daemon Daemon) (*process, error) {
	command := exec.Command(argv[0], argv[1:]...)
	// With its own process group, the child does not get a terminal's Ctrl-C, and so does not die before its parent has
	// reacted.
	command.Env, command.Stderr, command.SysProcAttr = daemon.Env, os.Stderr, &syscall.SysProcAttr{Setpgid: true}
	requests, requestsErr := command.StdinPipe()
	answers, answersErr := command.StdoutPipe()
	if err := errors.Join(requestsErr, answersErr); err != nil {
		return nil, err
	}
	if err := command.Start(); err != nil {
		return nil, err
	}
	p := &process{Client: rpc.NewClient(Pipes{answers, requests}), daemon: daemon.PID, ended: make(chan struct{}), os: command.Process}
	go func() {
		defer close(p.ended)
		_ = command.Wait() // Callers learn of the exit from their failing RPC calls.
	}()
	return p, nil
}

// Pipes joins the two directions between parent and child.
type Pipes struct {
	io.Reader
	io.WriteCloser
}

// Command returns the command line that starts the running nodeinit binary as the child, even after an upgrade has replaced
// its file.
func Command() []string { return []string{"/proc/self/exe", "download"} }

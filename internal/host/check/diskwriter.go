package check

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"sync"
)

// diskWriter writes through a child process. A thread that writes to a frozen disk survives SIGKILL, so writing from
// nodeinit's own process could keep nodeinit from restarting. The child is kept between attempts, because starting it costs
// far more than a write.
type diskWriter struct {
	argv []string

	mu      sync.Mutex
	current *writerProcess
	closed  bool
}

type writerProcess struct {
	cmd      *exec.Cmd
	requests io.Writer
	answers  *bufio.Reader
	reaped   chan struct{}
}

// write has the child write once, and returns the kernel's error, if any, as refusal. When ctx ends, write kills the child,
// and returns only after the child has died.
func (w *diskWriter) write(ctx context.Context) (refusal string, err error) {
	// The first try may find that the child has died since the last attempt.
	for range 2 {
		if ctx.Err() != nil {
			return "", ctx.Err()
		}
		var p *writerProcess
		if p, err = w.process(); err != nil {
			return "", err
		}
		if refusal, err = p.ask(ctx); err == nil {
			break
		}
	}
	return refusal, err
}

// process returns the child, and starts one if there is none.
func (w *diskWriter) process() (*writerProcess, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed {
		return nil, errors.New("the check is closed")
	}
	if w.current != nil && w.current.alive() {
		return w.current, nil
	}
	// The child does not inherit nodeinit's stdout or stderr. A stuck child would keep them open, and so block their reader.
	cmd := child(w.argv)
	cmd.Env = append(cmd.Env, "GOMAXPROCS=1")
	requests, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	answers, err := cmd.StdoutPipe()
	if err != nil {
		return nil, errors.Join(err, requests.Close())
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	p := &writerProcess{cmd, requests, bufio.NewReader(answers), make(chan struct{})}
	go func() {
		_ = cmd.Wait() // How it ended is in cmd.ProcessState.
		close(p.reaped)
	}()
	w.current = p
	return p, nil
}

func (w *diskWriter) close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.closed = true
	if w.current != nil {
		w.current.kill()
	}
}

func (p *writerProcess) ask(ctx context.Context) (string, error) {
	// SIGKILL does interrupt a wait for NFS, so killing the child lets the next attempt see a mount that has been replaced.
	defer context.AfterFunc(ctx, p.kill)()
	if _, err := p.requests.Write([]byte{'\n'}); err == nil {
		if answer, err := p.answers.ReadString('\n'); err == nil {
			return strings.TrimSpace(answer), nil
		}
	}
	p.kill()
	<-p.reaped // There is no deadline, so that stuck children cannot pile up.
	return "", fmt.Errorf("it ended with %s", p.cmd.ProcessState)
}

func (p *writerProcess) kill() { _ = p.cmd.Process.Kill() }

func (p *writerProcess) alive() bool {
	select {
	case <-p.reaped:
		return false
	default:
		return true
	}
}

// DiskWriterCommand returns the command line that starts the running nodeinit binary as the disk writer, even after an
// upgrade has replaced its file.
func DiskWriterCommand() []string { return []string{"/proc/self/exe", "disk-write", "--"} }

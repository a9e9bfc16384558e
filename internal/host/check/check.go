// Package check runs the checks of the host. Each kind has a file. Those that only read the Node or its pods are in package health.
package check

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/host/systemd"
)

// A Checker makes one attempt a call. Nil is a pass. An error's text is the reason: one
// line, which stays the same for as long as the fault does.
type Checker interface {
	Check(ctx context.Context) error
}

// Env is what checks need from outside.
type Env struct {
	Systemd Units
	// Cluster is nil where there are no credentials.
	Cluster Cluster
	// DiskWriter is a program and its arguments. Given a directory as one more, it must call ServeDiskWrites.
	DiskWriter []string
}

// Units reads the state of systemd's units.
type Units interface {
	State(ctx context.Context, unit string) (systemd.UnitState, error)
}

// Cluster is what the API server says of this node. Any error makes an attempt unknown.
type Cluster interface {
	// Node is called at each attempt, so it should answer from a cache. The result is not changed.
	Node(ctx context.Context) (*corev1.Node, error)
	// CSINode makes a request, so it is called sparingly.
	CSINode(ctx context.Context) (*storagev1.CSINode, error)
}

// New returns the Checker for a valid check. It returns by c.Timeout, whatever hangs, and is safe for
// concurrent use. It is also an io.Closer, and is to be closed.
func New(c config.Check, env Env) Checker {
	return &bounded{kind: newKind(c, env), timeout: c.Timeout, turn: make(chan struct{}, 1)}
}

// A kind makes attempts, never two at once. An attempt may hang in a system call.
type kind interface {
	attempt(ctx context.Context) error
	// late is the result of an attempt that has not ended within the timeout.
	late(timeout time.Duration) error
}

func newKind(c config.Check, env Env) kind {
	switch {
	case c.Systemd != nil:
		return newSystemd(*c.Systemd, env.Systemd)
	case c.HTTP != nil:
		return newHTTP(*c.HTTP)
	case c.TCP != nil:
		return tcpCheck{endpoint{"tcp", c.TCP.Address}}
	case c.GRPC != nil:
		return newGRPC(*c.GRPC)
	case c.DNS != nil:
		return dnsCheck{*c.DNS}
	case c.File != nil:
		return fileCheck(*c.File)
	case c.Disk != nil:
		return newDisk(*c.Disk, env.DiskWriter)
	case c.CSI != nil:
		return newCSI(*c.CSI, env.Cluster)
	case c.Exec != nil:
		return &execCheck{ExecCheck: *c.Exec}

	}
	return unusable("this is not a check of the host")
}

// unusable stands in for a check that lacks something that it needs.
type unusable string

func (u unusable) attempt(context.Context) error { return unknownf("%s", string(u)) }
func (u unusable) late(time.Duration) error      { return unknownf("%s", string(u)) }

// Unknown reports whether an attempt's error says nothing about the health of the thing checked.
func Unknown(err error) bool {
	_, ok := errors.AsType[unknownError](err)
	return ok
}

type unknownError struct{ error }

func (e unknownError) Unwrap() error { return e.error }

func unknownf(format string, args ...any) error { return unknownError{fmt.Errorf(format, args...)} }

// bounded gives a kind its timeout and makes its reasons fit to publish.
type bounded struct {
	kind    kind
	timeout time.Duration
	// turn is held for as long as an attempt runs. So one that is stuck in the kernel costs one thread, not one a call.
	turn chan struct{}
}

func (b *bounded) Check(ctx context.Context) error {
	limited, cancel := context.WithTimeout(ctx, b.timeout)
	defer cancel()
	err := b.run(limited)
	switch {
	case err == nil:
		return nil
	case expired(ctx):
		err = unknownf("the check was interrupted")
	case expired(limited):
		// What a library says of a deadline depends on where it was at the time.
		err = b.kind.late(b.timeout)
	}
	return reasonError{err}
}

func (b *bounded) run(ctx context.Context) error {
	select {
	case b.turn <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	result := make(chan error, 1)
	go func() {
		defer func() { <-b.turn }()
		result <- b.kind.attempt(ctx)
	}()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// expired also reads the clock, because a socket's deadline can fire before the context's own timer.
func expired(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return ctx.Err() != nil || (ok && !time.Now().Before(deadline))
}

// Close ends the child process, if the check has one.
func (b *bounded) Close() error {
	// An attempt that was given up may still be killing its processes, and the program may be about to exit.
	select {
	case b.turn <- struct{}{}:
		<-b.turn
	case <-time.After(100 * time.Millisecond):
	}
	if closer, ok := b.kind.(io.Closer); ok {
		return closer.Close()
	}
	return nil
}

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

// A Checker makes one attempt for each call of Check. A nil error is a pass. Otherwise the error's text is the reason: one
// line, which stays the same for as long as the fault lasts.
type Checker interface {
	Check(ctx context.Context) error
}

// Env is what checks need from outside.
type Env struct {
	Systemd Units
	// Cluster is nil where there are no credentials.
	Cluster Cluster
	// DiskWriter is the command line of a program that calls ServeDiskWrites. The directory is appended as its last
	// argument.
	DiskWriter []string
}

// Units reads the state of systemd's units.
type Units interface {
	State(ctx context.Context, unit string) (systemd.UnitState, error)
}

// Cluster reads this node's objects from the API server. Any error makes an attempt's result unknown.
type Cluster interface {
	// Node is called at each attempt, so it should answer from a cache. Callers do not modify the result.
	Node(ctx context.Context) (*corev1.Node, error)
	// CSINode makes a request, so it is called sparingly.
	CSINode(ctx context.Context) (*storagev1.CSINode, error)
}

// New returns the Checker for a valid check. Its Check returns within c.Timeout, even if the attempt hangs, and is safe for
// concurrent use. The Checker is also an io.Closer, and the caller must close it.
func New(c config.Check, env Env) Checker {
	return &bounded{kind: newKind(c, env), timeout: c.Timeout, turn: make(chan struct{}, 1)}
}

// A kind implements one kind of check. attempt is never called concurrently, and may hang in a system call.
type kind interface {
	attempt(ctx context.Context) error
	// late returns the result for an attempt that has not ended within the timeout.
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

// unusable replaces a check that cannot run here. Its result is always unknown, with this text as the reason.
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

// bounded wraps a kind, enforces its timeout, and makes its reasons safe to publish.
type bounded struct {
	kind    kind
	timeout time.Duration
	// turn is held while an attempt runs, so an attempt that is stuck in the kernel costs one thread, not one for each call.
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
		// A library's timeout error depends on which step was interrupted, so it is replaced with a stable reason.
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

// expired reports whether ctx has ended. It also reads the clock, because a socket's deadline can fire before the context's
// timer.
func expired(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return ctx.Err() != nil || (ok && !time.Now().Before(deadline))
}

// Close ends the child process, if the check has one.
func (b *bounded) Close() error {
	// Wait briefly: an attempt that timed out may still be killing its processes, and nodeinit may be about to exit.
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

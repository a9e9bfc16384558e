package download

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/rpc"
	"os"
	"runtime/debug"
	"sync"
	"time"
	"unsafe"

	"github.com/containerd/containerd/v2/core/leases"
	"github.com/containerd/log"
	"golang.org/x/sync/semaphore"
	"golang.org/x/sys/unix"
)

// hangLimit is how long a child that has stopped running can keep kubelet waiting for its locks.
const hangLimit = 4 * time.Second

// memoryLimit is the Go runtime's soft memory limit in the child process.
const memoryLimit = 96 << 20

// Serve is the main function of the child process. It returns when the parent closes the connection, or dies.
func Serve(userAgent string, parent io.ReadWriteCloser) error {
	if err := dieIfStopped(); err != nil {
		return fmt.Errorf("cannot set a timer: %w", err)
	}
	debug.SetMemoryLimit(memoryLimit)
	log.L.Logger.SetOutput(io.Discard)
	server := rpc.NewServer()
	d := &downloader{userAgent: userAgent, room: semaphore.NewWeighted(maxSpooled), limits: map[string]*limit{}, layers: map[layerKey]*sharedLayer{}}
	if err := server.Register(&Service{downloader: d, images: map[int]*image{}}); err != nil {
		return err
	}
	gone := make(chan struct{})
	go server.ServeConn(untilEOF{parent, gone})
	<-gone
	return nil
}

// untilEOF signals the end of the connection. rpc.ServeConn cannot be used for that, because it first waits for the running
// calls.
type untilEOF struct {
	io.ReadWriteCloser
	gone chan struct{}
}

func (c untilEOF) Read(p []byte) (int, error) {
	n, err := c.ReadWriteCloser.Read(p)
	if err != nil {
		c.gone <- struct{}{}
	}
	return n, err
}

// dieIfStopped sets a kernel timer that kills this process unless a goroutine keeps resetting it. Unlike a watchdog in the
// parent, the timer also works when both processes are stopped.
func dieIfStopped() error {
	event := struct {
		value          uintptr
		signal, notify int32
		_              [48]byte
	}{signal: int32(unix.SIGKILL)}
	var timer int32
	if _, _, errno := unix.Syscall(unix.SYS_TIMER_CREATE, unix.CLOCK_MONOTONIC, uintptr(unsafe.Pointer(&event)), uintptr(unsafe.Pointer(&timer))); errno != 0 {
		return os.NewSyscallError("timer_create", errno)
	}
	reset := func() {
		limit := unix.ItimerSpec{Value: unix.NsecToTimespec(int64(hangLimit))}
		_, _, _ = unix.Syscall6(unix.SYS_TIMER_SETTIME, uintptr(timer), 0, uintptr(unsafe.Pointer(&limit)), 0, 0, 0) // The arguments are fixed, and valid.
	}
	// The timer must run before the first answer, at which the parent's own deadline ends.
	reset()
	go func() {
		for range time.Tick(hangLimit / 10) {
			reset()
		}
	}()
	return nil
}

// Service is the RPC service that the parent calls. The methods of Download describe each action.
type Service struct {
	downloader *downloader

	mu     sync.Mutex
	images map[int]*image
	opened int
}

// A Result is the answer to any call.
type Result struct {
	ID         int
	Layers     []Layer
	Complete   bool
	Downloaded int64

	Failure   string
	Throttled *Throttled
}

func (r *Result) fail(err error) {
	if err != nil {
		r.Failure = err.Error()
		r.Throttled, _ = errors.AsType[*Throttled](err)
	}
}

// Open registers a download. It never blocks, so the parent always learns the ID that it must close.
func (s *Service) Open(request Request, result *Result) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	ctx, cancel := context.WithCancel(leases.WithLease(context.Background(), request.Lease))
	s.opened++
	s.images[s.opened], result.ID = &image{downloader: s.downloader, Request: request, ctx: ctx, close: cancel}, s.opened
	return nil
}

// A Call asks for an action on an open download.
type Call struct {
	ID     int
	Action Action
}

// An Action is one of Download's methods.
type Action int

const (
	resolve Action = iota
	start
	awaitFirst
	await
	stop
	progress
	leave
)

// Do runs one action. Some actions block until the download has progressed.
func (s *Service) Do(call Call, result *Result) error {
	s.mu.Lock()
	i := s.images[call.ID]
	if call.Action == leave {
		delete(s.images, call.ID)
	}
	s.mu.Unlock()
	if i == nil {
		return errors.New("the download has been closed")
	}
	var err error
	switch call.Action {
	case resolve:
		result.Layers, err = i.resolve()
	case start:
		i.start()
	case awaitFirst:
		err = i.awaitFirst()
	case await:
		result.Complete, err = i.await()
	case stop:
		i.stop()
	case progress:
		result.Downloaded = i.downloaded()
	case leave:
		i.close()
		i.leave()
	}
	result.fail(err)
	return nil
}

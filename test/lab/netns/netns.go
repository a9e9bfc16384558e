// Package netns makes named network namespaces, and runs code and programs in them.
package netns

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

const dir = "/run/netns"

// Namespace is a network namespace, by the name that `ip netns` shows.
type Namespace string

// WithPrefix lists the namespaces whose names start with prefix.
func WithPrefix(prefix string) []Namespace {
	entries, _ := os.ReadDir(dir) // The folder appears with the first namespace.
	var found []Namespace
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), prefix) {
			found = append(found, Namespace(entry.Name()))
		}
	}
	return found
}

// Create makes the namespace, with loopback and nothing else.
func (ns Namespace) Create() error {
	if _, err := ip("", "netns", "add", string(ns)); err != nil {
		return err
	}
	return ns.IP("link set lo up")
}

// IP runs commands of ip(8) in the namespace.
func (ns Namespace) IP(commands ...string) error {
	_, err := ip(strings.Join(commands, "\n")+"\n", "-netns", string(ns), "-batch", "-")
	return err
}

// Delete ends the processes in the namespace and removes it.
func (ns Namespace) Delete() error {
	pids, listErr := ip("", "netns", "pids", string(ns))
	for _, field := range strings.Fields(pids) {
		// This process is listed while its main thread is inside Do.
		if pid, err := strconv.Atoi(field); err == nil && pid != os.Getpid() {
			_ = unix.Kill(pid, unix.SIGKILL) // It may have ended since.
		}
	}
	if _, err := ip("", "netns", "delete", string(ns)); err != nil {
		return errors.Join(listErr, err)
	}
	return nil
}

// Do calls f on a thread that is in the namespace. Sockets that f opens, and programs that it starts, stay there.
func (ns Namespace) Do(f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := os.Open("/proc/thread-self/ns/net")
	if err != nil {
		return err
	}
	defer home.Close()
	target, err := os.Open(filepath.Join(dir, string(ns)))
	if err != nil {
		return err
	}
	defer target.Close()
	if err := unix.Setns(int(target.Fd()), unix.CLONE_NEWNET); err != nil {
		return fmt.Errorf("cannot enter network namespace %s: %w", ns, err)
	}
	defer func() {
		if err := unix.Setns(int(home.Fd()), unix.CLONE_NEWNET); err != nil {
			panic(fmt.Sprintf("cannot leave network namespace %s: %v", ns, err))
		}
	}()
	return f()
}

// Dial connects from inside the namespace. The host must be an IP address: to resolve a name, Go would change threads.
func (ns Namespace) Dial(ctx context.Context, network, address string) (conn net.Conn, err error) {
	host, _, _ := net.SplitHostPort(address)
	if net.ParseIP(host) == nil {
		return nil, fmt.Errorf("cannot dial %q in the lab: give an IP address and a port", address)
	}
	err = ns.Do(func() error {
		conn, err = new(net.Dialer).DialContext(ctx, network, address)
		return err
	})
	return conn, err
}

// Listen serves TCP inside the namespace.
func (ns Namespace) Listen(address string) (listener net.Listener, err error) {
	err = ns.Do(func() error {
		listener, err = net.Listen("tcp", address)
		return err
	})
	return listener, err
}

// Process is a program that ends, at the latest, when this one does.
type Process struct {
	*os.Process
	// Done is closed when the program has ended.
	Done <-chan struct{}
}

// Start runs cmd in the namespace, in a session of its own so that Ctrl-C reaches only the lab.
func (ns Namespace) Start(cmd *exec.Cmd) (*Process, error) {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Setsid = true
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
	started, done := make(chan error), make(chan struct{})
	go func() {
		// The death signal follows the thread that forked, so that thread must outlive the program.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(done)
		err := ns.Do(cmd.Start)
		started <- err
		if err == nil {
			_ = cmd.Wait() // The outcome is in cmd.ProcessState.
		}
	}()
	if err := <-started; err != nil {
		return nil, fmt.Errorf("cannot start %s: %w", cmd.Path, err)
	}
	return &Process{Process: cmd.Process, Done: done}, nil
}

// Running reports whether the program has been started and has not ended.
func (p *Process) Running() bool {
	if p == nil {
		return false
	}
	select {
	case <-p.Done:
		return false
	default:
		return true
	}
}

// Stop kills the program and waits for it. There is no deadline, since SIGKILL cannot be refused.
func (p *Process) Stop() {
	if p != nil {
		_ = p.Kill() // It may have ended already.
		<-p.Done
	}
}

func ip(stdin string, args ...string) (string, error) {
	cmd := exec.Command("ip", args...)
	cmd.Stdin = strings.NewReader(stdin)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // A second Ctrl-C must not cut a clean-up short.
	out, err := cmd.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("cannot run ip %s: %w: %s", strings.Join(args, " "), err, out)
	}
	return string(out), nil
}

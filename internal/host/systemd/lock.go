package systemd

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// ErrLocked means that another nodeinit holds the lock.
var ErrLocked = errors.New("another nodeinit is running")

// Lock takes the lock at path without waiting, and makes its directory if need be.
// The kernel frees the lock if the process dies. Keep release until it is
// called: the lock goes when the garbage collector closes its file.
func Lock(path string) (release func(), err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("cannot lock %s: %w", path, err)
		}
	}()
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	// The file is never removed, or two processes could lock two files of one name.
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	release = func() { _ = file.Close() }
	err = syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
	if errors.Is(err, syscall.EWOULDBLOCK) {
		err = ErrLocked
		text, _ := readSmall(path) // empty if the holder is only just starting
		if pid, parseErr := strconv.Atoi(strings.TrimSpace(text)); parseErr == nil {
			err = fmt.Errorf("%w as process %d", ErrLocked, pid)
		}
	}
	if err != nil {
		release()
		return nil, err
	}
	// The pid is only for that message, so a full disk must not fail the lock.
	if file.Truncate(0) == nil {
		_, _ = fmt.Fprintln(file, os.Getpid())
	}
	return release, nil
}

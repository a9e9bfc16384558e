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

// Lock takes the lock at path without waiting, and creates its directory if necessary. The kernel frees the lock if the
// process dies. The caller must keep a reference to release: otherwise the garbage collector closes the file, which frees
// the lock.
func Lock(path string) (release func(), err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("cannot lock %s: %w", path, err)
		}
	}()
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	// The file is never removed. Otherwise two processes could each lock a different file of the same name.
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
	// The PID is only used in the error above, so a failure to write it, as on a full disk, is ignored.
	if file.Truncate(0) == nil {
		_, _ = fmt.Fprintln(file, os.Getpid())
	}
	return release, nil
}

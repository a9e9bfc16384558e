package check

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

// ServeDiskWrites is the child's side of a disk check. For each byte on requests it writes to dir, and
// answers with a line: empty, or the error. It holds nothing open in between, and returns at EOF.
func ServeDiskWrites(dir string, requests io.Reader, answers io.Writer) error {
	for in := bufio.NewReader(requests); ; {
		if _, err := in.ReadByte(); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("cannot read a request: %w", err)
		}
		var answer string
		if err := writeAndSync(dir); err != nil {
			answer = oneLine(cause(err).Error(), maxQuote)
		}
		if _, err := io.WriteString(answers, answer+"\n"); err != nil {
			return fmt.Errorf("cannot answer a request: %w", err)
		}
	}
}

func writeAndSync(dir string) error {
	f, err := openNameless(dir)
	if err != nil {
		return err
	}
	// A whole block, since some file systems keep less than that in the inode.
	if _, err = f.Write(make([]byte, 4096)); err == nil {
		err = f.Sync()
	}
	return errors.Join(err, f.Close())
}

// openNameless opens a file that is gone once it is closed, however the process ends.
func openNameless(dir string) (*os.File, error) {
	f, err := os.OpenFile(dir, os.O_WRONLY|unix.O_TMPFILE, 0o600)
	if !errors.Is(err, syscall.EOPNOTSUPP) && !errors.Is(err, syscall.EISDIR) {
		return f, err
	}
	return openAndUnlink(dir)
}

// openAndUnlink is for NFS and the other file systems that lack O_TMPFILE. The name is random, because nodes may share one.
func openAndUnlink(dir string) (*os.File, error) {
	f, err := os.CreateTemp(filepath.Clean(dir), ".nodeinit-check-")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(f.Name()); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

package check

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/nodeinit/nodeinit/internal/input"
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
			answer = input.Line(cause(err).Error(), maxQuote)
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
	// Write a whole block, because some file systems keep smaller files in the inode.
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

// openAndUnlink is for NFS and other file systems that lack O_TMPFILE. The file's name is fixed, so that a writer removes
// the file of an earlier writer that was killed. The name includes the host name, because nodes may share a directory.
func openAndUnlink(dir string) (f *os.File, err error) {
	host, _ := os.Hostname()
	name := filepath.Join(dir, ".nodeinit-check-"+host)
	// Another check of the same directory may take the name at the same moment.
	for range 10 {
		f, err = os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil && !errors.Is(err, fs.ErrExist) {
			return nil, err
		}
		if err := os.Remove(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
			_ = f.Close()
			return nil, err
		}
		if err == nil {
			break
		}
	}
	return f, err
}

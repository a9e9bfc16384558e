package check

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/nodeinit/nodeinit/internal/config"
)

type diskCheck struct {
	config.DiskCheck
	writer *diskWriter
}

func newDisk(c config.DiskCheck, writer []string) kind {
	if c.Write && len(writer) == 0 {
		return unusable("cannot write to " + c.Path + ": no program was named to do it")
	}
	return diskCheck{c, &diskWriter{argv: append(slices.Clone(writer), c.Path)}}
}

// attempt does the write last, so that it never writes to the underlying disk when a mount is missing.
func (c diskCheck) attempt(ctx context.Context) error {
	// Statfs comes first, because it also triggers an automount.
	var fs unix.Statfs_t
	err := unix.Statfs(c.Path, &fs)
	for errors.Is(err, unix.EINTR) { // On network file systems, the Go runtime's own signals can interrupt the call.
		err = unix.Statfs(c.Path, &fs)
	}
	if err != nil {
		return pathProblem(c.Path, err)
	}
	if c.Mounted {
		if mounted, err := mountinfo.Mounted(c.Path); err != nil {
			return pathProblem(c.Path, err)
		} else if !mounted {
			return fmt.Errorf("nothing is mounted at %s; see findmnt --target %[1]s", c.Path)
		}
	}
	if err := c.room(&fs); err != nil || !c.Write {
		return err
	}
	if info, err := os.Stat(c.Path); err == nil && !info.IsDir() {
		return fmt.Errorf("%s is not a directory; name one on the mounted disk", c.Path)
	}
	refusal, err := c.writer.write(ctx)
	switch {
	case err != nil:
		return unknownf("cannot run the process that writes to %s: %w", c.Path, err)
	case refusal != "":
		return fmt.Errorf("cannot write to %s: %s; see dmesg", c.Path, refusal)
	}
	return nil
}

// room checks the free space and inodes. As in kubelet, the blocks that are reserved for root do not count as free.
func (c diskCheck) room(fs *unix.Statfs_t) error {
	switch block := uint64(fs.Frsize); {
	case !c.MinFree.Met(fs.Bavail*block, fs.Blocks*block):
		return fmt.Errorf("%s has less than %s of free space; see df -h %[1]s", c.Path, c.MinFree)
	case fs.Files > 0 && !c.MinFreeInodes.Met(fs.Ffree, fs.Files): // btrfs has no fixed number of inodes, and reports 0.
		return fmt.Errorf("%s has less than %s of free inodes; see df -i %[1]s", c.Path, c.MinFreeInodes)
	}
	return nil
}

func (c diskCheck) late(timeout time.Duration) error { return hung(c.Path, timeout) }

func (c diskCheck) Close() error {
	c.writer.close()
	return nil
}

package lab

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// AttachDisk gives the node an empty ext4 disk, and returns its device, /dev/NAME. Mounting it is up to the caller.
// The device is there again as soon as PowerOn returns.
func (n *Node) AttachDisk(ctx context.Context, name string, size int64) (string, error) {
	if err := errors.Join(need("mkfs.ext4", "e2fsprogs"), need("losetup", "mount")); err != nil {
		return "", err
	}
	image := filepath.Join(n.dir, name+".disk")
	err := n.cluster.lab.whileOpen(func() error {
		file, err := os.OpenFile(image, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
		if err != nil {
			return err
		}
		if err := errors.Join(file.Truncate(size), file.Close()); err != nil {
			return err
		}
		if _, err := output(exec.CommandContext(ctx, "mkfs.ext4", "-q", image)); err != nil {
			return err
		}
		_, err = output(exec.CommandContext(ctx, "losetup", "--find", image))
		return err
	})
	if err == nil && n.Running() {
		err = n.makeDiskDevices(ctx)
	}
	return "/dev/" + name, err
}

// makeDiskDevices does udev's work, since a node has none.
func (n *Node) makeDiskDevices(ctx context.Context) error {
	return eachDisk(n.dir, func(name, loop string) error {
		var stat unix.Stat_t
		if err := unix.Stat(loop, &stat); err != nil {
			return err
		}
		_, err := n.Output(ctx, "sh", "-c", `test -b "$1" || mknod "$1" b "$2" "$3"`, "sh",
			"/dev/"+name, fmt.Sprint(unix.Major(stat.Rdev)), fmt.Sprint(unix.Minor(stat.Rdev)))
		return err
	})
}

func detachDisks(nodeDir string) error {
	return eachDisk(nodeDir, func(_, loop string) error {
		_, err := output(exec.Command("losetup", "--detach", loop))
		return err
	})
}

// eachDisk finds loop devices by the files behind them, so it can never take someone else's for the node's.
func eachDisk(nodeDir string, f func(name, loop string) error) error {
	images, err := filepath.Glob(filepath.Join(nodeDir, "*.disk"))
	for _, image := range images {
		loops, listErr := output(exec.Command("losetup", "--list", "--noheadings", "--output=NAME", "--associated", image))
		err = errors.Join(err, listErr)
		for _, loop := range strings.Fields(loops) {
			err = errors.Join(err, f(strings.TrimSuffix(filepath.Base(image), ".disk"), loop))
		}
	}
	return err
}

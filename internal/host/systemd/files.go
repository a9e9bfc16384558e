package systemd

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	rootfs "github.com/containerd/continuity/fs"
)

const maxFileSize = 1 << 20

// File is a file to write, or a symbolic link if Link is set.
type File struct {
	Path, Content, Link string
	Program             bool
}

// apply puts f in place in one step, unless it is there already.
func (f File) apply(root string) (changed bool, err error) {
	name, err := entryPath(root, f.Path)
	if err != nil || f.isAt(name) {
		return false, err
	}
	if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
		return false, err
	}
	// systemd passes over hidden files, so it never sees a half-written one.
	temp := filepath.Join(filepath.Dir(name), ".nodeinit-"+rand.Text())
	if f.Link != "" {
		err = os.Symlink(f.Link, temp)
	} else {
		err = f.writeSynced(temp)
	}
	if err == nil {
		err = os.Rename(temp, name)
	}
	if err != nil {
		_ = os.Remove(temp) // it may never have been made
	}
	return err == nil, err
}

func (f File) isAt(name string) bool {
	if link, err := os.Readlink(name); err == nil || f.Link != "" {
		return link == f.Link
	}
	content, err := readSmall(name)
	return err == nil && content == f.Content
}

func (f File) writeSynced(name string) error {
	mode := os.FileMode(0o644)
	if f.Program {
		mode = 0o755
	}
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = file.WriteString(f.Content)
	return errors.Join(err, file.Chmod(mode), file.Sync(), file.Close())
}

// targetPath follows path's links as if root were "/". An image's absolute
// links must not lead to the build machine's files.
func targetPath(root, path string) (string, error) {
	return rootfs.RootPath(cmp.Or(root, "/"), path)
}

// entryPath is targetPath without following the last element.
func entryPath(root, path string) (string, error) {
	dir, err := targetPath(root, filepath.Dir(path))
	return filepath.Join(dir, filepath.Base(path)), err
}

// readBelow reads a file below root. A link to /dev/null reads as empty.
func readBelow(root, path string) (string, error) {
	name, err := targetPath(root, path)
	if err != nil || name == filepath.Join(root, os.DevNull) {
		return "", err
	}
	return readSmall(name)
}

// readSmall refuses a pipe or a huge file: all of boot waits for a generator.
func readSmall(name string) (string, error) {
	info, err := os.Stat(name)
	if err != nil {
		return "", err
	}
	if !info.Mode().IsRegular() || info.Size() > maxFileSize {
		return "", fmt.Errorf("%s is not a regular file of at most 1 MiB", name)
	}
	data, err := os.ReadFile(name)
	return string(data), err
}

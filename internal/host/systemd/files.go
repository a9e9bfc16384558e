package systemd

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"

	rootfs "github.com/containerd/continuity/fs"
	"github.com/google/renameio/v2"
)

const maxFileSize = 1 << 20

// File is a file to write, or a symbolic link if Link is set.
type File struct {
	Path, Content, Link string
	Program             bool
}

// apply writes f atomically below root, unless it already has the right content and, if it is a program, can be run.
func (f File) apply(root string) (changed bool, err error) {
	name, err := entryPath(root, f.Path)
	if err != nil || f.isAt(name) {
		return false, err
	}
	if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
		return false, err
	}
	// renameio's temporary files are hidden, and systemd ignores hidden files, so it never reads a half-written file.
	if f.Link != "" {
		err = renameio.Symlink(f.Link, name)
	} else {
		err = f.write(name)
	}
	return err == nil, err
}

func (f File) isAt(name string) bool {
	if link, err := os.Readlink(name); err == nil || f.Link != "" {
		return link == f.Link
	}
	if info, err := os.Stat(name); err != nil || f.Program && info.Mode()&0o100 == 0 {
		return false
	}
	content, err := readSmall(name)
	return err == nil && content == f.Content
}

// write does not use renameio.WriteFile, which would keep the mode of the file that it replaces.
func (f File) write(name string) error {
	mode := os.FileMode(0o644)
	if f.Program {
		mode = 0o755
	}
	file, err := renameio.NewPendingFile(name, renameio.WithTempDir(filepath.Dir(name)), renameio.WithStaticPermissions(mode))
	if err != nil {
		return err
	}
	defer func() { _ = file.Cleanup() }() // After the rename, there is nothing to clean up.
	if _, err := file.WriteString(f.Content); err != nil {
		return err
	}
	return file.CloseAtomicallyReplace()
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

// readSmall reads a regular file of limited size. It refuses a pipe or a huge file, because the whole boot waits for a
// generator.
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

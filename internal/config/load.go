package config

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/nodeinit/nodeinit/internal/input"
)

// File is where a configuration comes from.
type File struct {
	Path string
	// Required makes a missing file an error, not the defaults.
	Required bool
}

// FileAt returns the file at path, or at DefaultPath if path is empty. A file at any other path must exist:
// a mistyped path would otherwise pass for a config with no checks.
func FileAt(path string, required bool) File {
	path = cmp.Or(path, DefaultPath)
	return File{path, required || path != DefaultPath}
}

// Load returns the config and the file's text, which is nil if there is no file. It reads once, since the file may be a pipe.
// Mistakes in the file are returned as an *Error.
func (f File) Load() (Config, []byte, error) {
	cfg, text, err := load(f.Path, f.Required)
	return cfg, text, input.Invalid(err)
}

func load(path string, required bool) (Config, []byte, error) {
	data, err := readFile(path)
	if err == nil {
		cfg, err := Parse(path, data)
		return cfg, data, err
	}
	if errors.Is(err, fs.ErrNotExist) {
		// A link shows that a file was meant to be here, perhaps on a disk that is not mounted.
		if link := danglingLink(path); link != "" {
			return Config{}, nil, fmt.Errorf("cannot read %s: the symbolic link %s leads nowhere; restore its target or remove it", path, link)
		}
		if !required {
			return Default(), nil, nil
		}
	}
	return Config{}, nil, fmt.Errorf("cannot read %s: %w; name a readable YAML file with --config", path, input.WithoutPath(err))
}

func readFile(path string) ([]byte, error) {
	// Without O_NONBLOCK, opening a pipe that has no writer never returns.
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, maxSize+1))
}

// danglingLink returns path, or the directory above it, if that is a symbolic link whose target is missing. Otherwise it returns "".
func danglingLink(path string) string {
	for ; path != filepath.Dir(path); path = filepath.Dir(path) {
		if _, err := os.Lstat(path); err != nil {
			continue
		}
		if _, err := os.Stat(path); err != nil {
			return path
		}
		break
	}
	return ""
}

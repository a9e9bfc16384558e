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

	"github.com/nodeinit/nodeinit/internal/text/invalid"
	"github.com/nodeinit/nodeinit/internal/text/textfile"
)

// File is where a configuration comes from.
type File struct {
	Path string
	// Required makes a missing file an error, not the defaults.
	Required bool
}

// FileAt is the default file if path is empty. Any other must exist: a mistyped path would otherwise pass for a config with no checks.
func FileAt(path string, required bool) File {
	path = cmp.Or(path, DefaultPath)
	return File{path, required || path != DefaultPath}
}

// Load also returns the file as it is written, or nil if there is none. It reads once, since the file may be a pipe.
// Mistakes in the file are returned as an *Error.
func (f File) Load() (Config, []byte, error) {
	cfg, text, err := load(f.Path, f.Required)
	return cfg, text, invalid.Input(err)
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
	return Config{}, nil, fmt.Errorf("cannot read %s: %w; name a readable YAML file with --config", path, textfile.WithoutPath(err))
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

// danglingLink returns path, or the directory above it, that is a link to nothing.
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

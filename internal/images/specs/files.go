package specs

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/nodeinit/nodeinit/internal/input"
)

// pipeTimeout bounds the wait for a pipe that is named as a file, as by a shell's <(helm template ...).
const pipeTimeout = time.Minute

var errTooLarge = fmt.Errorf("the manifests come to more than %d MiB; give only those that hold DaemonSets", maxSize>>20)

// A source is a file to read, or standard input. named is true if the user named it directly, and false if it was found in a
// directory or by a glob.
type source struct {
	path         string
	named, stdin bool
}

// pattern adds a path to the files to read. If no file has exactly that name, the path is expanded as a glob.
func (r *reader) pattern(path string) {
	if _, err := os.Lstat(path); err == nil || !strings.ContainsAny(path, "*?[") {
		r.path(path, true)
		return
	}
	matches, err := filepath.Glob(path)
	// As in a shell, a wildcard leaves out hidden entries.
	matches = slices.DeleteFunc(matches, func(match string) bool { return hidden(match) && !hidden(path) })
	if err != nil {
		r.fail(path, "%w; close each [, or escape it with a backslash", err)
	} else if len(matches) == 0 {
		r.fail(path, "no file matches; check the pattern")
	}
	for _, match := range matches {
		r.path(match, false)
	}
}

// path adds a file, or the manifests in a directory, to the files to read. named is as in source.
func (r *reader) path(path string, named bool) {
	switch info, err := os.Stat(path); {
	case r.stopped:
		return
	case err != nil: // load reports the error later.
	case info.IsDir():
		r.directory(path)
		return
	default:
		if r.listed += info.Size(); r.listed > maxSize {
			r.fail(path, "%w", errTooLarge)
			r.stopped = true
		}
	}
	r.found = append(r.found, source{path: path, named: named})
}

// directory adds the manifests below a directory. It follows symbolic links, because a mounted ConfigMap consists of links.
// Their targets are in a hidden directory, so each file is read once.
func (r *reader) directory(path string) {
	resolved, err := filepath.EvalSymlinks(path)
	if err == nil && r.directories[resolved] {
		return
	}
	r.directories[resolved] = true
	for _, below := range r.list(path) {
		if info, err := os.Stat(below); err == nil && info.IsDir() || slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(below))) {
			r.path(below, false)
		}
	}
}

// list returns the paths in a directory that are not hidden, sorted.
func (r *reader) list(directory string) (paths []string) {
	entries, err := os.ReadDir(directory)
	if err != nil {
		r.fail(directory, "%w", unreadable(err))
	}
	for _, entry := range entries {
		if !hidden(entry.Name()) {
			paths = append(paths, filepath.Join(directory, entry.Name()))
		}
	}
	return paths
}

func hidden(path string) bool { return strings.HasPrefix(filepath.Base(path), ".") }

// load returns a file's bytes. Only a file that the user named directly may be a pipe.
func (r *reader) load(in source, stdin io.Reader) ([]byte, error) {
	if in.stdin && stdin == nil {
		return nil, errors.New(`there is none here; name a file in place of "-"`)
	} else if in.stdin {
		// No deadline: a person may be typing, or helm may be fetching a chart.
		return r.readAll(stdin)
	}
	// Opening a device can have side effects, so check the file's type first.
	info, err := os.Stat(in.path)
	if err != nil {
		return nil, unreadable(err)
	}
	pipe := in.named && info.Mode().Type() == fs.ModeNamedPipe
	if !pipe && !info.Mode().IsRegular() {
		return nil, errors.New("it is a pipe, socket or device; manifests must be regular files")
	}
	// Without O_NONBLOCK, opening a pipe that has no writer never returns.
	f, err := os.OpenFile(in.path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, unreadable(err)
	}
	defer f.Close()
	_ = f.SetReadDeadline(time.Now().Add(pipeTimeout)) // This fails for a regular file, which needs no deadline.
	data, err := r.readAll(f)
	if err == nil && pipe && len(data) == 0 {
		return nil, errors.New("nothing was written to this pipe; start its writer first, or use standard input")
	}
	return data, err
}

func (r *reader) readAll(from io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(from, maxSize+1-r.read))
	if r.read += int64(len(data)); err != nil {
		return nil, unreadable(err)
	} else if r.read > maxSize {
		return nil, errTooLarge
	}
	return data, nil
}

func unreadable(err error) error {
	return fmt.Errorf("%w; name a readable manifest or a directory of them", input.WithoutPath(err))
}

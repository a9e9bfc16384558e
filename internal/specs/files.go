package specs

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// pipeTimeout bounds the wait for a pipe that is named as a file, as by a shell's <(helm template ...).
const pipeTimeout = time.Minute

// input is a file to read, which was named outright or else found, or standard input.
type input struct {
	path         string
	named, stdin bool
}

func (r *reader) stdin(stdin io.Reader) {
	at := place{file: "standard input"}
	if stdin == nil {
		r.fail(at, `there is none here; name a file in place of "-"`)
	} else if data, ok := r.load(at, stdin, 0); ok {
		// No deadline: a person may be typing, or helm may be fetching a chart.
		r.content(at, data, true)
	}
}

// pattern lists a path, or what it matches if nothing has that very name.
func (r *reader) pattern(path string) {
	if _, err := os.Lstat(path); err == nil || !strings.ContainsAny(path, "*?[") {
		r.path(path, true)
		return
	}
	matches, err := filepath.Glob(path)
	if err != nil {
		r.fail(place{file: path}, "%w; close each [, or escape it with a backslash", err)
		return
	}
	found := false
	for _, match := range matches {
		// As in a shell, a wildcard leaves out hidden entries.
		if !hidden(filepath.Base(match)) || hidden(filepath.Base(path)) {
			found = true
			r.path(match, false)
		}
	}
	if !found {
		r.fail(place{file: path}, "no file matches; check the pattern")
	}
}

// path lists a file or folder that was named outright, or else found.
func (r *reader) path(path string, named bool) {
	if r.stopped {
		return
	}
	switch info, err := os.Stat(path); {
	case err != nil: // Reading it will say so.
	case info.IsDir():
		r.folder(path)
		return
	case info.Size() <= maxFile:
		if r.listed += info.Size(); r.listed > maxTotal {
			r.stopTooMuch(place{file: path})
		}
	}
	r.found = append(r.found, input{path: path, named: named})
}

func (r *reader) stopTooMuch(at place) {
	r.stop(at, "the files come to more than %d MiB; name only those that hold DaemonSets", maxTotal>>20)
}

// folder follows links, of which a mounted ConfigMap is made. Their targets are hidden, so each is read once.
func (r *reader) folder(path string) {
	resolved, err := filepath.EvalSymlinks(path)
	if err != nil {
		r.failPath(path, err)
		return
	}
	if r.folders[resolved] {
		return
	}
	r.folders[resolved] = true
	defer delete(r.folders, resolved)

	for _, below := range r.list(path) {
		switch strings.ToLower(filepath.Ext(below)) {
		case ".yaml", ".yml", ".json":
			r.path(below, false)
		default:
			if info, err := os.Stat(below); err == nil && info.IsDir() {
				r.path(below, false)
			}
		}
	}
}

// list returns the paths in a folder that are not hidden, sorted.
func (r *reader) list(folder string) []string {
	entries, err := os.ReadDir(folder)
	if err != nil {
		r.failPath(folder, err)
	}
	if r.entries += len(entries); r.entries > maxEntries {
		r.stop(place{file: folder}, "there are more than %d files and folders; name only those that hold manifests", maxEntries)
		return nil
	}
	var paths []string
	for _, entry := range entries {
		if !hidden(entry.Name()) {
			paths = append(paths, filepath.Join(folder, entry.Name()))
		}
	}
	return paths
}

func hidden(name string) bool { return strings.HasPrefix(name, ".") }

// file returns a file's bytes. Only one that was named outright may be a pipe.
func (r *reader) file(path string, named bool) ([]byte, bool) {
	at := place{file: path}
	// Merely opening a device can set it off, so look first.
	info, err := os.Stat(path)
	if err != nil {
		r.failPath(path, err)
		return nil, false
	}
	pipe := named && info.Mode().Type() == fs.ModeNamedPipe
	if !pipe && !info.Mode().IsRegular() {
		r.fail(at, "it is a pipe, socket or device; manifests must be regular files")
		return nil, false
	}
	// Without O_NONBLOCK, opening a pipe that has no writer never returns.
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		r.failPath(path, err)
		return nil, false
	}
	defer f.Close()
	_ = f.SetReadDeadline(time.Now().Add(pipeTimeout)) // A regular file takes none.
	data, ok := r.load(at, f, info.Size())
	if ok && pipe && len(data) == 0 {
		r.fail(at, "nothing was written to this pipe; start its writer first, or use standard input")
		return nil, false
	}
	return data, ok
}

// load reads within the limits. size is what to expect, or 0.
func (r *reader) load(at place, from io.Reader, size int64) ([]byte, bool) {
	var data bytes.Buffer
	if size <= maxFile {
		data.Grow(int(size) + bytes.MinRead)
		if _, err := data.ReadFrom(io.LimitReader(from, maxFile+1)); err != nil {
			r.failPath(at.file, err)
			return nil, false
		}
	}
	if size > maxFile || data.Len() > maxFile {
		r.fail(at, "it is larger than %d MiB; keep only the DaemonSets in it", maxFile>>20)
		return nil, false
	}
	if r.bytes += data.Len(); r.bytes > maxTotal {
		r.stopTooMuch(at)
		return nil, false
	}
	return data.Bytes(), true
}

func (r *reader) failPath(path string, err error) {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	r.fail(place{file: path}, "%w; name a readable manifest or a folder of them", err)
}

package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"syscall"

	"go.yaml.in/yaml/v3"

	"github.com/nodeinit/nodeinit/internal/yamltext"
)

const (
	// maxSize bounds a file, and also what its aliases expand to.
	maxSize = 1 << 20
	// maxEntries bounds a file's keys and list items, since a dense one's tree is 200 times its size.
	maxEntries = 20_000
)

// Load reads the file at path. If there is none and none is required, it returns the defaults.
// Mistakes in the file are returned as an *Error.
func Load(path string, required bool) (Config, error) {
	cfg, _, err := LoadText(path, required)
	return cfg, err
}

// LoadText is Load, and also returns the file as it is written, or nil if there is none. It reads once, since the file may be a pipe.
func LoadText(path string, required bool) (Config, []byte, error) {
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
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return Config{}, nil, fmt.Errorf("cannot read %s: %w; name a readable YAML file with --config", path, err)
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

// danglingLink returns path, or the folder above it, that is a link to nothing.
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

// Parse reads a configuration and fills in the defaults. It does not touch the host.
// Any error is an *Error that lists every mistake, with name as its file.
func Parse(name string, data []byte) (Config, error) {
	root, problem := document(data)
	if problem != nil {
		return Config{}, &Error{File: name, Problems: []Problem{*problem}}
	}
	// Another version has other keys, so nothing else about such a file is worth saying.
	if problem := foreign(root); problem != nil {
		return Config{}, &Error{File: name, Problems: []Problem{*problem}}
	}

	c := Default()
	d := newDecoder()
	d.decode("", root, reflect.ValueOf(&c).Elem())
	if d.budget < 0 {
		return Config{}, &Error{File: name, Problems: []Problem{{
			Message: "the values come to more than 1 MiB once aliases are expanded; use fewer values or aliases",
		}}}
	}
	if c.Taint.LiftedBy == ByController && !d.has("taint.key") {
		c.Taint.Key = ControllerTaintKey
	}
	c.validate(&d.report)
	if err := d.err(name); err != nil {
		return Config{}, err
	}
	// Only the default can be later, and a short required deadline is no mistake.
	c.Deadline.Optional = min(c.Deadline.Optional, c.Deadline.Required)
	return c, nil
}

// document returns the mapping at the top of the file's only non-empty document.
func document(data []byte) (*yaml.Node, *Problem) {
	const start = `start with the lines "apiVersion: ` + APIVersion + `" and "kind: ` + Kind + `"`
	if len(data) > maxSize {
		return nil, &Problem{Message: "the file is larger than 1 MiB; check that it is nodeinit's configuration"}
	}
	text, problem := plainText(data)
	if problem != nil {
		return nil, problem
	}
	if yamltext.Entries(text) > maxEntries {
		return nil, &Problem{Message: fmt.Sprintf(
			"the file has more than %d keys, list items and commas; shorten its lists, and keep scripts in files of their own", maxEntries)}
	}
	var root *yaml.Node
	for stream := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var doc yaml.Node
		if err := stream.Decode(&doc); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, syntaxProblem(text, err)
		}
		if len(doc.Content) == 0 || isNull(doc.Content[0]) {
			continue
		}
		if root != nil {
			return nil, &Problem{Line: doc.Content[0].Line, Message: "a second document starts here; merge it into the first"}
		}
		root = doc.Content[0]
	}
	switch {
	case root == nil:
		return nil, &Problem{Line: 1, Message: "the file is empty; " + start}
	case root.Kind != yaml.MappingNode:
		return nil, &Problem{Line: root.Line, Message: "the file holds " + describe(root) + ", not keys; " + start}
	}
	return root, nil
}

// foreign reports a document of another version or kind.
func foreign(root *yaml.Node) *Problem {
	entries := newDecoder().entries("", root, 0)
	for _, head := range []struct{ key, want, fix string }{
		{"apiVersion", APIVersion, "write that, or upgrade nodeinit if the file is for a newer one"},
		{"kind", Kind, "write that"},
	} {
		for _, e := range entries {
			value := resolve(e.value)
			if e.name == head.key && value.Kind == yaml.ScalarNode && !isNull(value) && value.Value != head.want {
				return &Problem{Line: e.line, Key: head.key, Message: fmt.Sprintf(
					"%s is not supported: this build reads %s; %s", quote(value.Value), head.want, head.fix)}
			}
		}
	}
	return nil
}

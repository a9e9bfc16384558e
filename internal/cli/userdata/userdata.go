// Package userdata writes the user data that puts nodeinit on a node, in the form that each platform takes.
package userdata

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/nodeinit/nodeinit/internal/host/systemd/syntax"
)

const (
	// MaxSize is EC2's limit, the lowest of the large clouds'.
	MaxSize = 16 << 10
	// DefaultPath is where a download goes.
	DefaultPath = "/usr/local/bin/nodeinit"
)

// A Format is a form of user data.
type Format string

// The formats.
const (
	CloudConfig Format = "cloud-config"
	MIME        Format = "mime"
	Shell       Format = "shell"
	Ignition    Format = "ignition"
)

var formats = map[Format]func(Options, content) string{
	CloudConfig: Options.cloudConfig, MIME: Options.mime, Shell: Options.shell, Ignition: Options.ignition,
}

// Options says what the user data holds.
type Options struct {
	Format Format
	// Config is the file, byte for byte. Without one the node has the defaults.
	Config []byte
	// Binaries is empty if the node's image has nodeinit.
	Binaries []Binary
	// Path is where the binary is, or is put. "" stands for the format's default.
	Path string
	// KubeletUnit is kubelet.unit from the config.
	KubeletUnit string
}

// Render returns the most readable user data that leaves half of MaxSize to the platform's own parts, or else the smallest.
func Render(o Options) ([]byte, error) {
	document := formats[o.Format]
	if document == nil {
		return nil, fmt.Errorf("there is no format %q; use cloud-config, mime, shell or ignition", o.Format)
	}
	var errs []error
	for _, b := range o.Binaries {
		errs = append(errs, b.check())
	}
	if o.Path != "" {
		errs = append(errs, checkPath(o.Path))
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	if size := len(document(o, content{})); size > MaxSize {
		return nil, fmt.Errorf("cannot fit the user data in %d bytes: it takes %d without a config; use a shorter URL", MaxSize, size)
	}
	var text string
	for c := range encodings(o.Config) {
		if next := document(o, c); text == "" || len(next) < len(text) {
			text = next
		}
		if len(text) <= MaxSize/2 {
			break
		}
	}
	if len(text) <= MaxSize {
		return []byte(text), nil
	}
	return nil, fmt.Errorf("cannot fit the user data in %d bytes: it takes %d with the config compressed; "+
		"shorten the config, or put it in the node's image", MaxSize, len(text))
}

func checkPath(path string) error {
	if !isPrintable(path) || strings.Contains(path, "{") {
		return fmt.Errorf("cannot use the path %q in user data: give one in printable ASCII, with no braces", path)
	}
	return syntax.CheckProgram(path)
}

// program returns the command by which the node runs nodeinit.
func (o Options) program() string {
	switch {
	case o.Format == Ignition: // Flatcar's /usr is read-only.
		return cmp.Or(o.Path, "/opt/bin/nodeinit")
	case len(o.Binaries) > 0:
		return cmp.Or(o.Path, DefaultPath)
	}
	return cmp.Or(o.Path, "nodeinit")
}

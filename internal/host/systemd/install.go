// Package systemd has everything that nodeinit does with systemd: its own unit, the generator that adds the hook to
// kubelet's unit, jobs and signals over D-Bus, and the notify socket.
//
// A function that takes a root reads and writes only below that directory. An empty root means "/".
package systemd

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/nodeinit/nodeinit/internal/host/systemd/syntax"
	"github.com/nodeinit/nodeinit/internal/input"
	units "github.com/nodeinit/nodeinit/systemd"
)

const (
	// Unit is nodeinit's own unit.
	Unit = "nodeinit.service"
	// GeneratorName is the name under which systemd runs the binary as a generator.
	GeneratorName = "nodeinit-generator"
	// EnvFile carries the hook's arguments to kubelet.
	EnvFile = "/run/nodeinit/kubelet.env"
)

const (
	// An installation is below persistent, or below thisBoot if it should be gone after a reboot.
	persistent, thisBoot = "/etc", "/run"

	unitPath      = "/systemd/system/" + Unit
	wantsPath     = "/systemd/system/multi-user.target.wants/" + Unit
	generatorPath = "/systemd/system-generators/" + GeneratorName
)

// Installation is how systemd runs nodeinit. Its paths are as the node sees them.
type Installation struct {
	Binary        string
	Config        string // "" for the default path
	RequireConfig bool
	ThisBoot      bool // the installation is gone after a reboot
}

func (in Installation) check() error {
	if err := syntax.CheckProgram(in.Binary); err != nil {
		return err
	}
	if in.Config != "" && (!filepath.IsAbs(in.Config) || strings.ContainsRune(in.Config, 0)) {
		return fmt.Errorf("cannot use the config %q in a unit: give an absolute path", in.Config)
	}
	return nil
}

// commandLine returns one of nodeinit's commands, quoted for a unit file.
func (in Installation) commandLine(command string) string {
	line := syntax.Literal(in.Binary) + " " + command
	if in.Config != "" {
		line += " --config " + syntax.Literal(in.Config)
	}
	if in.RequireConfig {
		line += " --require-config"
	}
	return line
}

// Render returns the files of an installation, in the order to write them.
func Render(in Installation) ([]File, error) {
	if err := in.check(); err != nil {
		return nil, err
	}
	var unit strings.Builder
	for line := range strings.Lines(units.Unit) {
		if strings.HasPrefix(line, "ExecStart=") {
			line = "ExecStart=" + in.commandLine("run") + "\n"
		} else if strings.HasPrefix(line, "ExecReload=") {
			line = "ExecReload=" + syntax.Literal(in.Binary) + " reload\n"
		}
		unit.WriteString(line)
	}
	// The generator is written last, because its hook taints the node, and only the service can remove that taint.
	top := persistent
	if in.ThisBoot {
		top = thisBoot
	}
	return []File{
		{Path: top + unitPath, Content: unit.String()},
		{Path: top + wantsPath, Link: top + unitPath},
		{Path: top + generatorPath, Link: in.Binary},
	}, nil
}

// Install writes and enables the unit and links the generator. It touches only
// what differs; after a change, a running systemd needs a reload.
func Install(root string, in Installation) (changed bool, err error) {
	files, err := Render(in)
	if err != nil {
		return false, err
	}
	if _, err := ReadUnit(root, Unit); errors.Is(err, ErrMasked) {
		return false, err
	}
	for _, f := range files {
		wrote, err := f.apply(root)
		if err != nil {
			return changed, fmt.Errorf("cannot install %s: %w", f.Path, err)
		}
		changed = changed || wrote
	}
	return changed, nil
}

// InstallBinary puts a program at path.
func InstallBinary(root, path string, program []byte) error {
	// Without this check, the file would replace a link to a directory, such as /bin.
	if name, err := targetPath(root, path); err == nil {
		if info, err := os.Stat(name); err == nil && info.IsDir() {
			return input.Invalidf("%s is a directory; name the file, as in %s", path, filepath.Join(path, "nodeinit"))
		}
	}
	if _, err := (File{Path: path, Content: string(program), Program: true}).apply(root); err != nil {
		return fmt.Errorf("cannot install %s: %w", path, err)
	}
	return nil
}

// Booted reports whether systemd is running here, as it is not in a chroot.
func Booted() bool {
	_, err := os.Stat("/run/systemd/system")
	return err == nil
}

// Uninstall removes what Install wrote.
func Uninstall(root string) (changed bool, err error) {
	for _, path := range []string{
		thisBoot + generatorPath, persistent + generatorPath, thisBoot + wantsPath, persistent + wantsPath, thisBoot + unitPath, persistent + unitPath,
	} {
		name, err := entryPath(root, path)
		if err == nil {
			err = os.Remove(name)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return changed, fmt.Errorf("cannot remove %s: %w", path, err)
		}
		changed = changed || err == nil
	}
	return changed, nil
}

// InstalledAt returns when nodeinit was installed, or the zero time if it is not installed.
func InstalledAt() time.Time {
	for _, top := range []string{persistent, thisBoot} {
		if info, err := os.Lstat(top + generatorPath); err == nil {
			return info.ModTime()
		}
	}
	return time.Time{}
}

// Installed reads the installation back from nodeinit's unit and its drop-ins. A masked unit counts as not installed,
// because it could not remove a taint.
func Installed(root string) (Installation, bool, error) {
	u, err := ReadUnit(root, Unit)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, ErrMasked) {
		return Installation{}, false, nil
	}
	if err != nil {
		return Installation{}, false, err
	}
	argv, err := u.Command()
	if err != nil {
		return Installation{}, false, err
	}
	run := slices.Index(argv, "run")
	if run < 1 {
		return Installation{}, false, fmt.Errorf(`cannot find "nodeinit run" in the ExecStart of %s; run "nodeinit install" again`, u.Path)
	}
	in := Installation{Binary: argv[run-1]}
	for i := run + 1; i < len(argv); i++ {
		if path, ok := strings.CutPrefix(argv[i], "--config="); ok {
			in.Config = path
		} else if argv[i] == "--config" && i+1 < len(argv) {
			i++
			in.Config = argv[i]
		} else if argv[i] == "--require-config" {
			in.RequireConfig = true
		}
	}
	return in, true, nil
}

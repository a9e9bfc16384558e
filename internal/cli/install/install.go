// Package install puts nodeinit's unit and generator on a machine or into an image, and takes them off again.
package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/host"
	"github.com/nodeinit/nodeinit/internal/host/systemd"
	"github.com/nodeinit/nodeinit/internal/host/systemd/syntax"
	"github.com/nodeinit/nodeinit/internal/input"
)

// BinaryInImage is where InImage puts the binary by default.
const BinaryInImage = "/usr/local/bin/nodeinit"

// Flags are the flags that the user gave. A flag that was not given keeps its value from an earlier installation.
type Flags struct {
	Config        string
	RequireConfig *bool
	// Binary is where to copy this program.
	Binary string
}

// ConfigOf returns the config file that an installation's service reads.
func ConfigOf(in systemd.Installation) config.File { return config.FileAt(in.Config, in.RequireConfig) }

// prepare applies the flags to the existing installation below root, and returns the result. If Binary is set, it also
// copies the binary there.
func (f Flags) prepare(root string) (in systemd.Installation, err error) {
	in, _, _ = systemd.Installed(root) // If the existing unit cannot be read, it is replaced.
	in.RequireConfig = *cmp.Or(f.RequireConfig, &in.RequireConfig)
	if f.Config != "" {
		if info, err := os.Stat(f.Config); err == nil && !info.Mode().IsRegular() {
			return in, input.Invalidf("--config %s is not a regular file, and the service must read it again; save the config in one", f.Config)
		}
		if in.Config, err = filepath.Abs(f.Config); err != nil {
			return in, err
		}
	}
	if in.Binary, err = os.Executable(); err != nil || f.Binary == "" {
		return in, err
	}
	if err := syntax.CheckProgram(f.Binary); err != nil {
		return in, input.Invalid(err)
	}
	program, err := os.ReadFile(in.Binary)
	if in.Binary = f.Binary; err != nil {
		return in, err
	}
	return in, systemd.InstallBinary(root, in.Binary, program)
}

// InImage installs below root, with a copy of this binary.
func InImage(root string, flags Flags) error {
	if info, err := os.Stat(root); err != nil || !info.IsDir() {
		return input.Invalidf("--root %s is not a directory", root)
	}
	flags.Binary = cmp.Or(flags.Binary, BinaryInImage)
	in, err := flags.prepare(root)
	if err != nil {
		return err
	}
	_, err = systemd.Install(root, in)
	return err
}

// OnMachine installs nodeinit on this machine. With start, it also starts the service, without waiting for it.
func OnMachine(ctx context.Context, m host.Machine, flags Flags, start bool) error {
	in, err := flags.prepare("/")
	if err != nil {
		return err
	}
	// A bad config must not stop the installation: the node would then join without the taint.
	if cfg, _, err := ConfigOf(in).Load(); err != nil {
		m.Note("Warning: a new node is held until its config can be read: %v", err)
	} else if err := checkHookable(cfg.Kubelet.Unit, in); err != nil {
		return err
	}
	changed, err := systemd.Install("/", in)
	switch {
	case err != nil:
		return err
	case systemd.Booted():
		return withSystemd(ctx, func(ctx context.Context, manager *systemd.Manager) error {
			return activate(ctx, manager, in.Binary, changed, start)
		})
	case start:
		return errors.New("cannot start nodeinit: systemd is not running here")
	}
	return nil
}

// checkHookable fails if kubelet's unit cannot be hooked. A unit that does not exist yet is accepted.
func checkHookable(unit string, in systemd.Installation) error {
	file, err := systemd.ReadUnit("/", unit)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, systemd.ErrMasked) {
		return nil
	}
	if err == nil {
		_, err = systemd.DropIn(file, in)
	}
	return err
}

func withSystemd(ctx context.Context, work func(context.Context, *systemd.Manager) error) error {
	ctx, cancel := context.WithTimeout(ctx, systemdTimeout)
	defer cancel()
	manager, err := systemd.Connect(ctx)
	if err != nil {
		return err
	}
	defer manager.Close()
	return work(ctx, manager)
}

func activate(ctx context.Context, manager *systemd.Manager, binary string, changed, start bool) error {
	unit, err := manager.State(ctx, systemd.Unit)
	if err != nil {
		return err
	}
	// systemd refuses a reload while /run is nearly full. The service is started anyway, because without the hook only the
	// service can hold the node.
	if changed || !unit.Loaded || unit.NeedsReload {
		err = manager.Reload(ctx)
	}
	switch {
	case !start:
		return err
	case unit.MainPID != 0 && (changed || !runs(unit.MainPID, binary)):
		return errors.Join(err, manager.Restart(ctx, systemd.Unit))
	}
	return errors.Join(err, manager.Start(ctx, systemd.Unit))
}

func runs(pid int, binary string) bool {
	theirs, theirErr := os.Stat(fmt.Sprintf("/proc/%d/exe", pid))
	ours, ourErr := os.Stat(binary)
	return theirErr == nil && ourErr == nil && os.SameFile(theirs, ours)
}

// ForThisBoot installs nodeinit below /run, unless it is already installed. A manual "nodeinit run" needs the hook, and
// needs a service to remove any taint that the hook sets after the manual run has ended.
func ForThisBoot(ctx context.Context, m host.Machine, flags Flags) error {
	if _, installed, err := systemd.Installed("/"); err != nil || installed {
		return err
	}
	in, err := flags.prepare("/")
	if err != nil {
		return err
	}
	in.ThisBoot = true
	return withSystemd(ctx, func(ctx context.Context, manager *systemd.Manager) error {
		if _, err := systemd.Install("/", in); err != nil {
			return err
		}
		m.Note("nodeinit is not installed here: installing it for this boot only.")
		return manager.Reload(ctx)
	})
}

// Generate writes the drop-in for kubelet's unit into dir, as a systemd generator.
func Generate(m host.Machine, dir string) error {
	// The timeout is short because systemd does nothing else while a generator runs.
	const timeout = 5 * time.Second
	done := make(chan error, 1)
	go func() {
		in, installed, err := systemd.Installed("/")
		if err == nil && installed {
			err = systemd.Generate("/", dir, m.Store.LoadConfig(ConfigOf(in)).Kubelet.Unit, in)
		}
		done <- err
	}()
	select {
	case err := <-done:
		return err
	case <-time.After(timeout):
		return fmt.Errorf("cannot read the config and kubelet's unit within %s", timeout)
	}
}

// systemdTimeout is above the 90 s for which another program's generator can stall a reload.
const systemdTimeout = 2 * time.Minute

// ServiceRuns reports whether nodeinit.service is running. The service takes over when a manual run ends.
func ServiceRuns(ctx context.Context) (runs bool) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	return withSystemd(ctx, func(ctx context.Context, manager *systemd.Manager) error {
		unit, err := manager.State(ctx, systemd.Unit)
		runs = unit.MainPID != 0
		return err
	}) == nil && runs
}

package node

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
	"github.com/nodeinit/nodeinit/internal/host/service"
	"github.com/nodeinit/nodeinit/internal/host/service/syntax"
	"github.com/nodeinit/nodeinit/internal/text/invalid"
)

// BinaryInImage is where InstallInImage puts the binary, unless it is told.
const BinaryInImage = "/usr/local/bin/nodeinit"

// InstallFlags are those that were given. An earlier installation's value stands for each that was not.
type InstallFlags struct {
	Config        string
	RequireConfig *bool
	// Binary is where to copy this program.
	Binary string
}

// ConfigOf is the file that an installation's service reads.
func ConfigOf(in service.Installation) config.File { return config.FileAt(in.Config, in.RequireConfig) }

// over is the installation to make below root. It copies the binary there, if the flags name a place.
func (f InstallFlags) over(root string) (in service.Installation, err error) {
	in, _, _ = service.Installed(root) // A unit that cannot be read has nothing to keep, and is replaced.
	in.RequireConfig = *cmp.Or(f.RequireConfig, &in.RequireConfig)
	if f.Config != "" {
		if info, err := os.Stat(f.Config); err == nil && !info.Mode().IsRegular() {
			return in, invalid.Errorf("--config %s is not a regular file, and the service must read it again; save the config in one", f.Config)
		}
		if in.Config, err = filepath.Abs(f.Config); err != nil {
			return in, err
		}
	}
	if in.Binary, err = os.Executable(); err != nil || f.Binary == "" {
		return in, err
	}
	if err := syntax.CheckProgram(f.Binary); err != nil {
		return in, invalid.Input(err)
	}
	program, err := os.ReadFile(in.Binary)
	if in.Binary = f.Binary; err != nil {
		return in, err
	}
	return in, service.InstallBinary(root, in.Binary, program)
}

// InstallInImage installs below root, with a copy of this binary.
func InstallInImage(root string, flags InstallFlags) error {
	if info, err := os.Stat(root); err != nil || !info.IsDir() {
		return invalid.Errorf("--root %s is not a directory", root)
	}
	flags.Binary = cmp.Or(flags.Binary, BinaryInImage)
	in, err := flags.over(root)
	if err != nil {
		return err
	}
	_, err = service.Install(root, in)
	return err
}

// Install installs on this machine, and with start enqueues the service.
func (n Node) Install(ctx context.Context, flags InstallFlags, start bool) error {
	in, err := flags.over("/")
	if err != nil {
		return err
	}
	// A bad config must not stop the installation: the node would then join without the taint.
	if cfg, _, err := ConfigOf(in).Load(); err != nil {
		n.Note("Warning: a new node is held until its config can be read: %v", err)
	} else if err := checkHookable(cfg.Kubelet.Unit, in); err != nil {
		return err
	}
	changed, err := service.Install("/", in)
	switch {
	case err != nil:
		return err
	case service.Booted():
		return withSystemd(ctx, func(ctx context.Context, systemd *service.Manager) error {
			return activate(ctx, systemd, in.Binary, changed, start)
		})
	case start:
		return errors.New("cannot start nodeinit: systemd is not running here")
	}
	return nil
}

// checkHookable refuses a kubelet unit that cannot be hooked. One that is yet to be written is fine.
func checkHookable(unit string, in service.Installation) error {
	file, err := service.ReadUnit("/", unit)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, service.ErrMasked) {
		return nil
	}
	if err == nil {
		_, err = service.DropIn(file, in)
	}
	return err
}

func withSystemd(ctx context.Context, work func(context.Context, *service.Manager) error) error {
	ctx, cancel := context.WithTimeout(ctx, systemdTimeout)
	defer cancel()
	systemd, err := service.Connect(ctx)
	if err != nil {
		return err
	}
	defer systemd.Close()
	return work(ctx, systemd)
}

func activate(ctx context.Context, systemd *service.Manager, binary string, changed, start bool) error {
	unit, err := systemd.State(ctx, service.Unit)
	if err != nil {
		return err
	}
	// systemd refuses a reload while /run is nearly full. The service is then needed all the more, to hold the node.
	if changed || !unit.Loaded || unit.NeedsReload {
		err = systemd.Reload(ctx)
	}
	switch {
	case !start:
		return err
	case unit.MainPID != 0 && (changed || !runs(unit.MainPID, binary)):
		return errors.Join(err, systemd.Restart(ctx, service.Unit))
	}
	return errors.Join(err, systemd.Start(ctx, service.Unit))
}

func runs(pid int, binary string) bool {
	theirs, theirErr := os.Stat(fmt.Sprintf("/proc/%d/exe", pid))
	ours, ourErr := os.Stat(binary)
	return theirErr == nil && ourErr == nil && os.SameFile(theirs, ours)
}

// installForThisBoot gives a run by hand its hook, and a service to remove any taint that the hook sets later.
func (n Node) installForThisBoot(ctx context.Context, flags InstallFlags) error {
	if _, installed, err := service.Installed("/"); err != nil || installed {
		return err
	}
	in, err := flags.over("/")
	if err != nil {
		return err
	}
	in.ThisBoot = true
	return withSystemd(ctx, func(ctx context.Context, systemd *service.Manager) error {
		if _, err := service.Install("/", in); err != nil {
			return err
		}
		n.Note("nodeinit is not installed here: installing it for this boot only.")
		return systemd.Reload(ctx)
	})
}

// Generate writes the drop-in for kubelet's unit into dir, as a systemd generator.
func (n Node) Generate(dir string) error {
	// This is short because systemd does nothing else while a generator runs.
	const timeout = 5 * time.Second
	done := make(chan error, 1)
	go func() {
		in, installed, err := service.Installed("/")
		if err == nil && installed {
			err = service.Generate("/", dir, n.Store.LoadConfig(ConfigOf(in)).Kubelet.Unit, in)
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

package install

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/nodeinit/nodeinit/internal/host/systemd"
)

// packagedBinary is where the .deb and the .rpm put the binary.
const packagedBinary = "/usr/bin/nodeinit"

// PackageInstalled updates an existing installation to the packaged binary, or else returns advice for the user. It never
// enables nodeinit, because the cluster may not have nodeinit's manifests yet.
func PackageInstalled(ctx context.Context) (advice string, err error) {
	in, installed, err := systemd.Installed("/")
	switch {
	case err != nil:
		return "", err
	case !installed:
		return "nodeinit is not enabled. Once the cluster has its manifests, run: nodeinit install --start\n", nil
	case in.Binary != packagedBinary:
		return fmt.Sprintf("%s still runs %q. To change that, run %s install --start.\n", systemd.Unit, in.Binary, packagedBinary), nil
	}
	unit, err := systemd.ReadUnit("/", systemd.Unit)
	if err != nil {
		return "", err
	}
	in.ThisBoot = strings.HasPrefix(unit.Path, "/run/")
	if _, err := systemd.Install("/", in); err != nil || !systemd.Booted() {
		return "", err
	}
	return "", withSystemd(ctx, restartIfRunning)
}

func restartIfRunning(ctx context.Context, manager *systemd.Manager) error {
	// Reload even if the unit is unchanged, because the new generator may write a different drop-in.
	if err := manager.Reload(ctx); err != nil {
		return err
	}
	unit, err := manager.State(ctx, systemd.Unit)
	if err != nil || unit.MainPID == 0 {
		return err
	}
	return manager.Restart(ctx, systemd.Unit)
}

// IsFromPackage reports whether the installation runs the packaged binary. It also returns true if the unit is masked or
// unreadable, because such an installation may still have left a taint.
func IsFromPackage() bool {
	in, installed, err := systemd.Installed("/")
	_, unitErr := systemd.ReadUnit("/", systemd.Unit)
	return err != nil || errors.Is(unitErr, systemd.ErrMasked) || installed && in.Binary == packagedBinary
}

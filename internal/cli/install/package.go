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

// PackageInstalled brings an installation up to this binary, or returns advice. It enables nothing: a node that starts
// kubelet before the cluster has the manifests would be held.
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
	// Even if the unit is as it was, the new generator may write another drop-in.
	if err := manager.Reload(ctx); err != nil {
		return err
	}
	unit, err := manager.State(ctx, systemd.Unit)
	if err != nil || unit.MainPID == 0 {
		return err
	}
	return manager.Restart(ctx, systemd.Unit)
}

// IsFromPackage is also true of a unit that is masked, or cannot be read, since that may still have left a taint.
func IsFromPackage() bool {
	in, installed, err := systemd.Installed("/")
	_, unitErr := systemd.ReadUnit("/", systemd.Unit)
	return err != nil || errors.Is(unitErr, systemd.ErrMasked) || installed && in.Binary == packagedBinary
}

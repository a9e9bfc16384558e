package host

import (
	"context"
	"os"

	"github.com/nodeinit/nodeinit/internal/host/kubelet"
	"github.com/nodeinit/nodeinit/internal/host/systemd"
)

// FindKubelet returns the running kubelet, or else the settings of its next start. It changes nothing.
func FindKubelet(ctx context.Context, manager *systemd.Manager, unit string) (kubelet.Process, error) {
	if manager != nil {
		ctx, cancel := context.WithTimeout(ctx, systemdTimeout)
		defer cancel()
		if state, err := manager.State(ctx, unit); err == nil && state.MainPID != 0 {
			if process, err := kubelet.Inspect(state.MainPID); err == nil {
				return process, nil
			}
		}
	}
	file, err := systemd.ReadUnit("/", unit)
	if err != nil {
		return kubelet.Process{}, err
	}
	return nextProcess(file)
}

// nextProcess works out from the disk how kubelet would start.
func nextProcess(file systemd.UnitFile) (next kubelet.Process, err error) {
	argv, err := file.Command()
	if err != nil {
		return next, err
	}
	// nodeinit's own environment approximates the variables that systemd gives every service.
	next.Env = append(os.Environ(), file.Environment()...)
	next.Settings, err = kubelet.Resolve(argv)
	return next, err
}

// LookUpKubelet connects to systemd and calls FindKubelet. If systemd cannot be reached, the settings come from the unit's
// files.
func LookUpKubelet(ctx context.Context, unit string) (kubelet.Process, error) {
	manager, err := systemd.Connect(ctx)
	if err == nil {
		defer manager.Close()
	}
	return FindKubelet(ctx, manager, unit)
}

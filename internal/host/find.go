package host

import (
	"context"
	"os"

	"github.com/nodeinit/nodeinit/internal/host/kubelet"
	"github.com/nodeinit/nodeinit/internal/host/service"
)

// FindKubelet returns the running kubelet, or else the settings of its next start. It changes nothing.
func FindKubelet(ctx context.Context, systemd *service.Manager, unit string) (kubelet.Process, error) {
	if systemd != nil {
		ctx, cancel := context.WithTimeout(ctx, systemdTimeout)
		defer cancel()
		if state, err := systemd.State(ctx, unit); err == nil && state.MainPID != 0 {
			if process, err := kubelet.Inspect(state.MainPID); err == nil {
				return process, nil
			}
		}
	}
	file, err := service.ReadUnit("/", unit)
	if err != nil {
		return kubelet.Process{}, err
	}
	return nextProcess(file)
}

// nextProcess works out from the disk how kubelet would start.
func nextProcess(file service.UnitFile) (next kubelet.Process, err error) {
	argv, err := file.Command()
	if err != nil {
		return next, err
	}
	// nodeinit's own environment stands in for what systemd gives every service.
	next.Env = append(os.Environ(), file.Environment()...)
	next.Settings, err = kubelet.Resolve(argv)
	return next, err
}

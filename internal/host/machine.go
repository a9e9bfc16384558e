// Package host is the machine that nodeinit runs on: its identity, its clock,
// and kubelet as systemd and /proc show it.
package host

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/host/kubelet"
	"github.com/nodeinit/nodeinit/internal/kube"
	"github.com/nodeinit/nodeinit/internal/state"
)

// Store returns the store for the state of this machine and this boot.
func Store() (state.Store, error) {
	bootID, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return state.Store{}, fmt.Errorf("cannot tell which boot this is: %w", err)
	}
	machineID, err := os.ReadFile("/etc/machine-id")
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return state.Store{}, fmt.Errorf("cannot tell which machine this is: %w", err)
	}
	return state.Store{
		RunDir: state.RunDir, LibDir: state.LibDir,
		MachineID: strings.TrimSpace(string(machineID)), BootID: strings.TrimSpace(string(bootID)),
	}, nil
}

// Now reads the boot clock. Unlike Go's monotonic clock, its readings can be compared between processes.
func Now() observed.Instant {
	var ts unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_BOOTTIME, &ts); err != nil {
		panic(fmt.Sprintf("cannot read CLOCK_BOOTTIME, which Linux has had since 2.6.39: %v", err))
	}
	return observed.Instant(ts.Nano())
}

// A Machine is what every command that runs on a node needs: the version, the config, the saved state and somewhere to
// report.
type Machine struct {
	Version string
	Config  config.File
	Store   state.Store
	Log     *slog.Logger
	// Note prints a remark for the user, apart from the command's result.
	Note func(format string, args ...any)
}

// Status returns the agent's last report. Reading it needs neither root nor the API server.
func (m Machine) Status() (api.Status, error) {
	status, err := m.Store.ReadStatus()
	if errors.Is(err, fs.ErrNotExist) {
		return api.NotStarted(m.Version, time.Now().Add(-time.Duration(Now()))), nil
	}
	return status, err
}

// Running reports whether the agent runs, as the service or by hand.
func (m Machine) Running() bool {
	status, _ := m.Status() // Without a report, nodeinit counts as not running.
	return status.Running
}

// UserAgent names nodeinit to the API server.
func (m Machine) UserAgent() string { return "nodeinit/" + m.Version }

// Credentials reads a kubeconfig, as a kubelet with this environment would.
func (m Machine) Credentials(kubeconfig string, env []string) kube.Credentials {
	return kube.Kubeconfig(kubeconfig, env, m.UserAgent())
}

// Client returns an API client with kubelet's credentials. With taint.liftedBy: kubeconfig, the client changes taints with
// that kubeconfig.
func (m Machine) Client(p kubelet.Process, cfg config.Config) *kube.Client {
	client := kube.New(p.Settings.NodeName, m.Credentials(p.Settings.Kubeconfig, p.StableEnv()), kube.NewRateLimit())
	if cfg.Taint.LiftedBy == config.ByKubeconfig {
		client.ChangeTaintsAs(m.Credentials(cfg.Taint.Kubeconfig, p.StableEnv()))
	}
	return client
}

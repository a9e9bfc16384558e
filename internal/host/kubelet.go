package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"reflect"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/host/kubelet"
	"github.com/nodeinit/nodeinit/internal/host/systemd"
	"github.com/nodeinit/nodeinit/internal/platform"
	"github.com/nodeinit/nodeinit/internal/state"
)

// systemdTimeout bounds one call to systemd, which answers nothing while it reloads.
const systemdTimeout = 20 * time.Second

// Kubelet is kubelet's unit and process.
type Kubelet struct {
	// ReadOnly prevents the systemd reload that would load the hook's drop-in.
	ReadOnly bool

	unit    string
	manager *systemd.Manager
	store   state.Store
	log     *slog.Logger

	// reloadedFor is the drop-in that systemd was last asked to load.
	reloadedFor string
	// lastEnv is the environment of the last kubelet that was seen running.
	lastEnv []string

	mu   sync.Mutex
	seen KubeletState
}

// KubeletState is kubelet at one moment.
type KubeletState struct {
	observed.Kubelet
	// Process is the running kubelet. If kubelet is not running, Process has no PID, and holds the settings of the next
	// start as far as they are known.
	Process kubelet.Process
}

// NewKubelet returns the kubelet that runs as unit.
func NewKubelet(unit string, manager *systemd.Manager, store state.Store, log *slog.Logger) *Kubelet {
	return &Kubelet{unit: unit, manager: manager, store: store, log: log}
}

// Seen returns the latest state.
func (k *Kubelet) Seen() KubeletState {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.seen
}

// Start enqueues kubelet's start.
func (k *Kubelet) Start(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, systemdTimeout)
	defer cancel()
	return k.manager.Start(ctx, k.unit)
}

// Restart enqueues kubelet's restart.
func (k *Kubelet) Restart(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, systemdTimeout)
	defer cancel()
	return k.manager.Restart(ctx, k.unit)
}

// Watch reads kubelet's state once before it returns, and then keeps Seen up to date until ctx ends.
func (k *Kubelet) Watch(ctx context.Context, changed func()) {
	changes := k.manager.Changes(ctx, k.unit)
	began, fastPolls := time.Now(), 0
	look := func() (again <-chan time.Time) {
		seen, err := k.look(ctx)
		k.mu.Lock()
		same := reflect.DeepEqual(seen, k.seen)
		k.seen = seen
		k.mu.Unlock()
		if !same {
			changed()
		}
		if fastPolls++; !errors.Is(err, kubelet.ErrStarting) {
			fastPolls = 0
		}
		switch {
		// Kubelet is between fork and exec, so poll fast. The count is limited, because a dying process that is stuck in the
		// kernel looks the same, and can stay that way.
		case fastPolls > 0 && fastPolls < 200:
			return time.After(5 * time.Millisecond)
		case seen.Running && err == nil:
			return nil
		case seen.Provisioner != "" && seen.Startable && time.Since(began) < time.Minute:
			return time.After(100 * time.Millisecond)
		case time.Since(began) < 5*time.Minute:
			// systemd sends no signal for a unit or a config file that appears on disk.
			return time.After(250 * time.Millisecond)
		}
		return time.After(2 * time.Second)
	}

	again := look()
	// Wait briefly for a kubelet that is between fork and exec, so that it is not reported as down.
	for wait := 0; wait < 20 && k.Seen().Down == starting; wait++ {
		<-again
		again = look()
	}
	go func() {
		for {
			select {
			case <-changes:
			case <-again:
			case <-ctx.Done():
				return
			}
			again = look()
		}
	}()
}

var starting = api.Problem{Reason: "is starting"}

// look reads kubelet's state. It returns an error if that state is incomplete.
func (k *Kubelet) look(ctx context.Context) (KubeletState, error) {
	ctx, cancel := context.WithTimeout(ctx, systemdTimeout)
	defer cancel()
	last := k.Seen()
	unit, err := k.manager.State(ctx, k.unit)
	if err != nil {
		last.Running, last.Down = false, api.Problem{Reason: "cannot be seen: " + err.Error(), Fix: "see systemctl status " + k.unit}
		return last, err
	}

	seen := KubeletState{}
	platforms := platform.OfMachine(os.DirFS("/"))
	seen.Bootstrapper = platforms.Bootstrapper()
	// The error is ignored, because the hook reports an unreadable record, and then does not reduce maxPods.
	seen.Record, _ = k.store.Record()
	if unit.Loaded && !unit.Hooked {
		seen.NoHook = k.loadHook(ctx)
	}
	seen.Loaded, seen.Enabled, seen.InstalledAt = unit.Loaded, unit.Enabled, systemd.InstalledAt()

	if unit.MainPID != 0 && unit.Active != "deactivating" {
		// Kubelet reads its files and the host name only as it starts.
		if last.Running && last.Process.PID == unit.MainPID {
			seen.Process = last.Process
		} else if seen.Process, err = kubelet.Inspect(unit.MainPID); err != nil && !errors.Is(err, kubelet.ErrStarting) {
			k.log.Warn("kubelet's settings are only partly known", "err", err)
		}
		seen.Running = seen.Process.PID != 0
	}
	if seen.Running {
		seen.Started = observed.Instant(seen.Process.Started)
		seen.Hooked, seen.ReducedMaxPods, seen.Startable = seen.Process.Hooked, seen.Process.ReducedMaxPods, len(seen.Process.Settings.Missing) == 0
		k.lastEnv = seen.Process.Env
		if !seen.Hooked {
			seen.Unhooked = cmp.Or(last.Unhooked, seen.NoHook, k.whyUnhooked(unit))
		}
		// The host name may have changed since kubelet started, so the name that the hook recorded is used.
		if seen.Hooked && seen.Record.NodeName != "" {
			seen.Process.Settings.NodeName = seen.Record.NodeName
		}
	} else {
		seen.Process, seen.Startable, seen.Down = k.next(unit, seen.Bootstrapper)
		// While kubelet is down, its last environment is the best guess at its next.
		if k.lastEnv != nil {
			seen.Process.Env = k.lastEnv
		}
		seen.Provisioner, seen.Containerd = k.provisioner(ctx), k.containerd(ctx, platforms)
		if errors.Is(err, kubelet.ErrStarting) {
			seen.Down = starting
		}
	}
	seen.Configured = Configured(seen.Process.Settings)
	return seen, err
}

// next works out from the disk how kubelet would start, and why it is not running.
func (k *Kubelet) next(unit systemd.UnitState, bootstrapper string) (next kubelet.Process, startable bool, down api.Problem) {
	file, err := systemd.ReadUnit("/", k.unit)
	if errors.Is(err, fs.ErrNotExist) {
		return next, false, api.Problem{Reason: "has no unit " + k.unit, Fix: "install kubelet, or set kubelet.unit"}
	}
	if err == nil {
		next, err = nextProcess(file)
	}
	journal := "see journalctl -u " + k.unit
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, systemd.ErrMasked):
		return next, false, api.Problem{Reason: "cannot start yet: " + err.Error(), Fix: "join the node to its cluster"}
	case len(next.Settings.Missing) > 0:
		return next, false, api.Problem{Reason: "cannot start yet: there is no " + strings.Join(next.Settings.Missing, " and no "), Fix: "join the node to its cluster"}
	case unit.Active == "failed" || unit.Sub == "auto-restart":
		down = api.Problem{Reason: fmt.Sprintf("has failed (%s)", unit.Result), Fix: journal}
	case unit.Active == "inactive" && bootstrapper != "":
		down = api.Problem{Reason: "has not been started by " + bootstrapper, Fix: "see systemctl list-jobs"}
	case unit.Active == "inactive":
		down = api.Problem{Reason: "is not running", Fix: "systemctl start " + k.unit}
	default:
		down = api.Problem{Reason: "is " + cmp.Or(unit.Active, "not loaded"), Fix: journal}
	}
	// Kubelet counts as startable even if nodeinit cannot parse its settings, because kubelet itself may accept them.
	return next, true, down
}

// whyUnhooked explains a running kubelet that has no arguments from the hook.
func (k *Kubelet) whyUnhooked(unit systemd.UnitState) string {
	var run unix.Statfs_t
	switch {
	case unix.Statfs(k.store.RunDir, &run) == nil && run.Blocks > 0 && run.Bavail == 0:
		return "there is no space left in " + k.store.RunDir
	case unit.HookStatus == 126 || unit.HookStatus == 127:
		return "nodeinit's binary could not be run"
	case unit.HookStatus != 0:
		return "the hook failed or took too long"
	}
	return "the hook failed, or systemd had not loaded it yet"
}

// loadHook reloads systemd, so that the generator adds the drop-in to a unit that has appeared since the last reload. It
// returns the reason if the hook cannot be loaded, and otherwise "".
func (k *Kubelet) loadHook(ctx context.Context) string {
	dropIn, err := DropIn(k.unit)
	switch {
	case err != nil:
		return err.Error()
	case string(dropIn) == k.reloadedFor, k.ReadOnly:
		return "systemd has not taken nodeinit's drop-in; see systemctl cat " + k.unit
	}
	k.reloadedFor = string(dropIn)
	if err := k.manager.Reload(ctx); err != nil {
		k.reloadedFor = ""
		return err.Error()
	}
	k.log.Info("systemd reloaded, to hook kubelet's unit", "unit", k.unit)
	return ""
}

// DropIn returns the drop-in that the generator writes for the unit.
func DropIn(unit string) ([]byte, error) {
	installation, installed, err := systemd.Installed("/")
	if err == nil && !installed {
		err = errors.New("nodeinit is not installed; run nodeinit install")
	}
	if err != nil {
		return nil, err
	}
	file, err := systemd.ReadUnit("/", unit)
	if err != nil {
		return nil, err
	}
	return systemd.DropIn(file, installation)
}

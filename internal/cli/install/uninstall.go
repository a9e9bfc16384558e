package install

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nodeinit/nodeinit/internal/agent"
	"github.com/nodeinit/nodeinit/internal/decision/report"
	"github.com/nodeinit/nodeinit/internal/decision/scheduling"
	"github.com/nodeinit/nodeinit/internal/host"
	"github.com/nodeinit/nodeinit/internal/host/kubelet"
	"github.com/nodeinit/nodeinit/internal/host/systemd"
	"github.com/nodeinit/nodeinit/internal/images/pull"
)

// Uninstall undoes nodeinit's changes to the Node, for up to timeout, and then removes nodeinit from the host. If the Node
// cannot be restored, nodeinit stays installed, unless force is set.
func Uninstall(interruptible context.Context, m host.Machine, timeout time.Duration, force bool) error {
	if !systemd.Booted() {
		_, err := systemd.Uninstall("/")
		return err
	}
	// Only Leave can be interrupted. The steps after it are quick, and interrupting them would leave half an installation.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(interruptible), timeout+systemdTimeout)
	defer cancel()
	manager, err := systemd.Connect(ctx)
	if err != nil {
		return err
	}
	defer manager.Close()

	if err := manager.StopAndWait(ctx, systemd.Unit); err != nil {
		return err
	}
	// Restarting kubelet starts nodeinit's service again. Holding the lock keeps that service from acting.
	unlock, err := systemd.Lock(m.Store.LockPath())
	if err != nil {
		return errors.Join(fmt.Errorf("%w; stop it first", err), resumeService(ctx, manager))
	}
	defer unlock()

	cfg := m.Store.LoadConfig(m.Config)
	leaveCtx, stop := context.WithTimeout(interruptible, timeout)
	registered, leaveErr := agent.New(agent.OnMachine(m, cfg, manager)).Leave(leaveCtx)
	stop()
	if leaveErr != nil && !force {
		leaveErr = errors.Join(leaveErr, resumeService(ctx, manager))
		return fmt.Errorf("%w\nnodeinit stays installed. Try again, or use --force and remove its taints by hand", leaveErr)
	} else if leaveErr != nil {
		m.Note("Warning: %v", leaveErr)
		saved, _ := m.Store.Load()
		registered = registered || saved.Startup.Machine.NodeUID != ""
	}

	process, _ := host.FindKubelet(ctx, manager, cfg.Kubelet.Unit) // If kubelet is not found, the default socket is tried.
	if err := clearImages(ctx, process.Settings); err != nil {
		m.Note("Warning: pre-pulled images may stay pinned: %v", err)
	}
	restarted, err := remove(ctx, m, manager, cfg.Kubelet.Unit, registered)
	if err != nil || restarted == nil || registered {
		return err
	}
	// Kubelet may have registered with the taint during the uninstall. An error is ignored: there may be no Node, or no
	// credentials yet.
	if node, _ := m.Client(*restarted, cfg.Config).Node(ctx); node != nil && scheduling.HasTaint(node.Spec.Taints, cfg.Taint.Key) {
		return fmt.Errorf("uninstalled, but kubelet has registered with the taint meanwhile; %s", report.RemoveTaintsByHand(node, []string{cfg.Taint.Key}))
	}
	return nil
}

// resumeService undoes the stop that an uninstall begins with.
func resumeService(ctx context.Context, manager *systemd.Manager) error {
	if _, installed, _ := systemd.Installed("/"); !installed {
		return nil
	}
	return manager.Start(ctx, systemd.Unit)
}

func clearImages(ctx context.Context, settings kubelet.Settings) error {
	runtime, err := pull.Dial(settings.RuntimeEndpoint, settings.ImageEndpoint)
	if err != nil {
		return err
	}
	defer runtime.Close()
	return runtime.Clear(ctx)
}

// remove takes nodeinit off the host. If it has to restart kubelet, it returns the old kubelet process.
func remove(ctx context.Context, m host.Machine, manager *systemd.Manager, kubeletUnit string, registered bool) (*kubelet.Process, error) {
	if _, err := systemd.Uninstall("/"); err != nil {
		return nil, err
	}
	if err := manager.StopAndWait(ctx, systemd.Unit); err != nil {
		return nil, err
	}
	if err := manager.Reload(ctx); err != nil {
		return nil, err
	}
	if err := m.Store.Clear(); err != nil {
		return nil, err
	}
	unit, err := manager.State(ctx, kubeletUnit)
	if err != nil || unit.MainPID == 0 {
		return nil, err
	}
	// Restart a kubelet that has the reduced maxPods, or that has yet to register and would do so with a taint that nothing
	// removes.
	if process, _ := kubelet.Inspect(unit.MainPID); process.ReducedMaxPods > 0 || (process.Hooked && !registered) {
		return &process, manager.Restart(ctx, kubeletUnit)
	}
	return nil, nil
}

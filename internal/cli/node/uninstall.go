package node

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nodeinit/nodeinit/internal/agent"
	"github.com/nodeinit/nodeinit/internal/decision/plan"
	"github.com/nodeinit/nodeinit/internal/decision/report"
	"github.com/nodeinit/nodeinit/internal/host"
	"github.com/nodeinit/nodeinit/internal/host/kubelet"
	"github.com/nodeinit/nodeinit/internal/host/service"
	"github.com/nodeinit/nodeinit/internal/images/pull"
)

// Uninstall gives the Node up to timeout to be as it was without nodeinit. Unless forced, nodeinit stays if that fails.
func (n Node) Uninstall(interruptible context.Context, timeout time.Duration, force bool) error {
	if !service.Booted() {
		_, err := service.Uninstall("/")
		return err
	}
	// The steps after Leave are quick, and an interruption among them would leave half an installation.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(interruptible), timeout+systemdTimeout)
	defer cancel()
	systemd, err := service.Connect(ctx)
	if err != nil {
		return err
	}
	defer systemd.Close()

	if err := systemd.StopAndWait(ctx, service.Unit); err != nil {
		return err
	}
	// Kubelet's restart starts the service again, which then stands by for the lock.
	unlock, err := service.Lock(n.Store.LockPath())
	if err != nil {
		return errors.Join(fmt.Errorf("%w; stop it first", err), resumeService(ctx, systemd))
	}
	defer unlock()

	cfg := n.Store.LoadConfig(n.Config)
	leaveCtx, stop := context.WithTimeout(interruptible, timeout)
	registered, leaveErr := agent.New(n.agentOptions(cfg, systemd)).Leave(leaveCtx)
	stop()
	if leaveErr != nil && !force {
		leaveErr = errors.Join(leaveErr, resumeService(ctx, systemd))
		return fmt.Errorf("%w\nnodeinit stays installed. Try again, or use --force and remove its taints by hand", leaveErr)
	} else if leaveErr != nil {
		n.Note("Warning: %v", leaveErr)
		saved, _ := n.Store.Load()
		registered = registered || saved.Startup.Machine.NodeUID != ""
	}

	process, _ := host.FindKubelet(ctx, systemd, cfg.Kubelet.Unit) // With none, the default socket is tried.
	if err := clearImages(ctx, process.Settings); err != nil {
		n.Note("Warning: pre-pulled images may stay pinned: %v", err)
	}
	restarted, err := n.remove(ctx, systemd, cfg.Kubelet.Unit, registered)
	if err != nil || restarted == nil || registered {
		return err
	}
	// Kubelet may have registered meanwhile. With no Node, or no credentials to read one with, there is nothing to find.
	if node, _ := n.client(*restarted, cfg.Config).Node(ctx); node != nil && plan.HasTaint(node.Spec.Taints, cfg.Taint.Key) {
		return fmt.Errorf("uninstalled, but kubelet has registered with the taint meanwhile; %s", report.RemoveTaintsByHand(node, []string{cfg.Taint.Key}))
	}
	return nil
}

// resumeService undoes the stop that an uninstall begins with.
func resumeService(ctx context.Context, systemd *service.Manager) error {
	if _, installed, _ := service.Installed("/"); !installed {
		return nil
	}
	return systemd.Start(ctx, service.Unit)
}

func clearImages(ctx context.Context, settings kubelet.Settings) error {
	runtime, err := pull.Dial(settings.RuntimeEndpoint, settings.ImageEndpoint)
	if err != nil {
		return err
	}
	defer runtime.Close()
	return runtime.Clear(ctx)
}

// remove takes nodeinit off the host. It returns the kubelet that it has had to replace, if any.
func (n Node) remove(ctx context.Context, systemd *service.Manager, kubeletUnit string, registered bool) (*kubelet.Process, error) {
	if _, err := service.Uninstall("/"); err != nil {
		return nil, err
	}
	if err := systemd.StopAndWait(ctx, service.Unit); err != nil {
		return nil, err
	}
	if err := systemd.Reload(ctx); err != nil {
		return nil, err
	}
	if err := n.Store.Clear(); err != nil {
		return nil, err
	}
	unit, err := systemd.State(ctx, kubeletUnit)
	if err != nil || unit.MainPID == 0 {
		return nil, err
	}
	// A kubelet that has yet to register would do so with a taint that nothing removes.
	if process, _ := kubelet.Inspect(unit.MainPID); process.ReducedMaxPods > 0 || (process.Hooked && !registered) {
		return &process, systemd.Restart(ctx, kubeletUnit)
	}
	return nil, nil
}

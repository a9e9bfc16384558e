package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/nodeinit/nodeinit/internal/agent"
	"github.com/nodeinit/nodeinit/internal/cluster"
	"github.com/nodeinit/nodeinit/internal/host"
	"github.com/nodeinit/nodeinit/internal/kubelet"
	"github.com/nodeinit/nodeinit/internal/pull"
	"github.com/nodeinit/nodeinit/internal/service"
)

func uninstallCommand() *cli.Command {
	return &cli.Command{
		Name:        "uninstall",
		Usage:       "give the node its full capacity, remove nodeinit's taints and reports, then its unit",
		Description: "The binary and the config stay. If the Node cannot be put right, so does all the rest.",
		Flags: []cli.Flag{
			&cli.DurationFlag{Name: "timeout", Value: time.Minute, Usage: "how long to try to put the Node right", Action: checkTimeout},
			&cli.BoolFlag{Name: "force", Usage: "uninstall even if that fails, which may leave a taint on the Node", DisableDefaultText: true},
		},
		Action: uninstall,
	}
}

func uninstall(c *cli.Context) error {
	if err := needRoot(); err != nil {
		return err
	}
	defer catchSignals(c)()
	if !service.Booted() {
		_, err := service.Uninstall("/")
		return err
	}
	store, err := host.Store()
	if err != nil {
		return err
	}
	// The steps after Leave are quick, and an interruption among them would leave half an installation.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(c.Context), c.Duration("timeout")+systemdTimeout)
	defer cancel()
	systemd, err := service.Connect(ctx)
	if err != nil {
		return err
	}
	defer systemd.Close()
	n := node{store: store, systemd: systemd, notifier: &service.Notifier{}, log: newLogger(c)}

	if err := systemd.StopAndWait(ctx, service.Unit); err != nil {
		return err
	}
	// Kubelet's restart starts the service again, which then stands by for the lock.
	unlock, err := service.Lock(store.LockPath())
	if err != nil {
		return errors.Join(fmt.Errorf("%w; stop it first", err), n.resumeService(ctx))
	}
	defer unlock()

	file := hostConfigOf(c)
	cfg := store.LoadConfig(file.path, file.required)
	leaveCtx, stop := context.WithTimeout(c.Context, c.Duration("timeout"))
	registered, leaveErr := agent.New(n.options(cfg)).Leave(leaveCtx)
	stop()
	if leaveErr != nil && !c.Bool("force") {
		leaveErr = errors.Join(leaveErr, n.resumeService(ctx))
		return fmt.Errorf("%w\nnodeinit stays installed. Try again, or use --force and remove its taints by hand", leaveErr)
	}

	process, _ := host.FindKubelet(ctx, systemd, cfg.Kubelet.Unit) // With none, the default socket is tried.
	if err := clearImages(ctx, process.Settings); err != nil {
		fmt.Fprintf(c.App.ErrWriter, "Warning: pre-pulled images may stay pinned: %v\n", err)
	}
	registered = registered || leaveErr != nil && n.wasRegistered()
	restarted, err := n.remove(ctx, cfg.Kubelet.Unit, registered)
	if err != nil {
		return err
	}
	if restarted != nil && !registered {
		if err := checkUntainted(ctx, *restarted, cfg.Taint.Key); err != nil {
			return err
		}
	}
	if leaveErr != nil {
		fmt.Fprintf(c.App.ErrWriter, "Warning: %v\n", leaveErr)
	}
	fmt.Fprintln(c.App.Writer, "Uninstalled.")
	return nil
}

// resumeService undoes the stop that an uninstall begins with.
func (n node) resumeService(ctx context.Context) error {
	if _, installed, _ := service.Installed("/"); !installed {
		return nil
	}
	return n.systemd.Start(ctx, service.Unit)
}

func clearImages(ctx context.Context, settings kubelet.Settings) error {
	runtime, err := pull.Dial(settings.RuntimeEndpoint, settings.ImageEndpoint)
	if err != nil {
		return err
	}
	defer runtime.Close()
	return runtime.Clear(ctx)
}

func (n node) wasRegistered() bool {
	saved, _ := n.store.Load()
	return saved.NodeUID != ""
}

// remove takes nodeinit off the host. It returns the kubelet that it has had to replace, if any.
func (n node) remove(ctx context.Context, kubeletUnit string, registered bool) (*kubelet.Process, error) {
	if _, err := service.Uninstall("/"); err != nil {
		return nil, err
	}
	if err := n.systemd.StopAndWait(ctx, service.Unit); err != nil {
		return nil, err
	}
	if err := n.systemd.Reload(ctx); err != nil {
		return nil, err
	}
	if err := n.store.Clear(); err != nil {
		return nil, err
	}
	unit, err := n.systemd.State(ctx, kubeletUnit)
	if err != nil || unit.MainPID == 0 {
		return nil, err
	}
	// A kubelet that has yet to register would do so with a taint that nothing lifts.
	if process, _ := kubelet.Inspect(unit.MainPID); process.Cap > 0 || (process.Hooked && !registered) {
		return &process, n.systemd.Restart(ctx, kubeletUnit)
	}
	return nil, nil
}

// checkUntainted catches a kubelet that registered while nodeinit was being removed.
func checkUntainted(ctx context.Context, old kubelet.Process, key string) error {
	name := old.Settings.NodeName
	// With no Node, or no credentials to read one with, there is nothing to find.
	if node, _ := nodeClient(old).Node(ctx); node != nil {
		if _, tainted := cluster.MergeTaints(node, []string{key}, nil); tainted {
			return fmt.Errorf("uninstalled, but kubelet has registered with the taint meanwhile; run: kubectl taint node %s %s-", name, key)
		}
	}
	return nil
}

func checkTimeout(_ *cli.Context, timeout time.Duration) error {
	if timeout <= 0 {
		return invalid("--timeout %s leaves no time; give one such as 30s", timeout)
	}
	return nil
}

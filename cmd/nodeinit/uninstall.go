package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/nodeinit/nodeinit/internal/host"
	"github.com/nodeinit/nodeinit/internal/kubelet"
	"github.com/nodeinit/nodeinit/internal/service"
)

func uninstallCommand() *cli.Command {
	return &cli.Command{
		Name:        "uninstall",
		Usage:       "give the node its full capacity, remove nodeinit's taints and reports, then its unit",
		Description: "The binary and the config stay. If the Node cannot be put right, so does all the rest.",
		Flags: []cli.Flag{
			&cli.DurationFlag{Name: "timeout", Value: time.Minute, Usage: "how long to try to put the Node right"},
			&cli.BoolFlag{Name: "force", Usage: "uninstall even if that fails, which may leave a taint on the Node", DisableDefaultText: true},
		},
		Action: uninstall,
	}
}

func uninstall(c *cli.Context) error {
	if err := needRoot(); err != nil {
		return err
	}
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
		return fmt.Errorf("%w; stop it first", err)
	}
	defer unlock()

	file := hostConfigOf(c)
	cfg := store.LoadConfig(file.path, file.required)
	leaveCtx, stop := context.WithTimeout(c.Context, c.Duration("timeout"))
	registered, leaveErr := n.agent(cfg).Leave(leaveCtx)
	stop()
	if leaveErr != nil && !c.Bool("force") {
		if _, installed, _ := service.Installed("/"); installed {
			leaveErr = errors.Join(leaveErr, systemd.Start(ctx, service.Unit))
		}
		return fmt.Errorf("%w\nnodeinit stays installed. Try again, or use --force and remove its taints by hand", leaveErr)
	}

	if err := n.remove(ctx, cfg.Kubelet.Unit, registered || leaveErr != nil && n.wasRegistered()); err != nil {
		return err
	}
	if leaveErr != nil {
		fmt.Fprintf(c.App.ErrWriter, "Warning: %v\n", leaveErr)
	}
	fmt.Fprintln(c.App.Writer, "Uninstalled.")
	return nil
}

func (n node) wasRegistered() bool {
	saved, _ := n.store.Load()
	return saved.NodeUID != ""
}

// remove takes nodeinit off the host.
func (n node) remove(ctx context.Context, kubeletUnit string, registered bool) error {
	if _, err := service.Uninstall("/"); err != nil {
		return err
	}
	if err := n.systemd.StopAndWait(ctx, service.Unit); err != nil {
		return err
	}
	if err := n.systemd.Reload(ctx); err != nil {
		return err
	}
	if err := n.store.Clear(); err != nil {
		return err
	}
	unit, err := n.systemd.State(ctx, kubeletUnit)
	if err != nil || unit.MainPID == 0 {
		return err
	}
	// A kubelet that has yet to register would do so with a taint that nothing lifts.
	if process, _ := kubelet.Inspect(unit.MainPID); process.Cap > 0 || (process.Hooked && !registered) {
		return n.systemd.Restart(ctx, kubeletUnit)
	}
	return nil
}

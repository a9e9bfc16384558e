package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/nodeinit/nodeinit/internal/service"
)

// packagedBinary is where the .deb and the .rpm put the binary.
const packagedBinary = "/usr/bin/nodeinit"

func packageInstalledCommand() *cli.Command {
	return &cli.Command{
		Name: "package-installed", Hidden: true,
		Usage:  "bring an installation up to this binary; the package runs this once it is unpacked",
		Action: packageInstalled,
	}
}

func packageRemovingCommand() *cli.Command {
	return &cli.Command{
		Name: "package-removing", Hidden: true,
		Usage:  "uninstall, if the installation is the package's; the package runs this before its removal",
		Flags:  uninstallCommand().Flags,
		Action: packageRemoving,
	}
}

// packageInstalled enables nothing: a node that starts kubelet before the cluster has the manifests would be held.
func packageInstalled(c *cli.Context) error {
	defer catchSignals(c)()
	in, installed, err := service.Installed("/")
	switch {
	case err != nil:
		return err
	case !installed:
		fmt.Fprintln(c.App.Writer, "nodeinit is not enabled. Once the cluster has its manifests, run: nodeinit install --start")
		return nil
	case in.Binary != packagedBinary:
		fmt.Fprintf(c.App.Writer, "%s still runs %q. To change that, run %s install --start.\n", service.Unit, in.Binary, packagedBinary)
		return nil
	}
	unit, err := service.ReadUnit("/", service.Unit)
	if err != nil {
		return err
	}
	in.ThisBoot = strings.HasPrefix(unit.Path, "/run/")
	if _, err := service.Install("/", in); err != nil || !service.Booted() {
		return err
	}
	return restartIfRunning(c.Context)
}

func restartIfRunning(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, systemdTimeout)
	defer cancel()
	systemd, err := service.Connect(ctx)
	if err != nil {
		return err
	}
	defer systemd.Close()
	// Even if the unit is as it was, the new generator may write another drop-in.
	if err := systemd.Reload(ctx); err != nil {
		return err
	}
	unit, err := systemd.State(ctx, service.Unit)
	if err != nil || unit.MainPID == 0 {
		return err
	}
	return systemd.Restart(ctx, service.Unit)
}

func packageRemoving(c *cli.Context) error {
	in, installed, err := service.Installed("/")
	// A unit that is masked, or cannot be read, may still have left a taint.
	_, unitErr := service.ReadUnit("/", service.Unit)
	if err == nil && !errors.Is(unitErr, service.ErrMasked) && (!installed || in.Binary != packagedBinary) {
		return nil
	}
	if err := uninstall(c); err != nil {
		return fmt.Errorf("%w\nThe package stays. It can be removed after nodeinit uninstall, with or without --force", err)
	}
	return nil
}

package main

import (
	"fmt"
	"os"
	"strconv"
	"syscall"

	"github.com/urfave/cli/v2"

	"github.com/nodeinit/nodeinit/internal/agent/hook"
	"github.com/nodeinit/nodeinit/internal/cli/install"
	"github.com/nodeinit/nodeinit/internal/cli/run"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/host"
	"github.com/nodeinit/nodeinit/internal/host/check"
	"github.com/nodeinit/nodeinit/internal/images/download"
	"github.com/nodeinit/nodeinit/internal/input"
)

// hiddenCommands are run by systemd, by the packages and by nodeinit itself.
func hiddenCommands() []*cli.Command {
	commands := []*cli.Command{{
		Name: "kubelet-args", ArgsUsage: "-- KUBELET [ARGUMENT]...",
		Usage: "write the arguments to add to kubelet's; its unit runs this before each start",
		Flags: []cli.Flag{requireConfigFlag()},
		Action: onNode(func(c *cli.Context, m host.Machine) error {
			m.Config = configOf(c)
			return hook.OnMachine(m, m.Store.LoadConfig(m.Config), nil).Run(c.Context, c.Args().Slice())
		}),
	}, {
		Name: "generator", ArgsUsage: "DIR [EARLY-DIR LATE-DIR]",
		Usage:  "write the drop-in for kubelet's unit; systemd runs this at each reload",
		Action: onNode(func(c *cli.Context, m host.Machine) error { return install.Generate(m, c.Args().First()) }),
	}, {
		Name: "disk-write", ArgsUsage: "DIR",
		Usage: "write to a disk for a check, which a frozen disk could otherwise block for ever",
		Action: func(c *cli.Context) error {
			run.SettleMemory()
			return check.ServeDiskWrites(c.Args().First(), os.Stdin, c.App.Writer)
		},
	}, {
		Name:  "download",
		Usage: "download layers for the nodeinit that has started this one",
		Action: onNode(func(_ *cli.Context, m host.Machine) error {
			return download.Serve(m.UserAgent(), download.Pipes{Reader: os.Stdin, WriteCloser: os.Stdout})
		}),
	}, {
		Name:  "package-installed",
		Usage: "bring an installation up to this binary; the package runs this once it is unpacked",
		Action: func(c *cli.Context) error {
			defer catchSignals(c)()
			advice, err := install.PackageInstalled(c.Context)
			return printIfOK(c, err, advice)
		},
	}, {
		Name:  "package-removing",
		Usage: "uninstall, if the installation is the package's; the package runs this before its removal",
		Flags: uninstallCommand().Flags,
		Action: func(c *cli.Context) error {
			if !install.IsFromPackage() {
				return nil
			}
			if err := uninstallCommand().Action(c); err != nil {
				return fmt.Errorf("%w\nThe package stays. It can be removed after nodeinit uninstall, with or without --force", err)
			}
			return nil
		},
	}}
	for _, command := range commands {
		if command.Hidden = true; command.ArgsUsage != "" {
			command.Before = needArguments
		}
	}
	return commands
}

func needArguments(c *cli.Context) error {
	if !c.Args().Present() {
		return input.Invalidf("%s needs arguments: %s", c.Command.Name, c.Command.ArgsUsage)
	}
	return nil
}

// localReload signals the service to reload. It validates the config first, because a signal alone cannot make systemctl
// reload fail.
func localReload(c *cli.Context) error {
	return withConfig(func(*cli.Context, host.Machine, config.Config, []byte) error {
		pid, err := strconv.Atoi(os.Getenv("MAINPID"))
		if err != nil || pid <= 1 {
			return input.Invalidf("run systemctl reload nodeinit instead")
		}
		return syscall.Kill(pid, syscall.SIGHUP)
	})(c)
}

package main

import (
	"fmt"
	"os"
	"strconv"
	"syscall"

	"github.com/urfave/cli/v2"

	"github.com/nodeinit/nodeinit/internal/cli/node"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/host/check"
	"github.com/nodeinit/nodeinit/internal/images/download"
	"github.com/nodeinit/nodeinit/internal/text/invalid"
)

// hiddenCommands are run by systemd, by the packages and by nodeinit itself.
func hiddenCommands() []*cli.Command {
	commands := []*cli.Command{{
		Name: "kubelet-args", ArgsUsage: "-- KUBELET [ARGUMENT]...",
		Usage: "write the arguments to add to kubelet's; its unit runs this before each start",
		Flags: []cli.Flag{requireConfigFlag()},
		Action: onNode(func(c *cli.Context, n node.Node) error {
			n.Config = configOf(c)
			return n.Hook(c.Context, c.Args().Slice())
		}),
	}, {
		Name: "generator", ArgsUsage: "DIR [EARLY-DIR LATE-DIR]",
		Usage:  "write the drop-in for kubelet's unit; systemd runs this at each reload",
		Action: onNode(func(c *cli.Context, n node.Node) error { return n.Generate(c.Args().First()) }),
	}, {
		Name: "disk-write", ArgsUsage: "DIR",
		Usage: "write to a disk for a check, which a frozen disk could otherwise block for ever",
		Action: func(c *cli.Context) error {
			node.SettleMemory()
			return check.ServeDiskWrites(c.Args().First(), os.Stdin, c.App.Writer)
		},
	}, {
		Name:  "download",
		Usage: "download layers for the nodeinit that has started this one",
		Action: onNode(func(_ *cli.Context, n node.Node) error {
			return download.Serve(n.UserAgent(), download.Pipes{Reader: os.Stdin, WriteCloser: os.Stdout})
		}),
	}, {
		Name:  "package-installed",
		Usage: "bring an installation up to this binary; the package runs this once it is unpacked",
		Action: func(c *cli.Context) error {
			defer catchSignals(c)()
			advice, err := node.PackageInstalled(c.Context)
			return done(c, err, advice)
		},
	}, {
		Name:  "package-removing",
		Usage: "uninstall, if the installation is the package's; the package runs this before its removal",
		Flags: uninstallCommand().Flags,
		Action: func(c *cli.Context) error {
			if !node.InstalledFromPackage() {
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
		return invalid.Errorf("%s needs arguments: %s", c.Command.Name, c.Command.ArgsUsage)
	}
	return nil
}

// localReload checks the file first, because a signal cannot make systemctl reload fail.
func localReload(c *cli.Context) error {
	return withConfig(func(*cli.Context, node.Node, config.Config, []byte) error {
		pid, err := strconv.Atoi(os.Getenv("MAINPID"))
		if err != nil || pid <= 1 {
			return invalid.Errorf("run systemctl reload nodeinit instead")
		}
		return syscall.Kill(pid, syscall.SIGHUP)
	})(c)
}

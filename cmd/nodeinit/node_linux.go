package main

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/urfave/cli/v2"

	"github.com/nodeinit/nodeinit/internal/cli/install"
	"github.com/nodeinit/nodeinit/internal/cli/plan"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/host"
	"github.com/nodeinit/nodeinit/internal/host/systemd"
)

// The files that end in _linux.go have the commands that only work on a node. node_other.go replaces them on other systems.

func nodeCommands() []*cli.Command {
	return append([]*cli.Command{runCommand(), installCommand(), uninstallCommand(), pullCommand(), checkCommand()}, hiddenCommands()...)
}

// ownArguments rewrites the command line to "nodeinit generator" if systemd has started the binary under the generator's
// name.
func ownArguments(args []string) []string {
	if filepath.Base(args[0]) == systemd.GeneratorName {
		return append([]string{"nodeinit", "generator", "--"}, args[1:]...)
	}
	return args
}

// isNode reports whether this machine has nodeinit's unit or kubelet's.
func isNode() bool {
	_, installed, _ := systemd.Installed("/") // If nodeinit's unit cannot be read, kubelet's unit decides.
	_, err := systemd.ReadUnit("/", config.Default().Kubelet.Unit)
	return installed || !errors.Is(err, fs.ErrNotExist)
}

// serviceConfig is the config that the service reads, unless the command line names another.
func serviceConfig(c *cli.Context) config.File {
	if in, installed, err := systemd.Installed("/"); err == nil && installed && namedConfig(c) == "" {
		in.RequireConfig = in.RequireConfig || c.Bool("require-config")
		return install.ConfigOf(in)
	}
	return configOf(c)
}

func gather(c *cli.Context, cfg config.Config, target plan.Hypothetical) (plan.Gathered, error) {
	m, err := nodeOf(c)
	if err != nil {
		return plan.Gathered{}, err
	}
	return plan.GatherOnMachine(c.Context, m, cfg, target)
}

func nodeOf(c *cli.Context) (m host.Machine, err error) {
	m = host.Machine{
		Version: buildVersion(), Config: serviceConfig(c), Log: newLogger(c),
		Note: func(format string, args ...any) { printLines(c.App.ErrWriter, fmt.Sprintf(format, args...)) },
	}
	m.Store, err = host.Store()
	return m, err
}

// onNode wraps an action that needs a host.Machine.
func onNode(action func(*cli.Context, host.Machine) error) cli.ActionFunc {
	return func(c *cli.Context) error {
		m, err := nodeOf(c)
		if err != nil {
			return err
		}
		return action(c, m)
	}
}

// asRoot is onNode for a command that needs root, and reads no input.
func asRoot(action func(*cli.Context, host.Machine) error) cli.ActionFunc {
	return func(c *cli.Context) error {
		if os.Geteuid() != 0 {
			return errors.New("this command needs kubelet's credentials, or changes the node; run it as root")
		}
		defer catchSignals(c)()
		return onNode(action)(c)
	}
}

// withConfig is onNode for a command that refuses a bad config. text is the file as it is written, or nil if there is none.
func withConfig(action func(c *cli.Context, m host.Machine, cfg config.Config, text []byte) error) cli.ActionFunc {
	return onNode(func(c *cli.Context, m host.Machine) error {
		cfg, text, err := m.Config.Load()
		if err != nil {
			return err
		}
		return action(c, m, cfg, text)
	})
}

func newLogger(c *cli.Context) *slog.Logger {
	journal := os.Getenv("JOURNAL_STREAM") != ""
	return slog.New(slog.NewTextHandler(c.App.ErrWriter, &slog.HandlerOptions{
		ReplaceAttr: func(_ []string, attr slog.Attr) slog.Attr {
			switch {
			case attr.Key != slog.TimeKey:
				return attr
			case journal:
				return slog.Attr{}
			}
			return slog.String(slog.TimeKey, attr.Value.Time().Format("15:04:05.000"))
		},
	}))
}

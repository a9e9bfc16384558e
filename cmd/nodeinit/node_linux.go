package main

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/urfave/cli/v2"

	"github.com/nodeinit/nodeinit/internal/cli/node"
	"github.com/nodeinit/nodeinit/internal/cli/remote"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/host"
	"github.com/nodeinit/nodeinit/internal/host/service"
)

// The files that end in _linux have what only a node can do. node_other.go stands in for them on macOS.

func nodeCommands() []*cli.Command {
	return append([]*cli.Command{runCommand(), installCommand(), uninstallCommand(), pullCommand(), checkCommand()}, hiddenCommands()...)
}

// ownArguments turns a call as systemd's generator into a command.
func ownArguments(args []string) []string {
	if filepath.Base(args[0]) == service.GeneratorName {
		return append([]string{"nodeinit", "generator", "--"}, args[1:]...)
	}
	return args
}

// isNode reports whether this machine has nodeinit's unit or kubelet's.
func isNode() bool {
	_, installed, _ := service.Installed("/") // A unit that cannot be read is a node's too.
	_, err := service.ReadUnit("/", config.Default().Kubelet.Unit)
	return installed || !errors.Is(err, fs.ErrNotExist)
}

// serviceConfig is the config that the service reads, unless the command line names another.
func serviceConfig(c *cli.Context) config.File {
	if in, installed, err := service.Installed("/"); err == nil && installed && namedConfig(c) == "" {
		in.RequireConfig = in.RequireConfig || c.Bool("require-config")
		return node.ConfigOf(in)
	}
	return configOf(c)
}

func gather(c *cli.Context, cfg config.Config, target remote.Hypothetical) (remote.Gathered, error) {
	n, err := nodeOf(c)
	if err != nil {
		return remote.Gathered{}, err
	}
	return n.Plan(c.Context, cfg, target)
}

func nodeOf(c *cli.Context) (n node.Node, err error) {
	n = node.Node{
		Version: buildVersion(), Config: serviceConfig(c), Log: newLogger(c),
		Note: func(format string, args ...any) { printLines(c.App.ErrWriter, fmt.Sprintf(format, args...)) },
	}
	n.Store, err = host.Store()
	return n, err
}

// onNode makes an action of a function that needs this machine.
func onNode(action func(*cli.Context, node.Node) error) cli.ActionFunc {
	return func(c *cli.Context) error {
		n, err := nodeOf(c)
		if err != nil {
			return err
		}
		return action(c, n)
	}
}

// asRoot is onNode for a command that needs root, and reads no input.
func asRoot(action func(*cli.Context, node.Node) error) cli.ActionFunc {
	return func(c *cli.Context) error {
		if os.Geteuid() != 0 {
			return errors.New("this command needs kubelet's credentials, or changes the node; run it as root")
		}
		defer catchSignals(c)()
		return onNode(action)(c)
	}
}

// withConfig is onNode for a command that refuses a bad config. text is the file as it is written, or nil if there is none.
func withConfig(action func(c *cli.Context, n node.Node, cfg config.Config, text []byte) error) cli.ActionFunc {
	return onNode(func(c *cli.Context, n node.Node) error {
		cfg, text, err := n.Config.Load()
		if err != nil {
			return err
		}
		return action(c, n, cfg, text)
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

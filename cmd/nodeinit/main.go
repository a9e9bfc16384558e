// Nodeinit brings a new Kubernetes node up in the right order: node services first, workloads after.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/urfave/cli/v2"
	"k8s.io/klog/v2"

	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/plain"
	"github.com/nodeinit/nodeinit/internal/service"
)

// version is set by the linker.
var version string

// The exit statuses besides 0.
const (
	statusNo      = 1
	statusInvalid = 2
)

// errNo is the answer "no" from a command that has already said why.
var errNo = errors.New("no")

// invalidError is wrong usage or invalid input.
type invalidError struct{ error }

func (e invalidError) Unwrap() error { return e.error }

func invalid(format string, args ...any) error { return invalidError{fmt.Errorf(format, args...)} }

func main() {
	// client-go's own log repeats, less clearly, the errors that it returns.
	klog.SetLogger(klog.Logger{})
	os.Exit(execute(context.Background(), os.Args, os.Stdout, os.Stderr))
}

// catchSignals makes SIGINT and SIGTERM end the command's context instead of the process, for work that must tidy up
// or say how it leaves things. A command reads its input first: no context ends a read from a terminal or a pipe.
func catchSignals(c *cli.Context) (stop func()) {
	c.Context, stop = signal.NotifyContext(c.Context, syscall.SIGINT, syscall.SIGTERM)
	return stop
}

func execute(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	if filepath.Base(args[0]) == service.GeneratorName {
		args = append([]string{"nodeinit", "generator", "--"}, args[1:]...)
	}
	err := newApp(stdout, stderr).RunContext(ctx, args)
	if err == nil {
		return 0
	}
	if !errors.Is(err, errNo) {
		for line := range strings.Lines("nodeinit: " + err.Error()) {
			fmt.Fprintln(stderr, plain.Text(strings.TrimSuffix(line, "\n")))
		}
	}
	// The library's own kind of error is for help on a command that does not exist.
	_, noHelp := err.(cli.ExitCoder) //nolint:errorlint // A wrapped one is a child process's.
	if _, ok := errors.AsType[invalidError](err); ok || noHelp {
		return statusInvalid
	}
	return statusNo
}

func newApp(stdout, stderr io.Writer) *cli.App {
	app := &cli.App{
		Name:    "nodeinit",
		Usage:   "bring a Kubernetes node up in the right order: node services first, workloads after",
		Version: buildVersion(),
		Flags:   []cli.Flag{configFlag()},
		Commands: []*cli.Command{
			runCommand(), installCommand(), uninstallCommand(), manifestsCommand(), cloudInitCommand(), planCommand(), pullCommand(),
			releaseCommand(), holdCommand(), statusCommand(), checkCommand(), doctorCommand(), validateCommand(),
			schemaCommand(), completionCommand(), manCommand(),
			kubeletArgsCommand(), generatorCommand(), diskWriteCommand(), reloadCommand(), packageInstalledCommand(), packageRemovingCommand(),
		},
		Action: func(c *cli.Context) error {
			if c.Args().Present() {
				return invalid("there is no command %q; see nodeinit --help", c.Args().First())
			}
			if err := cli.ShowAppHelp(c); err != nil {
				return err
			}
			return invalidError{errNo}
		},
		Writer: stdout, ErrWriter: stderr,
		OnUsageError:              usageError,
		ExitErrHandler:            func(*cli.Context, error) {},
		DisableSliceFlagSeparator: true,
	}
	for _, command := range app.Commands {
		command.Flags = append(command.Flags, configFlag())
		command.OnUsageError, command.HideHelpCommand = usageError, true
		if command.ArgsUsage == "" {
			command.Before = refuseArguments
		}
	}
	return app
}

func usageError(c *cli.Context, err error, _ bool) error {
	return invalid("%w; see %s --help", err, c.Command.HelpName)
}

func refuseArguments(c *cli.Context) error {
	if c.Args().Present() {
		return invalid("%s takes no argument, but got %q; see %s --help", c.Command.Name, c.Args().First(), c.Command.HelpName)
	}
	return nil
}

func configFlag() cli.Flag {
	return pathFlag("config", "read the config from `FILE`", config.DefaultPath+", if it exists")
}

func buildVersion() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "dev"
}

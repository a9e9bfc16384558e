// Nodeinit brings a new Kubernetes node up in the right order: node services first, workloads after.
//
// This package only parses flags and prints. The packages below internal/cli do the work.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"

	"github.com/urfave/cli/v2"
	"k8s.io/klog/v2"

	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/input"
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

func main() {
	// client-go's own log repeats, less clearly, the errors that it returns.
	klog.SetLogger(klog.Logger{})
	os.Exit(execute(context.Background(), os.Args, os.Stdout, os.Stderr))
}

// catchSignals makes SIGINT and SIGTERM cancel the command's context instead of ending the process, for work that must clean
// up or report where it stopped. Call it after reading the input, because a context cannot interrupt a read from a terminal
// or a pipe.
func catchSignals(c *cli.Context) (stop func()) {
	c.Context, stop = signal.NotifyContext(c.Context, syscall.SIGINT, syscall.SIGTERM)
	return stop
}

func execute(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	app := newApp(stdout, stderr)
	if filepath.Base(args[0]) == "kubectl-nodeinit" {
		asPlugin(app)
	}
	err := app.RunContext(ctx, flagsFirst(app, ownArguments(args)))
	if err == nil {
		return 0
	}
	if !errors.Is(err, errNo) {
		printLines(stderr, "nodeinit: "+err.Error())
	}
	// urfave/cli returns an ExitCoder when help is requested for a command that does not exist.
	if _, noHelp := err.(cli.ExitCoder); noHelp || input.IsInvalid(err) { //nolint:errorlint // A wrapped ExitCoder comes from a child process.
		return statusInvalid
	}
	return statusNo
}

const pluginName = "kubectl nodeinit"

// asPlugin turns the app into the kubectl plugin, which lacks the commands that act on this machine.
func asPlugin(app *cli.App) {
	app.Name, app.HelpName = pluginName, pluginName
	for _, own := range append(nodeCommands(), completionCommand(), manCommand()) {
		app.Commands = slices.DeleteFunc(app.Commands, func(command *cli.Command) bool { return command.Name == own.Name })
	}
}

// printLines prints text without escape sequences, for text that may quote a file, a pod or a server.
func printLines(w io.Writer, text string) {
	for line := range strings.Lines(text) {
		fmt.Fprintln(w, input.Plain(strings.TrimSuffix(line, "\n")))
	}
}

func newApp(stdout, stderr io.Writer) *cli.App {
	app := &cli.App{
		Name:  "nodeinit",
		Usage: "bring a Kubernetes node up in the right order: node services first, workloads after",
		Description: described("nodeinit pre-pulls the DaemonSets' images, and starts kubelet with a startup taint and a reduced maxPods.\n"+
			"When the node's services are healthy, it restores maxPods and removes the taint. Then it keeps watching them.\n"+
			"The exit status is 0 for yes (done, released, valid), 1 for no (held, unhealthy, failed), and 2 for wrong usage or invalid input.",
			example{"Prepare the cluster, once", "nodeinit manifests --apply"},
			example{"On a new node, before kubelet starts", "nodeinit install --start"},
			example{"See what each node waits for", "nodeinit nodes"},
			example{"See a command's flags and examples", "nodeinit plan --help"}),
		Version: buildVersion(),
		Flags:   []cli.Flag{configFlag()},
		Commands: append(nodeCommands(),
			nodesCommand(), statusCommand(), releaseCommand(), holdCommand(), reloadCommand(), doctorCommand(),
			manifestsCommand(), cloudInitCommand(), planCommand(), validateCommand(), schemaCommand(), completionCommand(), manCommand(),
		),
		Action: func(c *cli.Context) error {
			if c.Args().Present() {
				return input.Invalidf("there is no command %q; see nodeinit --help", c.Args().First())
			}
			return cmp.Or(cli.ShowAppHelp(c), input.Invalid(errNo))
		},
		Writer: stdout, ErrWriter: stderr,
		OnUsageError:              usageError,
		ExitErrHandler:            func(*cli.Context, error) {},
		DisableSliceFlagSeparator: true,
		EnableBashCompletion:      true,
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
	return input.Invalidf("%w; see %s --help", err, c.Command.HelpName)
}

func refuseArguments(c *cli.Context) error {
	if c.Args().Present() {
		return input.Invalidf("%s takes no argument, but got %q; see %s --help", c.Command.Name, c.Args().First(), c.Command.HelpName)
	}
	return nil
}

func configFlag() cli.Flag {
	return pathFlag("config", "read the config from `FILE`", config.DefaultPath+", if it exists")
}

func buildVersion() string {
	if info, ok := debug.ReadBuildInfo(); version == "" && ok && info.Main.Version != "(devel)" {
		return cmp.Or(info.Main.Version, "dev")
	}
	return cmp.Or(version, "dev")
}

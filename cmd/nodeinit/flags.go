package main

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"
	"sigs.k8s.io/yaml"

	"github.com/nodeinit/nodeinit/internal/cli/fleet"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/input"
	"github.com/nodeinit/nodeinit/internal/kube"
)

// namedConfig returns --config, given before or after the command, or "".
func namedConfig(c *cli.Context) string {
	for _, context := range c.Lineage() {
		if path := context.String("config"); path != "" {
			return path
		}
	}
	return ""
}

// configOf returns the config file that the command line names. Unlike serviceConfig, it ignores the installed service's
// flags.
func configOf(c *cli.Context) config.File {
	return config.FileAt(namedConfig(c), c.Bool("require-config"))
}

func switchFlag(name, usage string) cli.Flag {
	return &cli.BoolFlag{Name: name, Usage: usage, DisableDefaultText: true}
}

// pathFlag refuses an empty path, as from a script's unset variable, which would otherwise stand for the default.
func pathFlag(name, usage, defaultText string) cli.Flag {
	return &cli.StringFlag{
		Name: name, Usage: usage, DefaultText: defaultText, TakesFile: true,
		Action: func(_ *cli.Context, path string) error {
			if path == "" {
				return input.Invalidf("--%s is empty; give a path, or leave the flag out", name)
			}
			return nil
		},
	}
}

// clusterFlags returns --kubeconfig and --context, which work as in kubectl.
func clusterFlags() []cli.Flag {
	return []cli.Flag{
		pathFlag("kubeconfig", "use the cluster of the kubeconfig `FILE`", "$KUBECONFIG or ~/.kube/config"),
		&cli.StringFlag{Name: "context", Usage: "use the cluster of the kubeconfig's context `NAME`"},
	}
}

func selectorFlag() cli.Flag {
	return &cli.StringFlag{Name: "selector", Aliases: []string{"l"}, Usage: "only the Nodes whose labels match `SELECTOR`"}
}

// namesCluster reports whether the command is for a cluster, and not for this machine.
func namesCluster(c *cli.Context) bool {
	return c.IsSet("kubeconfig") || c.IsSet("context") || c.App.Name == pluginName
}

func userAgent() string { return "nodeinit/" + buildVersion() }

func clusterOf(c *cli.Context) (fleet.Cluster, error) {
	user, err := userOf(c)
	if err != nil {
		return fleet.Cluster{}, err
	}
	return fleet.Connect(c.Context, user), nil
}

// chosenNodes returns the nodes that the arguments name, or else the nodes that -l selects.
func chosenNodes(c *cli.Context) (target fleet.Cluster, nodes []fleet.Node, err error) {
	if target, err = clusterOf(c); err != nil {
		return target, nil, err
	}
	if c.Args().Present() {
		nodes, err = target.Named(c.Context, c.Args().Slice()...)
	} else {
		nodes, err = target.Nodes(c.Context, c.String("selector"))
	}
	return target, nodes, err
}

func watchFlag(usage string) cli.Flag {
	return &cli.BoolFlag{Name: "watch", Aliases: []string{"w"}, Usage: usage, DisableDefaultText: true}
}

// flagsFirst moves a command's flags in front of its arguments. urfave/cli would read "release NODE --dry-run" as two nodes.
func flagsFirst(app *cli.App, args []string) []string {
	at := 1
	for at < len(args) && strings.HasPrefix(args[at], "-") {
		at += flagLength(app.Flags, args[at])
	}
	if at >= len(args) || app.Command(args[at]) == nil || app.Command(args[at]).Hidden || args[len(args)-1] == "--generate-bash-completion" {
		return args
	}
	ordered, flags := slices.Clone(args[:at+1]), app.Command(args[at]).Flags
	var arguments []string
	for rest := args[at+1:]; len(rest) > 0; {
		n := 1
		switch {
		case rest[0] == "--":
			return slices.Concat(ordered, rest[:1], arguments, rest[1:])
		case len(rest[0]) < 2 || rest[0][0] != '-':
			arguments = append(arguments, rest[0])
		// Split a short flag from its attached value, as in kubectl's -ojson.
		case rest[0][1] != '-' && len(rest[0]) > 2 && rest[0][2] != '=' && flagLength(flags, rest[0][:2]) == 2 && flagLength(flags, strings.Split(rest[0], "=")[0]) == 1:
			ordered = append(ordered, rest[0][:2], rest[0][2:])
		case flagLength(flags, rest[0]) > len(rest): // The flag lacks its value, and must not take an argument in its place.
			return append(ordered, rest[0])
		default:
			n = flagLength(flags, rest[0])
			ordered = append(ordered, rest[:n]...)
		}
		rest = rest[n:]
	}
	return append(ordered, arguments...)
}

// flagLength returns how many words a flag takes up: 2 if it has a separate value, and otherwise 1.
func flagLength(flags []cli.Flag, word string) int {
	for _, flag := range flags {
		if _, isSwitch := flag.(*cli.BoolFlag); !isSwitch && slices.Contains(flag.Names(), strings.TrimLeft(word, "-")) {
			return 2
		}
	}
	return 1
}

func userOf(c *cli.Context) (kube.User, error) {
	user, err := kube.FindUser(c.String("kubeconfig"), c.String("context"), userAgent())
	return user, input.Invalid(err)
}

func requireConfigFlag() cli.Flag {
	return switchFlag("require-config", "keep workloads off the node if there is no config file")
}

// outputFlag returns -o, which accepts text, json, yaml and the given formats.
func outputFlag(more ...string) cli.Flag {
	formats := append([]string{"text", "json", "yaml"}, more...)
	choices := strings.Join(formats[:len(formats)-1], ", ") + " or " + formats[len(formats)-1]
	return &cli.StringFlag{
		Name: "output", Aliases: []string{"o"}, Value: "text", Usage: "print as `FORMAT`: " + choices,
		Action: func(_ *cli.Context, format string) error {
			if !slices.Contains(formats, format) {
				return input.Invalidf("there is no output format %q; use %s", format, choices)
			}
			return nil
		},
	}
}

// output prints a result in the format that was asked for.
func output[T any](c *cli.Context, result T, text string) error {
	if c.String("output") == "yaml" {
		document, err := yaml.Marshal(result)
		return printIfOK(c, err, string(document))
	}
	if !printsData(c) {
		_, err := fmt.Fprint(c.App.Writer, text)
		return err
	}
	encoder := json.NewEncoder(c.App.Writer)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(result)
}

// printsData reports whether stdout is for a program.
func printsData(c *cli.Context) bool {
	return c.String("output") == "json" || c.String("output") == "yaml"
}

// printIfOK prints text if err is nil, and otherwise returns err.
func printIfOK(c *cli.Context, err error, text string) error {
	if err == nil {
		_, err = fmt.Fprint(c.App.Writer, text)
	}
	return err
}

// answer returns the error that makes a command exit with 0 for yes, and 1 for no.
func answer(yes bool) error {
	if !yes {
		return errNo
	}
	return nil
}

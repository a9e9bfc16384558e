package main

import (
	"errors"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/nodeinit/nodeinit/internal/cli/fleet"
	"github.com/nodeinit/nodeinit/internal/input"
)

func reloadCommand() *cli.Command {
	return &cli.Command{
		Name: "reload", ArgsUsage: "[NODE]...",
		Usage: "have nodes read their config from the cluster now",
		Description: described("Without it, a released node reads the ConfigMap of configFrom within 6 minutes. It asks 50 nodes a second, and prints the hash\n"+
			"that each then has. The exit status is 1 if any has not taken the config. On a node, systemctl reload nodeinit also reads the file.",
			example{"Try a new config on one node", "nodeinit reload web-1"},
			example{"Then on the rest", "nodeinit reload --all"}),
		Flags: append(clusterFlags(), selectorFlag(), outputFlag(), switchFlag("all", "every node that runs nodeinit"),
			&cli.DurationFlag{Name: "timeout", Value: 2 * time.Minute, Usage: "how long to wait for the nodes"}),
		Action: runReload,
	}
}

func runReload(c *cli.Context) error {
	named, selected, all := c.Args().Present(), strings.TrimSpace(c.String("selector")) != "", c.Bool("all")
	switch {
	// This is how the unit's ExecReload calls it.
	case !named && !c.IsSet("selector") && !all && os.Getenv("MAINPID") != "":
		return localReload(c)
	case !named && !selected && !all:
		return input.Invalidf("which nodes? Name them, select them with -l, or give --all; on a node, run systemctl reload nodeinit")
	case named && selected || all && (named || selected):
		return input.Invalidf("names, selectors and --all cannot go together; choose the nodes in one way")
	case c.Duration("timeout") <= 0:
		return input.Invalidf("--timeout %s leaves no time; give one such as 30s", c.Duration("timeout"))
	}
	defer catchSignals(c)()
	target, nodes, err := chosenNodes(c)
	if err != nil {
		return err
	}
	if nodes = slices.DeleteFunc(nodes, func(n fleet.Node) bool { return !named && n.Phase == "" }); len(nodes) == 0 {
		return errors.New("no node that runs nodeinit matches; see nodeinit nodes")
	}
	return showResults(c, target.Reload(c.Context, nodes, c.Duration("timeout")), "")
}

package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/cli/fleet"
	"github.com/nodeinit/nodeinit/internal/input"
)

func releaseCommand() *cli.Command {
	return &cli.Command{
		Name: "release", ArgsUsage: "[NODE]...",
		Usage: "let workloads onto nodes, whatever they are waiting for",
		Description: described("Sets "+api.OverrideAnnotation+"=release, which also ends a hold, and waits for the taint to go. maxPods is still restored first.\n"+
			"Where nodeinit does not answer, it removes the taint itself. The exit status is 1 if any node keeps it.\n"+
			"On a node, with no argument, it sets that Node's override with kubelet's credentials, and returns.",
			example{"Two nodes", "nodeinit release web-1 web-2"},
			example{"See which nodes a broken DaemonSet is holding", "nodeinit release --waiting-for kube-system/cilium --dry-run"},
			example{"Every node that is held now, or boots within half an hour", "nodeinit release --all --for 30m"},
			example{"On the node: release it, and follow that", "nodeinit release && nodeinit status --watch"}),
		Flags: append(overrideFlags(),
			&cli.StringFlag{Name: "waiting-for", Usage: "the nodes that wait for `NAME`, as nodeinit nodes shows it"},
			switchFlag("all", "set the fleet's override, on DaemonSet kube-system/nodeinit"),
			&cli.DurationFlag{Name: "for", Value: time.Hour, Usage: "how long the fleet's override lasts; 0 ends it"},
			switchFlag("force", "remove the taint for a dead nodeinit even while maxPods is reduced")),
		Action: func(c *cli.Context) error { return override(c, api.OverrideRelease) },
	}
}

func holdCommand() *cli.Command {
	return &cli.Command{
		Name: "hold", ArgsUsage: "[NODE]...",
		Usage: "keep new pods off nodes, with a taint",
		Description: described("Sets "+api.OverrideAnnotation+"=hold. Pods that are bound stay. The rest is as for release.",
			example{"Before work on a node", "nodeinit hold web-1"},
			example{"After it", "nodeinit hold --undo web-1"},
			example{"On the node itself", "nodeinit hold"}),
		Flags: append(overrideFlags(), switchFlag("undo", "end the hold, and leave the rest to the node's checks")),
		Action: func(c *cli.Context) error {
			if c.Bool("undo") {
				return override(c, "")
			}
			return override(c, api.OverrideHold)
		},
	}
}

func overrideFlags() []cli.Flag {
	return append(clusterFlags(), selectorFlag(), outputFlag(), switchFlag("dry-run", "change nothing, and say what would be done"),
		&cli.DurationFlag{Name: "timeout", Value: 2 * time.Minute, Usage: "how long to wait for the nodes"})
}

func override(c *cli.Context, value string) error {
	named, selected, all := c.Args().Present(), c.IsSet("selector") || c.IsSet("waiting-for"), c.Bool("all")
	change := fleet.Change{Override: value, Force: c.Bool("force"), DryRun: c.Bool("dry-run"), Timeout: c.Duration("timeout")}
	switch {
	case !named && !selected && !all && !namesCluster(c) && !slices.ContainsFunc([]string{"dry-run", "force", "for", "timeout", "output"}, c.IsSet):
		return localOverride(c, value)
	case !named && !selected && !all:
		return input.Invalidf("which nodes? Name them, or select them with -l; see %s --help", c.Command.HelpName)
	case named && selected || all && (named || selected):
		return input.Invalidf("names, selectors and --all cannot go together; choose the nodes in one way")
	// An empty value, as from a script's unset variable, must not select every node.
	case selected && strings.TrimSpace(c.String("selector")+c.String("waiting-for")) == "", c.IsSet("waiting-for") && c.String("waiting-for") == "":
		return input.Invalidf("-l or --waiting-for is empty; give a value, or leave the flag out")
	case c.IsSet("for") && (!all || c.Duration("for") < 0):
		return input.Invalidf("--for goes with --all, and takes a time such as 30m")
	case change.Timeout <= 0:
		return input.Invalidf("--timeout %s leaves no time; give one such as 30s", change.Timeout)
	}
	defer catchSignals(c)()
	if all {
		target, err := clusterOf(c)
		if err != nil {
			return err
		}
		return releaseAll(c, target, change)
	}
	target, nodes, err := chosenNodes(c)
	if err != nil {
		return err
	}
	if name := c.String("waiting-for"); name != "" {
		nodes = slices.DeleteFunc(nodes, func(n fleet.Node) bool { return !n.WaitsFor(name) })
	}
	if len(nodes) == 0 {
		return errors.New("no node matches; see nodeinit nodes")
	}
	return showResults(c, target.Override(c.Context, nodes, change), "")
}

func releaseAll(c *cli.Context, target fleet.Cluster, change fleet.Change) error {
	until, verb := time.Now().Add(c.Duration("for")), "is"
	if change.DryRun {
		verb = "would be"
	}
	if c.Duration("for") == 0 {
		if !change.DryRun {
			if err := target.EndReleaseAll(c.Context); err != nil {
				return err
			}
		}
		return showResults(c, []fleet.Result{}, "The fleet's override "+verb+" removed.\n")
	}
	if !change.DryRun {
		printLines(c.App.ErrWriter, "Held nodes look for the fleet's override once a minute.")
	}
	results, err := target.ReleaseAll(c.Context, until, change)
	if err != nil {
		return err
	}
	return showResults(c, results, fmt.Sprintf("Until %s, each node that boots %s released without waiting for its services.\n", until.UTC().Format(time.RFC3339), verb))
}

func showResults(c *cli.Context, results []fleet.Result, summary string) error {
	var text strings.Builder
	for _, r := range results {
		text.WriteString(input.Plain("Node "+r.Name+" "+r.Message) + "\n")
	}
	failed := slices.ContainsFunc(results, func(r fleet.Result) bool { return !r.Done })
	return cmp.Or(output(c, map[string][]fleet.Result{"nodes": results}, text.String()+summary), answer(!failed))
}

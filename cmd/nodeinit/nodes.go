package main

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/cli/doctor"
	"github.com/nodeinit/nodeinit/internal/cli/fleet"
	"github.com/nodeinit/nodeinit/internal/cli/terminal"
	"github.com/nodeinit/nodeinit/internal/input"
	"github.com/nodeinit/nodeinit/internal/kube"
)

// The commands in this file change nothing.

func nodesCommand() *cli.Command {
	return &cli.Command{
		Name: "nodes", ArgsUsage: "[NODE]...",
		Usage: "list the cluster's nodes, with each one's phase and what it waits for",
		Description: described("It needs a kubeconfig that may list Nodes. With --stuck, the exit status is 1 if there are any.",
			example{"Every node, with its version and its config's hash", "nodeinit nodes"},
			example{"Those that are held or degraded, or whose nodeinit is dead, by cause", "nodeinit nodes --stuck"},
			example{"What to speed up in one pool", "nodeinit nodes --boot-times -l pool=gpu"}),
		Flags: append(clusterFlags(), selectorFlag(), outputFlag("wide"),
			watchFlag("after the list, print each node that changes"),
			switchFlag("stuck", "show only held or degraded nodes, grouped by cause"),
			switchFlag("boot-times", "sum up the nodes' first boots and first workloads, with and without nodeinit")),
		Action: func(c *cli.Context) error {
			switch {
			case c.Bool("stuck") && c.Bool("boot-times"):
				return input.Invalidf("--stuck cannot go with --boot-times; give one of them")
			case c.Bool("watch") && (c.Bool("stuck") || c.Bool("boot-times")):
				return input.Invalidf("--watch cannot go with --stuck or --boot-times; leave it out")
			case c.Args().Present() && c.IsSet("selector"):
				return input.Invalidf("names and -l cannot go together; choose the nodes in one way")
			}
			target, nodes, err := chosenNodes(c)
			switch wide := c.String("output") == "wide"; {
			case err != nil:
				return err
			case c.Bool("watch"):
				return watchNodes(c, target, wide)
			case c.Bool("boot-times"):
				times, err := target.BootTimes(c.Context, nodes)
				if err != nil {
					printLines(c.App.ErrWriter, "warning: the first workloads are left out: "+err.Error())
				}
				return output(c, times, times.Text())
			case c.Bool("stuck"):
				nodes = fleet.Stuck(nodes)
				text := cmp.Or(fleet.ByCause(nodes, wide, time.Now()), "No node is held or degraded.\n")
				return cmp.Or(output(c, map[string][]fleet.Node{"nodes": nodes}, text), answer(len(nodes) == 0))
			default:
				return output(c, map[string][]fleet.Node{"nodes": nodes}, fleet.Table(nodes, wide, time.Now()))
			}
		},
	}
}

// watchNodes prints the table's header once, as kubectl does, and then each node that changes. It runs until it is
// interrupted.
func watchNodes(c *cli.Context, target fleet.Cluster, wide bool) (err error) {
	defer catchSignals(c)()
	var shown map[string]string
	target.Watch(c.Context, c.String("selector"), "", func(nodes []fleet.Node) bool {
		nodes = slices.DeleteFunc(nodes, func(n fleet.Node) bool { return c.Args().Present() && !slices.Contains(c.Args().Slice(), n.Name) })
		before, lines := shown, strings.SplitAfter(fleet.Table(nodes, wide, time.Now()), "\n")
		var text strings.Builder
		if shown = map[string]string{}; before == nil {
			text.WriteString(lines[0])
		}
		changed := []fleet.Node{}
		for i, n := range nodes {
			if shown[n.Name] = fmt.Sprint(n.Phase, n.State, n.Version, n.ConfigHash, n.WaitNames(), n.Notes); shown[n.Name] != before[n.Name] {
				changed = append(changed, n)
				text.WriteString(lines[i+1])
			}
		}
		if text.Len() > 0 {
			err = outputNext(c, map[string][]fleet.Node{"nodes": changed}, text.String())
		}
		return err == nil
	})
	return err
}

// outputNext is like output, for one result in a stream of results.
func outputNext[T any](c *cli.Context, result T, text string) error {
	if c.String("output") == "yaml" {
		fmt.Fprintln(c.App.Writer, "---")
	}
	return output(c, result, text)
}

func statusCommand() *cli.Command {
	return &cli.Command{
		Name: "status", ArgsUsage: "[NODE]",
		Usage: "say where a node stands, what it waits for, and how its boot went",
		Description: described("On the node, it needs neither root nor the API server. The exit status is 0 if the node is released, else 1.\n"+
			"On a terminal, --watch redraws a live view, as run does. Piped, or under NO_COLOR, both print lines.",
			example{"From anywhere, with a kubeconfig", "nodeinit status --node web-1"},
			example{"On the node: wait for the release", "nodeinit status --watch"},
			example{"List what is awaited, for a script", "nodeinit status -o json | jq -r '.waiting[].name'"}),
		Flags: append(clusterFlags(), outputFlag(), watchFlag("show each change until the node is released"),
			&cli.StringFlag{Name: "node", Usage: "read the Node `NAME` from the cluster"}),
		Action: func(c *cli.Context) error {
			name := cmp.Or(c.String("node"), c.Args().First())
			switch {
			case c.NArg() > 1 || c.Args().Present() && c.IsSet("node"):
				return input.Invalidf("status is for one node; for several, run nodeinit nodes")
			case name == "" && !c.IsSet("node") && !namesCluster(c):
				return localStatus(c)
			case name == "":
				return input.Invalidf("which node? Name it, or list them with nodeinit nodes")
			}
			return remoteStatus(c, name)
		},
	}
}

func remoteStatus(c *cli.Context, name string) error {
	target, err := clusterOf(c)
	if err != nil {
		return err
	}
	nodes, err := target.Named(c.Context, name)
	if err != nil {
		return err
	}
	n := nodes[0]
	if n.Phase == "" && !n.Stuck {
		return fmt.Errorf("nodeinit does not run on Node %s", n.Name)
	}
	if c.Bool("watch") {
		defer catchSignals(c)()
		var shown string
		target.Watch(c.Context, "", name, func(now []fleet.Node) bool {
			if nodes = now; len(now) == 0 {
				return false
			}
			if n = now[0]; terminal.StatusLine(n.Status()) != shown && !n.Released() {
				shown = terminal.StatusLine(n.Status())
				printLines(c.App.ErrWriter, shown)
			}
			return !n.Released()
		})
		if len(nodes) == 0 {
			return fmt.Errorf("the Node %s has been deleted", name)
		}
	}
	return cmp.Or(output(c, n.Status(), terminal.StatusAndTimeline(n.Status(), time.Now())), answer(n.Released()))
}

func showStatus(c *cli.Context, status api.Status) error {
	return cmp.Or(output(c, status, terminal.StatusAndTimeline(status, time.Now())), answer(status.Phase == api.Released))
}

func doctorCommand() *cli.Command {
	return &cli.Command{
		Name:  "doctor",
		Usage: "say whether a node and its cluster will work, with the fix for each finding",
		Description: described("On a node, it examines that. Elsewhere, or with --kubeconfig or --context, it examines the cluster's side.\n"+
			"It changes nothing: its writes to the API server are dry runs. The exit status is 1 for a problem, but not for a warning.",
			example{"On a node that is stuck, or before a rollout", "nodeinit doctor"},
			example{"With a config that is not live yet", "nodeinit doctor --config new.yaml"},
			example{"The manifests, cluster-autoscaler's flags, the ConfigMap and the nodes", "nodeinit doctor --context production"}),
		Flags: append(clusterFlags(), outputFlag()),
		Action: func(c *cli.Context) error {
			user, err := userOf(c)
			// A machine that is being set up may have neither a kubelet nor a kubeconfig yet.
			if !namesCluster(c) && (isNode() || errors.Is(err, kube.ErrNoKubeconfig) && runtime.GOOS == "linux") {
				return localDoctor(c)
			}
			cfg, _, configErr := configOf(c).Load()
			if err := errors.Join(err, configErr); err != nil {
				return err
			}
			return showFindings(c, doctor.ExamineCluster(c.Context, user, cfg.ConfigFrom.ConfigMap))
		},
	}
}

func showFindings(c *cli.Context, findings doctor.Report) error {
	return cmp.Or(output(c, findings, findings.Text()), answer(findings.Healthy()))
}

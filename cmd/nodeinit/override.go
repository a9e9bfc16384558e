package main

import (
	"github.com/urfave/cli/v2"

	"github.com/nodeinit/nodeinit/internal/node"
	"github.com/nodeinit/nodeinit/internal/startup"
)

func releaseCommand() *cli.Command {
	return &cli.Command{
		Name:  "release",
		Usage: "let workloads onto this node, whatever it is waiting for",
		Description: described("Sets "+startup.OverrideAnnotation+"=release on the Node with kubelet's credentials, which also ends a hold, and returns.\n"+
			"maxPods is still restored before the taint is removed. If nodeinit cannot change the taint, the exit\n"+
			"status is 1, and the error has the cause and a kubectl command.",
			example{"Release this node, and follow that", "nodeinit release && nodeinit status --watch"}),
		Action: asRoot(func(c *cli.Context, n node.Node) error {
			return setOverride(c, n, startup.OverrideRelease, "will be released; to follow that, run: nodeinit status --watch")
		}),
	}
}

func holdCommand() *cli.Command {
	return &cli.Command{
		Name:  "hold",
		Usage: "keep new pods off this node, with a taint",
		Description: described("Sets "+startup.OverrideAnnotation+"=hold on the Node. Pods that are bound stay. The exit status is as for release.",
			example{"Before work on the node", "nodeinit hold"},
			example{"After it", "nodeinit hold --undo"}),
		Flags: []cli.Flag{switchFlag("undo", "end the hold, and leave the rest to the node's checks")},
		Action: asRoot(func(c *cli.Context, n node.Node) error {
			if c.Bool("undo") {
				return setOverride(c, n, "", "has no override")
			}
			return setOverride(c, n, startup.OverrideHold, "will take no new pods; to end that, run: nodeinit hold --undo")
		}),
	}
}

func setOverride(c *cli.Context, n node.Node, value, outcome string) error {
	name, err := n.SetOverride(c.Context, value)
	return done(c, err, "Node "+name+" "+outcome+"\n")
}

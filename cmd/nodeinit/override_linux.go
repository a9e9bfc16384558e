package main

import (
	"github.com/urfave/cli/v2"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/cli/node"
)

func localOverride(c *cli.Context, value string) error {
	outcome := map[string]string{
		api.OverrideRelease: "will be released; to follow that, run: nodeinit status --watch",
		api.OverrideHold:    "will take no new pods; to end that, run: nodeinit hold --undo",
		"":                  "has no override",
	}[value]
	return asRoot(func(c *cli.Context, n node.Node) error {
		name, err := n.SetOverride(c.Context, value)
		return done(c, err, "Node "+name+" "+outcome+"\n")
	})(c)
}

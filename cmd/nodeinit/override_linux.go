package main

import (
	"github.com/urfave/cli/v2"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/cli/fleet"
	"github.com/nodeinit/nodeinit/internal/host"
)

func localOverride(c *cli.Context, value string) error {
	outcome := map[string]string{
		api.OverrideRelease: "will be released; to follow that, run: nodeinit status --watch",
		api.OverrideHold:    "will take no new pods; to end that, run: nodeinit hold --undo",
		"":                  "has no override",
	}[value]
	return asRoot(func(c *cli.Context, m host.Machine) error {
		name, err := fleet.SetOwnOverride(c.Context, m, value)
		return printIfOK(c, err, "Node "+name+" "+outcome+"\n")
	})(c)
}

//go:build !linux

package main

import (
	"github.com/urfave/cli/v2"

	"github.com/nodeinit/nodeinit/internal/cli/plan"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/input"
)

// Only Linux can be a node.

var errNoNode = input.Invalidf("this machine is no node; name one in the cluster")

func nodeCommands() []*cli.Command             { return nil }
func ownArguments(args []string) []string      { return args }
func isNode() bool                             { return false }
func serviceConfig(c *cli.Context) config.File { return configOf(c) }
func localStatus(*cli.Context) error           { return errNoNode }
func localReload(*cli.Context) error           { return errNoNode }
func localDoctor(*cli.Context) error           { return errNoNode }
func localOverride(*cli.Context, string) error { return errNoNode }

func gather(c *cli.Context, cfg config.Config, target plan.Hypothetical) (plan.Gathered, error) {
	return target.Gather(c.Context, cfg, userAgent())
}

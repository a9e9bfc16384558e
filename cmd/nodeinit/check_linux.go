package main

import (
	"cmp"
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/cli/doctor"
	"github.com/nodeinit/nodeinit/internal/cli/terminal"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/host"
)

func checkCommand() *cli.Command {
	return &cli.Command{
		Name:  "check",
		Usage: "run each configured check once",
		Description: described("Checks of the host need no cluster. Those whose nodeSelector does not match this node are left out.\n"+
			"No threshold applies. The exit status is 0 if all pass, else 1.",
			example{"Run this node's checks", "nodeinit check"},
			example{"Try a config's checks before it goes live", "nodeinit check --config new.yaml"}),
		Flags: []cli.Flag{outputFlag()},
		Action: withConfig(func(c *cli.Context, m host.Machine, cfg config.Config, _ []byte) error {
			defer catchSignals(c)()
			checks := doctor.RunChecks(c.Context, m, cfg)
			err := output(c, map[string][]api.Check{"checks": checks}, cmp.Or(terminal.ChecksText(checks), "There is no check to run.\n"))
			return cmp.Or(err, answer(!slices.ContainsFunc(checks, func(result api.Check) bool { return !result.Healthy })))
		}),
	}
}

func localDoctor(c *cli.Context) error {
	return asRoot(func(c *cli.Context, m host.Machine) error {
		return showFindings(c, doctor.ExamineMachine(c.Context, m))
	})(c)
}

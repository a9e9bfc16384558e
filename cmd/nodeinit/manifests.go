package main

import (
	"github.com/urfave/cli/v2"

	"github.com/nodeinit/nodeinit/internal/manifests"
)

func manifestsCommand() *cli.Command {
	return &cli.Command{
		Name:        "manifests",
		Usage:       "print what the cluster needs, for kubectl apply -f -",
		Description: "Give it the nodes' config if that sets taint.key or taint.liftedBy. Applying the result starts nothing on nodes without nodeinit.",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "pause-image", Value: manifests.DefaultPauseImage, Usage: "the `REF` of the image for the token's pod"},
			&cli.IntFlag{Name: "max-tainted", Value: manifests.DefaultMaxTainted, Usage: "at most `N` nodes taint themselves for failing checks"},
			&cli.IntFlag{Name: "max-draining", Value: manifests.DefaultMaxDraining, Usage: "at most `N` of those drain at a time"},
		},
		Action: func(c *cli.Context) error {
			cfg, err := hostConfigOf(c).load()
			if err != nil {
				return err
			}
			text, err := manifests.Render(manifests.Options{
				TaintKey: cfg.Taint.Key, LiftedBy: cfg.Taint.LiftedBy, PauseImage: c.String("pause-image"),
				MaxTainted: c.Int("max-tainted"), MaxDraining: c.Int("max-draining"),
			})
			if err != nil {
				return invalidError{err}
			}
			_, err = c.App.Writer.Write(text)
			return err
		},
	}
}

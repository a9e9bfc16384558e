package main

import (
	"github.com/urfave/cli/v2"

	"github.com/nodeinit/nodeinit/internal/manifests"
)

func manifestsCommand() *cli.Command {
	return &cli.Command{
		Name:        "manifests",
		Usage:       "print what the cluster needs, for kubectl apply -f -",
		Description: "Give it the nodes' config if that sets taint.key. Applying the result starts nothing on nodes without nodeinit.",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "pause-image", Value: manifests.DefaultPauseImage, Usage: "the `REF` of the image for the token's pod"},
		},
		Action: func(c *cli.Context) error {
			cfg, err := hostConfigOf(c).load()
			if err != nil {
				return err
			}
			text, err := manifests.Render(manifests.Options{TaintKey: cfg.Taint.Key, PauseImage: c.String("pause-image")})
			if err != nil {
				return invalidError{err}
			}
			_, err = c.App.Writer.Write(text)
			return err
		},
	}
}

package main

import (
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/nodeinit/nodeinit/internal/cluster"
	"github.com/nodeinit/nodeinit/internal/manifests"
)

func manifestsCommand() *cli.Command {
	return &cli.Command{
		Name:  "manifests",
		Usage: "print, apply or delete the objects that the cluster needs",
		Description: "Give it the nodes' config if that sets taint.key or taint.liftedBy. The objects start nothing on nodes without nodeinit.\n" +
			"With --apply and --delete, each option that is not given keeps the value that it has in the cluster.",
		Flags: []cli.Flag{
			&cli.BoolFlag{Name: "apply", Usage: "apply them, and grant each permission only when its admission policy is in force", DisableDefaultText: true},
			&cli.BoolFlag{Name: "delete", Usage: "delete them, each grant before its policy", DisableDefaultText: true},
			&cli.BoolFlag{Name: "no-grant", Usage: "leave out the role bindings, for a tool that orders objects itself; --apply adds them", DisableDefaultText: true},
			pathFlag("kubeconfig", "use the cluster of the kubeconfig `FILE`", "$KUBECONFIG or ~/.kube/config"),
			&cli.StringFlag{Name: "context", Usage: "use the cluster of the kubeconfig's context `NAME`"},
			&cli.StringFlag{Name: "pause-image", Value: manifests.DefaultPauseImage, Usage: "the `REF` of the image for the token's pod"},
			&cli.IntFlag{Name: "max-tainted", Value: manifests.DefaultMaxTainted, Usage: "at most `N` nodes, and a fifth of all, taint themselves for failing checks"},
			&cli.IntFlag{Name: "max-draining", Value: manifests.DefaultMaxDraining, Usage: "at most `N` of those drain at a time"},
		},
		Action: runManifests,
	}
}

func runManifests(c *cli.Context) error {
	cfg, written, err := hostConfigOf(c).loadText()
	if err != nil {
		return err
	}
	given := func(o manifests.Options) manifests.Options {
		if written != nil {
			o.TaintKey, o.LiftedBy = cfg.Taint.Key, cfg.Taint.LiftedBy
		}
		if c.IsSet("pause-image") {
			o.PauseImage = c.String("pause-image")
		}
		for name, size := range map[string]*int{"max-tainted": &o.MaxTainted, "max-draining": &o.MaxDraining} {
			if c.IsSet(name) {
				*size = c.Int(name)
			}
		}
		return o
	}
	defaults := manifests.Options{MaxTainted: manifests.DefaultMaxTainted, MaxDraining: manifests.DefaultMaxDraining, NoGrant: c.Bool("no-grant")}
	text, err := manifests.Render(given(defaults))
	apply, remove := c.Bool("apply"), c.Bool("delete")
	switch {
	case err != nil:
		return invalidError{err}
	case remove && (apply || defaults.NoGrant):
		return invalid("--delete cannot go with --apply or --no-grant")
	case !apply && !remove && (c.IsSet("kubeconfig") || c.IsSet("context")):
		return invalid("--kubeconfig and --context are for --apply and --delete; add one of those")
	case !apply && !remove:
		_, err = c.App.Writer.Write(text)
		return err
	}

	user, err := cluster.FindUser(c.String("kubeconfig"), c.String("context"), userAgent())
	if err != nil {
		return invalidError{err}
	}
	fmt.Fprintf(c.App.Writer, "Using the context %q.\n", user.Context)
	installed, err := user.Installed(c.Context, defaults)
	if err != nil {
		return err
	}
	options := given(installed)
	objects, err := manifests.Objects(options)
	if err != nil {
		return err
	}
	done := func(step string) { fmt.Fprintln(c.App.Writer, step) }
	if remove {
		return user.Delete(c.Context, objects, options.Keys(), done)
	}
	return user.Apply(c.Context, objects, done)
}

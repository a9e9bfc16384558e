package main

import (
	"fmt"
	"reflect"
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/nodeinit/nodeinit/internal/input"
	"github.com/nodeinit/nodeinit/internal/kube/manifests"
)

func manifestsCommand() *cli.Command {
	return &cli.Command{
		Name:  "manifests",
		Usage: "print, apply or delete the objects that the cluster needs",
		Description: described("Give it the nodes' config if that sets taint.key, taint.liftedBy or configFrom. The objects start nothing on nodes without nodeinit.\n"+
			"With --apply and --delete, each option that is not given, the config included, keeps the value that it has in the cluster.\n"+
			"--delete refuses while a Node has one of nodeinit's taints. Neither changes what Helm, Argo CD or Flux has applied.",
			example{"Prepare the cluster, or upgrade what it has", "nodeinit manifests --apply"},
			example{"Have a pending pod's image ready when its node is released", "nodeinit manifests --apply --pending-pods"},
			example{"For the nodes' own config, and a cluster with a private registry", "nodeinit manifests --apply --config config.yaml --pause-image registry.example/pause:3.10"},
			example{"For a Git repository; run --apply once that is synced", "nodeinit manifests --no-grant > nodeinit.yaml"}),
		Flags: append(clusterFlags(),
			switchFlag("apply", "apply them, and bind each role only when its admission policy is in force"),
			switchFlag("delete", "delete them, each role binding before its policy"),
			switchFlag("pending-pods", "let a held node list the pending pods, to pull their images; --pending-pods=false takes that back"),
			switchFlag("no-grant", "leave out the role bindings, for a tool that orders objects itself; --apply adds them"),

			&cli.StringFlag{Name: "pause-image", Value: manifests.DefaultPauseImage, Usage: "the `REF` of the image for the token's pod"},
			&cli.IntFlag{Name: "max-tainted", Value: manifests.DefaultMaxTainted, Usage: "at most `N` nodes, and a fifth of all, taint themselves for failing checks"},
			&cli.IntFlag{Name: "max-draining", Value: manifests.DefaultMaxDraining, Usage: "at most `N` of those drain at a time"},
		),
		Action: runManifests,
	}
}

func runManifests(c *cli.Context) error {
	cfg, written, err := serviceConfig(c).Load()
	if err != nil {
		return err
	}
	given := func(o manifests.Options) manifests.Options {
		if written != nil {
			o.TaintKey, o.LiftedBy = cfg.Taint.Key, cfg.Taint.LiftedBy
		}
		// Add to the list instead of replacing it, because each node pool may have its own ConfigMap.
		if key := cfg.ConfigFrom.ConfigMap; key != "" && !slices.Contains(o.ConfigMaps, key) {
			o.ConfigMaps = append(slices.Clip(o.ConfigMaps), key)
		}
		if c.IsSet("pending-pods") {
			o.PendingPods = c.Bool("pending-pods")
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
		return input.Invalid(err)
	case remove && (apply || defaults.NoGrant):
		return input.Invalidf("--delete cannot go with --apply or --no-grant")
	case !apply && !remove && (c.IsSet("kubeconfig") || c.IsSet("context")):
		return input.Invalidf("--kubeconfig and --context are for --apply and --delete; add one of those")
	case !apply && !remove:
		return printIfOK(c, nil, string(text))
	}

	user, err := userOf(c)
	if err != nil {
		return err
	}
	fmt.Fprintf(c.App.Writer, "Using the context %q.\n", user.Context)
	installed, err := user.Installed(c.Context, defaults)
	if err != nil {
		return err
	}
	options := given(installed.Options)
	// Objects that another tool owns are not changed. But if that tool was given the output of --no-grant, --apply may add
	// the role bindings.
	switch owner := installed.Owner; {
	case owner.Name == "":
	case remove:
		return fmt.Errorf("nothing is deleted, since the objects belong to %s; %s", owner.Name, owner.Delete)
	case owner.Chart || !reflect.DeepEqual(options, installed.Options):
		return fmt.Errorf("nothing is applied, since the objects belong to %s; make the change there, and %s", owner.Name, owner.Apply)
	}
	objects, err := manifests.Objects(options)
	if err != nil {
		return err
	}
	progress := func(step string) { fmt.Fprintln(c.App.Writer, step) }
	if remove {
		return user.Delete(c.Context, objects, options.Keys(), progress)
	}
	return user.Apply(c.Context, objects, progress)
}

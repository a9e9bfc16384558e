package main

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	kubeversion "k8s.io/apimachinery/pkg/util/version"

	"github.com/nodeinit/nodeinit/internal/cli/plan"
	"github.com/nodeinit/nodeinit/internal/input"
)

func planCommand() *cli.Command {
	return &cli.Command{
		Name:  "plan",
		Usage: "show which DaemonSets would run on a node with these labels and taints, their images, and its reduced maxPods",
		Description: described("The DaemonSets come from -f, or else from the config's images.manifests, or else from the cluster:\n"+
			"with your kubeconfig, or on a node with kubelet's. Warnings go to stderr, and leave the exit status 0 unless --strict is given.",
			example{"What a GPU node of your current cluster would get", "nodeinit plan --labels pool=gpu --taints nvidia.com/gpu:NoSchedule"},
			example{"From a chart, with no cluster", "helm template cilium cilium/cilium -n kube-system | nodeinit plan -n kube-system -f -"},
			example{"Fill the images and maxPods into a config", "nodeinit plan --config config.yaml -f daemonsets/ -o config > planned.yaml"},
			example{"With the images of a namespace's workloads, each for its own nodes", "nodeinit plan --config config.yaml --workloads-in shop -o config"}),
		Flags: append(hypotheticalFlags(),
			&cli.StringFlag{Name: "namespace", Aliases: []string{"n"}, Value: corev1.NamespaceDefault, Usage: "the `NAME` of the namespace for objects in files that have none"},
			pathFlag("kubeconfig", "ask the cluster of the kubeconfig `FILE`", "$KUBECONFIG, ~/.kube/config, or kubelet's"),
			&cli.StringFlag{Name: "context", Usage: "ask the cluster of the kubeconfig's context `NAME`"},
			&cli.StringFlag{
				Name: "kubelet-version", Usage: "the node's kubelet `VERSION`", DefaultText: "this machine's, if it has one",
				Action: func(_ *cli.Context, text string) error {
					if _, err := kubeversion.ParseGeneric(text); err != nil {
						return input.Invalidf("cannot read --kubelet-version %q; write it as 1.35.2", text)
					}
					return nil
				},
			},
			outputFlag("config"),
			&cli.StringSliceFlag{Name: "workloads", Usage: "with -o config, also list the images of the Deployments, StatefulSets, Jobs and CronJobs in `PATH`", TakesFile: true, KeepSpace: true},
			&cli.StringSliceFlag{Name: "workloads-in", Usage: "the same for those in the cluster's `NAMESPACE`"},
			switchFlag("prune", "with -o config, drop from images.pull the other versions of the images that these use"),
			switchFlag("cluster-config", "with -o config, leave maxPods out, which may not come from the cluster"),
			switchFlag("strict", "exit with 1 if there is a warning"),
			&cli.StringSliceFlag{Name: "accept", Usage: "leave out the warnings that contain `TEXT`", KeepSpace: true}),
		Action: runPlan,
	}
}

func hypotheticalFlags() []cli.Flag {
	return []cli.Flag{
		&cli.StringSliceFlag{Name: "filename", Aliases: []string{"f"}, Usage: "read manifests from `PATH`: a file, a directory, a glob, or - for stdin", TakesFile: true, KeepSpace: true},
		&cli.StringSliceFlag{Name: "labels", Usage: "the node's labels besides its OS and architecture, as `KEY=VALUE,...`"},
		&cli.StringSliceFlag{Name: "taints", Usage: "the node's taints, as `KEY[=VALUE]:EFFECT,...`"},
	}
}

func hypothetical(c *cli.Context) (plan.Hypothetical, error) {
	labels, labelsErr := plan.ParseLabels(c.StringSlice("labels"))
	taints, taintsErr := plan.ParseTaints(c.StringSlice("taints"))
	return plan.Hypothetical{
		Labels: labels, Taints: taints, Paths: c.StringSlice("filename"), Stdin: c.App.Reader, Namespace: c.String("namespace"),
		Kubeconfig: c.String("kubeconfig"), Context: c.String("context"),
	}, errors.Join(labelsErr, taintsErr)
}

func runPlan(c *cli.Context) error {
	cfg, written, err := serviceConfig(c).Load()
	if err != nil {
		return err
	}
	target, err := hypothetical(c)
	clusterNamed := c.String("kubeconfig")+c.String("context") != ""
	if len(target.Paths) == 0 && !clusterNamed {
		target.Paths = cfg.Images.Manifests
	}
	switch {
	case err != nil:
		return err
	case len(target.Paths) > 0 && clusterNamed:
		return input.Invalidf("-f cannot go with --kubeconfig or --context; plan reads either files or a cluster")
	case (c.Bool("prune") || c.Bool("cluster-config")) && c.String("output") != "config":
		return input.Invalidf("--prune and --cluster-config are for -o config; add that")
	case (c.IsSet("workloads") || c.IsSet("workloads-in")) && c.String("output") != "config":
		return input.Invalidf("--workloads and --workloads-in are for -o config; add that")
	case slices.Contains(target.Paths, "-") && slices.Contains(c.StringSlice("workloads"), "-"):
		return input.Invalidf("-f and --workloads cannot both read standard input; save it in a file, and name that twice")
	case len(content.IsDNS1123Label(target.Namespace)) > 0:
		return input.Invalidf("%q is not the name of a namespace; give one such as kube-system", target.Namespace)
	case len(target.Paths) == 0 && c.IsSet("namespace"):
		return input.Invalidf("-n is for objects in files; a cluster is planned with the DaemonSets of all its namespaces")
	}
	gathered, err := gather(c, cfg, target)
	if err != nil {
		return err
	}
	in, source, warnings := gathered.Input, gathered.Source, gathered.Warnings
	in.Facts.KubeletVersion = cmp.Or(c.String("kubelet-version"), in.Facts.KubeletVersion)
	// -o config prints the file's config, so the ConfigMap is not merged into it.
	if gathered.ClusterConfig != "" && c.String("output") != "config" {
		if in.Config, err = in.Config.WithCluster([]byte(gathered.ClusterConfig)); err != nil {
			return err
		}
		source += ", with the config of ConfigMap " + cfg.ConfigFrom.ConfigMap
	}
	forecast := plan.Predict(in)

	text := plan.Text(in, target.Labels, source, forecast)
	if c.String("output") == "config" {
		specs, unread, err := target.Workloads(c.Context, c.StringSlice("workloads"), c.StringSlice("workloads-in"), userAgent())
		if err != nil {
			return err
		}
		workloads, unlisted := plan.WorkloadImages(specs)
		warnings = slices.Concat(warnings, unread, unlisted)
		var unused map[string]bool
		// Nothing is pruned without DaemonSets, because an empty source is probably a mistake.
		if c.Bool("prune") && len(in.DaemonSets) > 0 {
			unused = in.Unused(workloads)
		}
		planned := forecast
		if c.Bool("cluster-config") {
			planned.MaxPods = 0
		}
		if text, err = plan.PlannedConfig(written, cfg, planned, workloads, unused); err != nil {
			return err
		}
	}
	err = output(c, forecast, text)

	// Warnings come after the result, so that they do not scroll off the terminal.
	if len(in.DaemonSets) == 0 {
		warnings = append(warnings, "there is no DaemonSet in "+source)
	}
	warnings = append(warnings, plan.Warnings(forecast, c.String("output") != "text")...)
	warnings = slices.DeleteFunc(warnings, func(warning string) bool {
		return slices.ContainsFunc(c.StringSlice("accept"), func(text string) bool { return text != "" && strings.Contains(warning, text) })
	})
	for _, warning := range warnings {
		printLines(c.App.ErrWriter, "warning: "+input.Plain(warning))
	}
	return cmp.Or(err, answer(len(warnings) == 0 || !c.Bool("strict")))
}

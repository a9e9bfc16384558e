package main

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/urfave/cli/v2"
	corev1 "k8s.io/api/core/v1"
	kubeversion "k8s.io/apimachinery/pkg/util/version"

	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/gate"
	"github.com/nodeinit/nodeinit/internal/host"
	"github.com/nodeinit/nodeinit/internal/manifests"
	"github.com/nodeinit/nodeinit/internal/plain"
	"github.com/nodeinit/nodeinit/internal/plan"
)

func planCommand() *cli.Command {
	return &cli.Command{
		Name:  "plan",
		Usage: "show which DaemonSets land on a node, their images and the cap",
		Description: "The DaemonSets come from -f, or else from the config's images.manifests, or else from the cluster:\n" +
			"with your kubeconfig, or on a node with kubelet's. Warnings go to stderr and leave the exit status 0.",
		Flags: []cli.Flag{
			filenameFlag(),
			&cli.StringFlag{Name: "namespace", Aliases: []string{"n"}, Value: corev1.NamespaceDefault, Usage: "the `NAME` of the namespace for objects in files that have none"},
			pathFlag("kubeconfig", "ask the cluster of the kubeconfig `FILE`", "$KUBECONFIG, ~/.kube/config, or kubelet's"),
			&cli.StringFlag{Name: "context", Usage: "ask the cluster of the kubeconfig's context `NAME`"},
			labelsFlag(), taintsFlag(),
			&cli.StringFlag{
				Name: "kubelet-version", Usage: "the node's kubelet `VERSION`", DefaultText: "this machine's, if it has one",
				Action: func(_ *cli.Context, text string) error {
					if _, err := kubeversion.ParseGeneric(text); err != nil {
						return invalid("cannot read --kubelet-version %q; write it as 1.35.2", text)
					}
					return nil
				},
			},
			&cli.StringFlag{
				Name: "output", Aliases: []string{"o"}, Value: "text", Usage: "print as `FORMAT`: text, json or config",
				Action: func(_ *cli.Context, format string) error {
					if !slices.Contains([]string{"text", "json", "config"}, format) {
						return invalid("there is no output format %q; use text, json or config", format)
					}
					return nil
				},
			},
		},
		Action: runPlan,
	}
}

func runPlan(c *cli.Context) error {
	labels, err := parseLabels(c.StringSlice("labels"))
	if err != nil {
		return err
	}
	taints, err := parseTaints(c.StringSlice("taints"))
	if err != nil {
		return err
	}
	cfg, written, err := hostConfigOf(c).loadText()
	if err != nil {
		return err
	}
	source, err := planSourceOf(c, cfg)
	if err != nil {
		return err
	}

	node := plannedNode(cfg, "new-node", labels, taints)
	in := plan.Input{
		Config: cfg, Node: node, Own: manifests.DaemonSet,
		DaemonSets: source.DaemonSets, StaticPods: source.Pods, Capacity: source.capacity,
	}
	// On a node, the plan is for another like it.
	if process, err := localKubelet(c.Context, cfg); err == nil {
		in.Facts = host.FactsWithVersion(c.Context, process.Settings)
	}
	in.Facts.KubeletVersion = cmp.Or(c.String("kubelet-version"), in.Facts.KubeletVersion)
	forecast := plan.Predict(in)

	format, text := c.String("output"), ""
	if format == "config" {
		text, err = plannedConfig(written, cfg, forecast)
	} else {
		text = planText(in, labels, source.name, forecast)
	}
	if err != nil {
		return err
	}
	err = output(c, forecast, text)

	// After the result, where a terminal still shows them.
	warnings := source.Warnings
	if len(source.DaemonSets) == 0 {
		warnings = append(warnings, "there is no DaemonSet in "+source.name)
	}
	for _, warning := range slices.Concat(warnings, tolerationWarnings(forecast, format != "text"), forecast.Warnings) {
		fmt.Fprintln(c.App.ErrWriter, "warning:", plain.Text(warning))
	}
	return err
}

func plannedNode(cfg config.Config, name string, labels map[string]string, taints []corev1.Taint) *corev1.Node {
	node := plan.Node(cmp.Or(labels[corev1.LabelHostname], name), labels, taints)
	// nodeinit labels its Node, and its own DaemonSet selects on that.
	node.Labels[manifests.PhaseLabel] = cmp.Or(labels[manifests.PhaseLabel], string(gate.Holding))
	for _, label := range cfg.RolloutLabels {
		node.Labels[label.Key] = label.Value
	}
	return node
}

func tolerationWarnings(forecast plan.Forecast, withPatch bool) []string {
	var warnings []string
	for _, ds := range forecast.DaemonSets {
		if len(ds.Lacks) == 0 {
			continue
		}
		effect, fix := "it starts among the workloads", "see the patch above"
		if ds.ToleratesTaint {
			effect = "it gets no new pod while a released node is tainted"
		} else if ds.Role == plan.Required {
			effect = "a node that requires it is held"
		}
		if withPatch {
			fix = "run: " + ds.Patch
		}
		warnings = append(warnings, fmt.Sprintf("DaemonSet %s/%s has no toleration for %s, so %s; %s", ds.Namespace, ds.Name, ds.Lacks[0], effect, fix))
	}
	return warnings
}

package report

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/decision/plan"
	"github.com/nodeinit/nodeinit/internal/text/plain"
)

// PlanText is the plan for a person. labels are those that were given.
func PlanText(in plan.Input, labels map[string]string, source string, f plan.Forecast) string {
	var targeting, others, images [][]string
	for _, ds := range f.DaemonSets {
		key := ds.Namespace + "/" + ds.Name
		if !ds.Targets {
			others = append(others, []string{key, ds.Obstacle})
			continue
		}
		targeting = append(targeting, []string{key, count(len(ds.Images), "image"), treatment(ds)})
	}
	for _, image := range f.Images {
		images = append(images, []string{image})
	}

	var out strings.Builder
	fmt.Fprintln(&out, plain.Text(fmt.Sprintf("A new %s, with %s from %s.", nodeText(in.Node, labels), count(len(f.DaemonSets), "DaemonSet"), source)))
	section := func(title string, rows [][]string) {
		if len(rows) == 0 {
			return
		}
		fmt.Fprintf(&out, "\n%s (%d):\n", title, len(rows))
		table := tabwriter.NewWriter(&out, 0, 0, 3, ' ', 0)
		for _, row := range rows {
			for i := range row {
				row[i] = plain.Text(row[i])
			}
			fmt.Fprintln(table, "  "+strings.Join(row, "\t"))
		}
		_ = table.Flush() // A Builder does not fail.
	}
	section("DaemonSets that would run on it", targeting)
	section("DaemonSets that would not", others)
	section("Images, in the order of their pulls", images)
	fmt.Fprintf(&out, "\n%s\n", maxPodsText(in, f))
	if f.NoWindow != "" {
		fmt.Fprintf(&out, "There is no cordon window: %s.\n", f.NoWindow)
	}
	for _, ds := range f.DaemonSets {
		if len(ds.Lacks) > 0 {
			step := fmt.Sprintf("To give %s/%s its tolerations, which restarts its pods, %s:", ds.Namespace, ds.Name, ds.Advice.Step)
			fmt.Fprintf(&out, "\n%s\n\n%s\n", plain.Text(step), ds.Advice.Text)
		}
	}
	return out.String()
}

func nodeText(node *corev1.Node, labels map[string]string) string {
	text := node.Labels[corev1.LabelOSStable] + "/" + node.Labels[corev1.LabelArchStable] + " node"
	var pairs, taints []string
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		pairs = append(pairs, key+"="+labels[key])
	}
	for _, taint := range node.Spec.Taints {
		taints = append(taints, taint.ToString())
	}
	if len(pairs) > 0 {
		text += ", labeled " + strings.Join(pairs, ",")
	}
	if len(taints) > 0 {
		text += ", tainted " + strings.Join(taints, ",")
	}
	return text
}

func treatment(ds plan.Entry) string {
	role := map[plan.Role]string{
		plan.Discovered: "waited for", plan.Required: "required", plan.Ignored: "not waited for, as configured", plan.Own: "nodeinit's own, never waited for",
	}[ds.Role]
	switch {
	case ds.GetsPod == plan.ByToleration:
		return role + "; tolerates the taint"
	case ds.GetsPod == plan.ByCordonWindow:
		return role + "; gets its pod in the cordon window"
	case ds.Role == plan.Required:
		return "required, but does not tolerate the taint: the node would stay held"
	}
	return "does not tolerate the taint: starts among the workloads"
}

func maxPodsText(in plan.Input, f plan.Forecast) string {
	if f.NotReduced != "" {
		return "maxPods is not reduced: " + f.NotReduced + "."
	}
	needed := plan.StartupMaxPods(f.DaemonSetPods, f.StaticPods)
	parts := fmt.Sprintf("%s with nodeinit's own, %s and %d spare",
		count(f.DaemonSetPods, "DaemonSet pod"), count(f.StaticPods, "static pod"), plan.StartupMaxPods(0, 0))
	if needed > f.MaxPods {
		parts = fmt.Sprintf("kubelet's configured value, which is less than %s", parts)
	}
	text := fmt.Sprintf("maxPods while the node is held: %d (%s).", f.MaxPods, parts)
	if set := int(in.Config.MaxPods.Startup); set > 0 && set != f.MaxPods {
		text += fmt.Sprintf(" The config sets %d instead.", set)
	}
	return text
}

// PlanWarnings are the forecast's, after one for each DaemonSet that lacks a toleration.
func PlanWarnings(f plan.Forecast, withAdvice bool) (warnings []string) {
	for _, ds := range f.DaemonSets {
		if len(ds.Lacks) == 0 {
			continue
		}
		effect, fix := "it starts among the workloads", "see the fix above"
		if ds.GetsPod != plan.AfterRelease {
			effect = "it gets no new pod while a released node is tainted"
		} else if ds.Role == plan.Required {
			effect = "a node that requires it is held"
		}
		if withAdvice {
			fix = ds.Advice.OneLine()
		}
		warnings = append(warnings, fmt.Sprintf("DaemonSet %s/%s has no toleration for %s, so %s; %s", ds.Namespace, ds.Name, ds.Lacks[0], effect, fix))
	}
	return append(warnings, f.Warnings...)
}

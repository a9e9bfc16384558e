package plan

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/decision/report"
	"github.com/nodeinit/nodeinit/internal/decision/startup"
	"github.com/nodeinit/nodeinit/internal/input"
)

// Text formats the plan for a person. labels are the labels that the user gave.
func Text(in Input, labels map[string]string, source string, f Forecast) string {
	var targeting, others, images [][]string
	for _, ds := range f.DaemonSets {
		key := ds.Namespace + "/" + ds.Name
		if !ds.Targets {
			others = append(others, []string{key, ds.Obstacle})
			continue
		}
		targeting = append(targeting, []string{key, report.Count(len(ds.Images), "image"), treatment(ds)})
	}
	for _, image := range f.Images {
		images = append(images, []string{image})
	}

	var out strings.Builder
	fmt.Fprintln(&out, input.Plain(fmt.Sprintf("A new %s, with %s from %s.", nodeText(in.Node, labels), report.Count(len(f.DaemonSets), "DaemonSet"), source)))
	section := func(title string, rows [][]string) {
		if len(rows) == 0 {
			return
		}
		fmt.Fprintf(&out, "\n%s (%d):\n", title, len(rows))
		table := tabwriter.NewWriter(&out, 0, 0, 3, ' ', 0)
		for _, row := range rows {
			for i := range row {
				row[i] = input.Plain(row[i])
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
			fmt.Fprintf(&out, "\n%s\n\n%s\n", input.Plain(step), ds.Advice.Text)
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

func treatment(ds Entry) string {
	role := map[Role]string{
		Discovered: "waited for", Required: "required", Ignored: "not waited for, as configured", Own: "nodeinit's own, never waited for",
	}[ds.Role]
	switch {
	case ds.GetsPod == ByToleration:
		return role + "; tolerates the taint"
	case ds.GetsPod == ByCordonWindow:
		return role + "; gets its pod in the cordon window"
	case ds.Role == Required:
		return "required, but does not tolerate the taint: the node would stay held"
	}
	return "does not tolerate the taint: starts among the workloads"
}

func maxPodsText(in Input, f Forecast) string {
	if f.NotReduced != "" {
		return "maxPods is not reduced: " + f.NotReduced + "."
	}
	needed := startup.StartupMaxPods(f.DaemonSetPods, f.StaticPods)
	parts := fmt.Sprintf("%s with nodeinit's own, %s and %d spare",
		report.Count(f.DaemonSetPods, "DaemonSet pod"), report.Count(f.StaticPods, "static pod"), startup.StartupMaxPods(0, 0))
	if needed > f.MaxPods {
		parts = fmt.Sprintf("kubelet's configured value, which is less than %s", parts)
	}
	text := fmt.Sprintf("maxPods while the node is held: %d (%s).", f.MaxPods, parts)
	if set := int(in.Config.MaxPods.Startup); set > 0 && set != f.MaxPods {
		text += fmt.Sprintf(" The config sets %d instead.", set)
	}
	return text
}

// Warnings returns a warning for each DaemonSet that lacks a toleration, followed by the forecast's own warnings.
func Warnings(f Forecast, withAdvice bool) (warnings []string) {
	for _, ds := range f.DaemonSets {
		if len(ds.Lacks) == 0 {
			continue
		}
		effect, fix := "it starts among the workloads", "see the fix above"
		if ds.GetsPod != AfterRelease {
			effect = "it gets no new pod while a released node is tainted"
		} else if ds.Role == Required {
			effect = "a node that requires it is held"
		}
		if withAdvice {
			fix = ds.Advice.OneLine()
		}
		warnings = append(warnings, fmt.Sprintf("DaemonSet %s/%s has no toleration for %s, so %s; %s", ds.Namespace, ds.Name, ds.Lacks[0], effect, fix))
	}
	return append(warnings, f.Warnings...)
}

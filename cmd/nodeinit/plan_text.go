package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/plain"
	"github.com/nodeinit/nodeinit/internal/plan"
)

// planText is the plan for a person. labels are those that were given.
func planText(in plan.Input, labels map[string]string, source string, f plan.Forecast) string {
	var landing, others, patches, images [][]string
	for _, ds := range f.DaemonSets {
		key := ds.Namespace + "/" + ds.Name
		if !ds.Lands {
			others = append(others, []string{key, ds.Obstacle})
			continue
		}
		landing = append(landing, []string{key, counted(len(ds.Images), "image"), treatment(ds)})
		if ds.Patch != "" {
			patches = append(patches, []string{ds.Patch})
		}
	}
	for _, image := range f.Images {
		images = append(images, []string{image})
	}

	var out strings.Builder
	fmt.Fprintln(&out, plain.Text(fmt.Sprintf("A new %s, with %s from %s.", nodeText(in.Node, labels), counted(len(f.DaemonSets), "DaemonSet"), source)))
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
	section("Landing on it", landing)
	section("Not landing", others)
	section("Images, in the order of their pulls", images)
	fmt.Fprintf(&out, "\n%s\n", capText(in, f))
	section("To add the missing tolerations, which restarts each DaemonSet's pods", patches)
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
		text += ", labelled " + strings.Join(pairs, ",")
	}
	if len(taints) > 0 {
		text += ", tainted " + strings.Join(taints, ",")
	}
	return text
}

func treatment(ds plan.Entry) string {
	switch {
	case ds.Role == plan.Own:
		return "nodeinit's own, never waited for"
	case ds.Role == plan.Ignored:
		return "not waited for, as configured"
	case ds.Role == plan.Required && !ds.ToleratesTaint:
		return "required, but does not tolerate the taint: the node would stay held"
	case ds.Role == plan.Required:
		return "required"
	case !ds.ToleratesTaint:
		return "does not tolerate the taint: starts among the workloads"
	}
	return "waited for"
}

func capText(in plan.Input, f plan.Forecast) string {
	if f.NoCap != "" {
		return "maxPods is not reduced: " + f.NoCap + "."
	}
	needed := plan.Cap(f.DaemonSetPods, f.StaticPods)
	parts := fmt.Sprintf("%s with nodeinit's own, %s and %d spare",
		counted(f.DaemonSetPods, "DaemonSet pod"), counted(f.StaticPods, "static pod"), plan.Cap(0, 0))
	if needed > f.MaxPods {
		parts = fmt.Sprintf("kubelet's own, which is less than %s", parts)
	}
	text := fmt.Sprintf("maxPods while the node is held: %d (%s).", f.MaxPods, parts)
	if set := int(in.Config.MaxPods.Startup); set > 0 && set != f.MaxPods {
		text += fmt.Sprintf(" The config sets %d instead.", set)
	}
	return text
}

func counted(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

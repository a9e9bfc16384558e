package fleet

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/decision/report"
	"github.com/nodeinit/nodeinit/internal/input"
)

const (
	none = "<none>"
	// mostNamed is how many waits a line names, and mostRows how many nodes a cause does, unless the output is wide.
	mostNamed, mostRows = 2, 10
)

// table aligns cells as kubectl does.
func table(indent string, rows [][]string) string {
	var b strings.Builder
	w := tabwriter.NewWriter(&b, 0, 0, 3, ' ', 0)
	for _, row := range rows {
		fmt.Fprintln(w, indent+strings.Join(row, "\t"))
	}
	_ = w.Flush() // A Builder does not fail.
	return b.String()
}

func age(since, now time.Time) string { return duration.HumanDuration(max(now.Sub(since), 0)) }

func (n Node) phaseText() string {
	if n.Silent && n.State == Unreachable {
		return "Unknown"
	}
	if n.Observing {
		return string(n.Phase) + ",Observing"
	}
	return cmp.Or(string(n.Phase), none)
}

// Table has a row for each node.
func Table(nodes []Node, wide bool, now time.Time) string {
	rows := [][]string{{"NAME", "PHASE", "FOR", "VERSION", "CONFIG", "NODE", "REPORTED", "WAITING FOR"}}
	if wide {
		rows[0] = slices.Insert(rows[0], 7, "BOOT", "RELEASE")
	}
	for _, n := range nodes {
		waiting := n.WaitNames()
		if wide && len(n.Waiting) > 0 {
			var reasons []string
			for _, w := range n.Waiting {
				reasons = append(reasons, w.Name+": "+w.Reason)
			}
			waiting = strings.Join(reasons, "; ")
		}
		if len(n.Notes) > 0 {
			waiting += " (" + input.Line(strings.Join(n.Notes, "; "), map[bool]int{false: 120, true: 10 * longestText}[wide]) + ")"
		}
		hash, reported := cmp.Or(n.ConfigHash, none), none
		if n.WithoutConfig {
			hash += ",Missing"
		} else if n.ConfigProblem != "" {
			hash += ",Stale"
		}
		if !n.Heartbeat.IsZero() {
			reported = age(n.Heartbeat, now)
		}
		row := []string{n.Name, n.phaseText(), age(n.Since, now), cmp.Or(n.Version, none), hash, string(n.State), reported}
		switch {
		case wide && n.Boot != nil && n.Boot.Cause == api.CauseAdopted:
			row = append(row, none, string(n.Boot.Cause))
		case wide && n.Boot != nil && n.Boot.Cause != "":
			row = append(row, fmt.Sprintf("%.1fs", n.Boot.Total()), string(n.Boot.Cause))
		case wide:
			row = append(row, none, none)
		}
		rows = append(rows, append(row, waiting))
	}
	return table("", rows)
}

// Stuck returns the nodes that are stuck.
func Stuck(nodes []Node) []Node {
	return slices.DeleteFunc(slices.Clone(nodes), func(n Node) bool { return !n.Stuck })
}

// ByCause lists the nodes under each thing that they wait for, the most common first. A silent node is listed only under nodeinit.
func ByCause(nodes []Node, wide bool, now time.Time) string {
	type entry struct {
		Node
		wait api.Wait
	}
	groups := map[string][]entry{}
	for _, n := range nodes {
		for i, w := range n.Waiting {
			if i == 0 || !n.Silent {
				groups[w.Name] = append(groups[w.Name], entry{n, w})
			}
		}
	}
	var sections []string
	for _, name := range byCount(groups) {
		var rows [][]string
		group := groups[name]
		slices.SortStableFunc(group, func(a, b entry) int { return a.wait.Since.Compare(b.wait.Since) })
		for i, e := range group {
			if wide || i < mostRows {
				rows = append(rows, []string{e.Name, e.phaseText(), age(e.wait.Since, now), e.wait.Reason})
			}
		}
		section := fmt.Sprintf("Waiting for %s: %s\n%s", name, report.Count(len(group), "node"), table("  ", rows))
		if more := len(group) - len(rows); more > 0 {
			section += fmt.Sprintf("  And %d more, which -o wide shows.\n", more)
		}
		if fix := group[0].wait.Fix; fix != "" {
			section += fmt.Sprintf("  For %s: %s\n", group[0].Name, fix)
		}
		sections = append(sections, section)
	}
	return strings.Join(sections, "\n")
}

func byCount[T any](groups map[string][]T) []string {
	return slices.SortedFunc(maps.Keys(groups), func(a, b string) int { return cmp.Or(cmp.Compare(len(groups[b]), len(groups[a])), cmp.Compare(a, b)) })
}

// WaitNames names what the node waits for, in one line.
func (n Node) WaitNames() string {
	var names []string
	for _, w := range n.Waiting[:min(len(n.Waiting), mostNamed)] {
		names = append(names, w.Name)
	}
	if more := len(n.Waiting) - len(names); more > 0 {
		names = append(names, fmt.Sprintf("%d more", more))
	}
	return cmp.Or(strings.Join(names, ", "), none)
}

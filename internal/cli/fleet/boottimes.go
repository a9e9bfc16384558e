package fleet

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/decision/report"
	"github.com/nodeinit/nodeinit/internal/decision/waits"
)

// BootTimes sums up the first boots that have ended in a release. Its JSON is a public format.
type BootTimes struct {
	Boots int `json:"boots"`
	// Stages ends with their total.
	Stages []Times `json:"stages"`
	// LastWaits has the services that were the last to pass, and LastPulls the images that were the last to arrive, the most frequent first.
	LastWaits []Times `json:"lastWaits"`
	LastPulls []Times `json:"lastPulls"`
	// Causes counts the releases by their cause.
	Causes map[string]int `json:"causes"`
	// FirstWorkloads is empty if the pods could not be listed.
	FirstWorkloads []FirstWorkloads `json:"firstWorkloads"`
}

// Times are percentiles, in seconds, of what took place in Count boots.
type Times struct {
	Name  string  `json:"name"`
	Count int     `json:"count"`
	P50   float64 `json:"p50"`
	P90   float64 `json:"p90"`
	P99   float64 `json:"p99"`
	Max   float64 `json:"max"`
}

const total = "Total"

// SumUp leaves out reboots and adopted nodes, which say nothing of how long a new node takes.
func SumUp(nodes []Node) BootTimes {
	t := BootTimes{Stages: []Times{}, FirstWorkloads: []FirstWorkloads{}, Causes: map[string]int{}}
	stages, services, pulls := map[string][]float64{}, map[string][]float64{}, map[string][]float64{}
	for _, n := range nodes {
		b := n.Boot
		if b == nil || b.Cause == "" || b.Cause == api.CauseAdopted || b.Reboot {
			continue
		}
		t.Boots++
		t.Causes[string(b.Cause)]++
		for stage, seconds := range b.Stages {
			stages[stage] = append(stages[stage], seconds)
		}
		stages[total] = append(stages[total], b.Total())
		if len(b.Waits) > 0 && waits.Parse(b.Waits[0].Name).Kind.IsService() {
			note(services, b.Waits[0])
		}
		if len(b.Pulls) > 0 {
			note(pulls, b.Pulls[0])
		}
	}
	for _, stage := range append(api.Stages(), total) {
		if slices.ContainsFunc(stages[stage], func(seconds float64) bool { return seconds > 0 }) {
			t.Stages = append(t.Stages, percentiles(stage, stages[stage]))
		}
	}
	t.LastWaits, t.LastPulls = mostFrequent(services), mostFrequent(pulls)
	return t
}

func note(times map[string][]float64, step api.Step) {
	times[step.Name] = append(times[step.Name], math.Round(10*(step.End-step.Start))/10)
}

func mostFrequent(times map[string][]float64) []Times {
	all := []Times{}
	for _, name := range byCount(times) {
		all = append(all, percentiles(name, times[name]))
	}
	return all
}

// percentiles goes by the nearest rank, so each is a time that some boot has taken.
func percentiles(name string, times []float64) Times {
	slices.Sort(times)
	at := func(percent int) float64 { return times[(percent*len(times)+99)/100-1] }
	return Times{name, len(times), at(50), at(90), at(99), at(100)}
}

// Text is the summary for a person.
func (t BootTimes) Text() string { return t.bootsText() + t.workloadsText() }

func (t Times) columns() (row []string) {
	for _, seconds := range []float64{t.P50, t.P90, t.P99, t.Max} {
		row = append(row, fmt.Sprintf("%.1fs", seconds))
	}
	return row
}

func (t BootTimes) workloadsText() string {
	if len(t.FirstWorkloads) == 0 {
		return ""
	}
	rows := [][]string{{"NODES", "COUNTED", "P50", "P90", "P99", "MAX", "STARTED BEFORE THE DAEMONSETS WERE READY"}}
	for _, w := range t.FirstWorkloads {
		figures := append(w.columns(), fmt.Sprintf("%d of %s", w.StartedEarly, report.Count(w.Workloads, "workload")))
		if w.Count == 0 {
			figures = slices.Repeat([]string{"-"}, len(figures))
		}
		rows = append(rows, append([]string{w.Name, fmt.Sprintf("%d of %d", w.Count, w.Nodes)}, figures...))
	}
	return "\nFrom a Node's creation to its first workload Ready. A node counts if it still has a pod that was waiting while it started.\n\n" + table("", rows)
}

func (t BootTimes) bootsText() string {
	if t.Boots == 0 {
		return "No node has the record of a first boot.\n"
	}
	var causes []string
	for _, cause := range api.ReleaseCauses() {
		if n := t.Causes[string(cause)]; n > 0 {
			causes = append(causes, fmt.Sprintf("%s %d", cause, n))
		}
	}
	text := fmt.Sprintf("%s, from the kernel's start to the release. Causes: %s.\n", report.Count(t.Boots, "first boot"), strings.Join(causes, ", "))
	section := func(title string, all []Times) {
		rows := [][]string{{title, "BOOTS", "P50", "P90", "P99", "MAX"}}
		for _, times := range all[:min(len(all), mostRows)] {
			rows = append(rows, append([]string{times.Name, fmt.Sprint(times.Count)}, times.columns()...))
		}
		if len(all) > 0 {
			text += "\n" + table("", rows)
		}
	}
	section("STAGE", t.Stages)
	section("LAST TO PASS", t.LastWaits)
	section("LAST TO BE PULLED", t.LastPulls)
	return text
}

package health

import (
	"maps"
	"slices"
	"strings"

	"github.com/nodeinit/nodeinit/internal/decision/waits"
)

// devices judges the devices that the Node has advertised before its release. A restart of kubelet withdraws them: extended resources
// until their device plugins register again, and ResourceSlices until their drivers publish them again.
func (e *evaluation) devices() (verdicts []Verdict, names []string) {
	if e.in.Released {
		e.state.Resources, e.state.Drivers = nil, nil
	}
	if !FromThisBoot(e.seen) {
		return nil, nil
	}
	e.noteDevices()
	add := func(kind waits.Kind, name string, back bool, code waits.Code) {
		v := pass()
		if !back {
			v = fail(waits.Reason{Code: code, Subject: name})
		}
		verdicts, names = append(verdicts, v.about(kind.Of(name))), append(names, name)
	}

	stale := len(e.state.KubeletStarts) > 1 && !e.reportedSinceStart()
	for _, name := range e.state.Resources {
		amount := e.seen.Node.Status.Allocatable[name]
		add(waits.Resource, string(name), !amount.IsZero() && !stale, waits.PluginNotBack)
	}
	if source := e.seen.DriverSource; !source.Current {
		verdicts = append(verdicts, unknown(waits.Reason{Code: waits.NotListed, Problem: source.Problem}).about(waits.ResourceSlices.ID()))
	}
	for _, driver := range e.state.Drivers {
		// Kubelet deletes the slices in the background, so those that are there just after its start are about to go.
		add(waits.Driver, driver, e.seen.Drivers[driver] && e.clock.Elapsed(kubeletStart, e.state.CapacitySince), waits.SlicesNotBack)
	}
	return verdicts, names
}

func (e *evaluation) noteDevices() {
	resources := slices.Clone(e.state.Resources)
	for name, amount := range e.seen.Node.Status.Allocatable {
		if strings.Contains(string(name), "/") && !amount.IsZero() {
			resources = append(resources, name)
		}
	}
	e.state.Resources = slices.Compact(slices.Sorted(slices.Values(resources)))
	e.state.Drivers = slices.Compact(slices.Sorted(slices.Values(append(slices.Collect(maps.Keys(e.seen.Drivers)), e.state.Drivers...))))
}

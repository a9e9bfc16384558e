// Package report puts a decision into words: the phase, events, conditions and nodeinit status.
//
// It is pure, and decides nothing. An event comes from comparing the state before a decision with the state after it.
package report

import (
	"cmp"
	"maps"
	"slices"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/decision/pods"
	"github.com/nodeinit/nodeinit/internal/decision/startup"
	"github.com/nodeinit/nodeinit/internal/decision/waits"
)

// mostSpans bounds the saved state of a node that flaps for months.
const mostSpans = 200

// State is what has been said in this boot. Its JSON is a stored format.
type State struct {
	Phase      api.Phase        `json:"phase,omitempty"`
	PhaseSince observed.Instant `json:"phaseSince,omitempty"`
	// WaitingSince has the start of each current wait, and Timeline the phases and waits that are over.
	WaitingSince map[string]observed.Instant `json:"waitingSince,omitempty"`
	Timeline     []PastSpan                  `json:"timeline,omitempty"`
	// Release is the event for the release, from the moment that the services pass.
	Release      Event            `json:"release,omitzero"`
	ReleaseCause api.ReleaseCause `json:"releaseCause,omitempty"`
	// DrainEnd says how the drain ended.
	DrainEnd string `json:"drainEnd,omitempty"`
	// Sent has the reason and subject of each event that is sent only once in a hold.
	Sent []string `json:"sent,omitempty"`
}

// A PastSpan is a phase or a wait that is over.
type PastSpan struct {
	Kind string           `json:"kind"`
	Name string           `json:"name"`
	From observed.Instant `json:"from"`
	To   observed.Instant `json:"to"`
}

// Report is all that there is to say of one decision.
type Report struct {
	State
	Waiting    []Explained
	Events     []Event
	Conditions []Condition
	// Warnings are faults that hold nothing up.
	Warnings []string
	// Find are the objects to look for, since a pod may be waiting for them.
	Find []pods.Mount
	// WakeAt is when time alone changes the decision or its words. It is 0 if it never does.
	WakeAt observed.Instant
}

// Explained is a wait in words.
type Explained struct {
	Name string
	api.Problem
	Since observed.Instant
}

// Changes describes a decision. was is the State of the last Report.
func Changes(cfg config.Config, seen *observed.State, d *decision.Decision, was State) *Report {
	w := &writer{cfg: cfg, seen: seen, d: d, was: was, clock: d.Clock, Report: Report{State: was}}
	w.explainWaits()
	w.Phase = w.phase()
	w.keepTime()
	w.events()
	w.conditions()
	w.WakeAt = w.clock.WakeAt
	return &w.Report
}

// writer is the input of one Report, with that as far as it has got.
type writer struct {
	cfg   config.Config
	seen  *observed.State
	d     *decision.Decision
	was   State
	clock observed.Clock

	Report
}

func (w *writer) explainWaits() {
	add := func(all []waits.Wait) {
		for _, wait := range all {
			w.Waiting = append(w.Waiting, Explained{Name: wait.Name, Problem: w.diagnose(wait, w.explain(wait))})
		}
	}
	add(w.d.Startup.Waits)
	for _, f := range w.d.Remediation.Failures {
		problem := w.explain(waits.Wait{Name: f.Name, Reason: f.Why})
		if f.Config.WhenFailing == config.DrainNode && !f.HasPassed {
			problem.Reason += "; it has never passed here, so it drains nothing"
		}
		w.Waiting = append(w.Waiting, Explained{Name: f.Name, Problem: problem})
	}
	add(w.d.Remediation.Waits)
	add(w.d.Taints.Waits)
}

func (w *writer) servicesPass() bool { return w.d.Startup.Services != nil && w.d.Startup.Services.Pass }

// phase is coarser than the startup state, and also tells of failing checks.
func (w *writer) phase() api.Phase {
	next, released := w.d.Next.Startup, w.d.Next.Released()
	switch heldByOperator := slices.ContainsFunc(w.d.Startup.Waits, func(wait waits.Wait) bool { return wait.Name == waits.Override }); {
	case released && len(w.Waiting) == 0:
		return api.Released
	case released && w.seen.Kubelet.ReducedMaxPods > 0:
		return api.Uncapping
	case released && !heldByOperator && (len(w.d.Remediation.Failures) > 0 || w.was.Phase == api.Degraded):
		return api.Degraded
	case released:
	case w.servicesPass() && next.Hold.Ramped:
		return api.Ramping
	case w.servicesPass() && next.MaxPods > 0 && w.seen.TaintWrite == api.Problem{}:
		return api.Uncapping
	// The controller's rule does not select Starting.
	case w.cfg.Taint.LiftedBy == config.ByController && next.State == startup.RemovingTaint:
	case next.State == startup.Registering || w.d.Startup.Observing:
		return api.Starting
	}
	return api.Holding
}

// keepTime dates the waits and moves what is over to the timeline.
func (w *writer) keepTime() {
	var over []PastSpan
	now, before := w.clock.Now, w.was.WaitingSince
	if w.Phase != w.was.Phase {
		if w.PhaseSince = now; w.was.Phase != "" {
			over = append(over, PastSpan{api.PhaseSpan, string(w.was.Phase), w.was.PhaseSince, now})
		}
	}

	w.WaitingSince = map[string]observed.Instant{}
	// While a source has yet to answer, as after nodeinit's own restart, no wait is known to be over.
	if slices.ContainsFunc(w.d.Startup.Waits, func(wait waits.Wait) bool { return wait.Code == waits.NoAnswer }) {
		maps.Copy(w.WaitingSince, before)
		if w.seen.Kubelet.Running {
			delete(w.WaitingSince, waits.Kubelet)
		}
	}
	for i, wait := range w.Waiting {
		w.Waiting[i].Since = cmp.Or(before[wait.Name], now)
		w.WaitingSince[wait.Name] = w.Waiting[i].Since
	}
	for _, name := range slices.Sorted(maps.Keys(before)) {
		if _, still := w.WaitingSince[name]; !still {
			over = append(over, PastSpan{api.WaitSpan, name, before[name], now})
		}
	}
	if room := mostSpans - len(w.Timeline); len(over) > 0 && room > 0 {
		w.Timeline = slices.Concat(w.Timeline, over[:min(len(over), room)])
	}
}

// WaitingFor names what is awaited, in one line.
func (r *Report) WaitingFor() string {
	names := make([]string, len(r.Waiting))
	for i, wait := range r.Waiting {
		names[i] = wait.Name
	}
	return list(names)
}

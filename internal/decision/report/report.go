// Package report puts a decision into words: events, conditions, the Node's annotations and nodeinit status.
//
// It is pure and decides nothing, and no rule reads its words. An event comes from comparing the state before a decision with the state after it.
package report

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/decision/waits"
)

// mostSpans bounds the saved state of a node that flaps for months.
const mostSpans = 200

// State is what has been said in this boot. Its JSON is a stored format.
type State struct {
	// Phase is the one that the timeline has reached, and PhaseSince when it began.
	Phase      api.Phase        `json:"phase,omitempty"`
	PhaseSince observed.Instant `json:"phaseSince,omitempty"`
	// WaitingSince has the start of each current wait, and Timeline the phases and waits that are over.
	WaitingSince map[waits.ID]observed.Instant `json:"waitingSince,omitempty"`
	Timeline     []PastSpan                    `json:"timeline,omitempty"`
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
	Waiting    []api.Wait
	Events     []Event
	Conditions []Condition
	// Warnings are faults that hold nothing up.
	Warnings []string
	// WakeAt is when time alone changes the decision or its words. It is 0 if it never does.
	WakeAt observed.Instant
}

// Changes describes a decision. was is the State of the last Report.
func Changes(cfg config.Config, seen *observed.State, d *decision.Decision, was State) *Report {
	w := &writer{cfg: cfg, seen: seen, d: d, was: was, clock: d.Clock, Report: Report{State: was}}
	w.keepTime()
	w.explainWaits()
	w.events()
	w.conditions()
	w.WakeAt = w.clock.WakeAt
	return &w.Report
}

// writer holds the input of one Report, and the Report while it is being written.
type writer struct {
	cfg   config.Config
	seen  *observed.State
	d     *decision.Decision
	was   State
	clock observed.Clock

	Report
}

func (w *writer) explainWaits() {
	for _, wait := range w.d.Waits() {
		problem := w.diagnose(wait, w.explain(wait))
		since := w.seen.WallTime(w.WaitingSince[wait.For]).UTC().Truncate(time.Second)
		w.Waiting = append(w.Waiting, api.Wait{Name: wait.For.String(), Reason: problem.Reason, Since: since, Fix: problem.Fix})
	}
}

func (w *writer) servicesPass() bool { return w.d.Startup.Services != nil && w.d.Startup.Services.Pass }

// keepTime dates the waits and moves what is over to the timeline.
func (w *writer) keepTime() {
	var over []PastSpan
	now, before := w.clock.Now, w.was.WaitingSince
	if w.Phase = w.d.Next.Phase; w.Phase != w.was.Phase {
		w.PhaseSince = now
		if w.was.Phase != "" {
			over = append(over, PastSpan{api.PhaseSpan, string(w.was.Phase), w.was.PhaseSince, now})
		}
	}

	w.WaitingSince = map[waits.ID]observed.Instant{}
	// While a source has yet to answer, as after nodeinit's own restart, no wait is known to be over.
	if waits.Because(w.d.Startup.Waits, waits.NoAnswer) {
		maps.Copy(w.WaitingSince, before)
		if w.seen.Kubelet.Running {
			delete(w.WaitingSince, waits.Kubelet.ID())
		}
	}
	for _, wait := range w.d.Waits() {
		w.WaitingSince[wait.For] = cmp.Or(before[wait.For], now)
	}
	for _, id := range slices.SortedFunc(maps.Keys(before), func(a, b waits.ID) int { return cmp.Compare(a.String(), b.String()) }) {
		if _, still := w.WaitingSince[id]; !still {
			over = append(over, PastSpan{api.WaitSpan, id.String(), before[id], now})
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

package api

import (
	"cmp"
	"encoding/json"
	"slices"
	"time"
)

// Boot is the record of one boot, up to its release. Its JSON is a stored format, of at most largestBoot bytes.
type Boot struct {
	// ID is the start of the kernel's boot ID.
	ID   string    `json:"id"`
	Time time.Time `json:"time"`
	// Cause is empty until the release.
	Cause ReleaseCause `json:"cause,omitempty"`
	// Reboot says that the node had been released in an earlier boot.
	Reboot bool `json:"reboot,omitempty"`
	// Stages has the seconds before nodeinit's start, and in each phase.
	Stages map[string]float64 `json:"stages"`
	// Waits and Pulls each begin with the step that ended last, followed by the slowest.
	Waits []Step `json:"waits,omitempty"`
	Pulls []Step `json:"pulls,omitempty"`
}

// A Step is a wait or a pull, in seconds since the kernel started.
type Step struct {
	Name  string  `json:"name"`
	Start float64 `json:"start"`
	End   float64 `json:"end"`
}

const (
	// LargestBoot bounds the annotation, in bytes.
	LargestBoot = 1000
	// BeforeNodeinit is the first stage.
	BeforeNodeinit = "Before nodeinit"
)

// Stages returns the keys of Boot.Stages, in order.
func Stages() []string {
	return []string{BeforeNodeinit, string(Starting), string(Holding), string(Uncapping), string(Ramping)}
}

func Tenths(seconds float64) float64 { return float64(int64(seconds*10+0.5)) / 10 }

// JSON is the annotation's value.
func (b Boot) JSON() string { return compact(b) }

func compact[T Boot | Summary](record T) string {
	text, _ := json.Marshal(record) // It holds only text, times and finite numbers.
	return string(text)
}

// Timeline lays the stages end to end, and puts the waits and pulls among them.
func (b Boot) Timeline() (spans []Span) {
	var at float64
	for _, stage := range Stages() {
		if length := b.Stages[stage]; stage != BeforeNodeinit && length > 0 {
			spans = append(spans, Span{PhaseSpan, stage, at, at + length})
		}
		at += b.Stages[stage]
	}
	for kind, steps := range map[string][]Step{WaitSpan: b.Waits, PullSpan: b.Pulls} {
		for _, step := range steps {
			spans = append(spans, Span{kind, step.Name, step.Start, step.End})
		}
	}
	if b.Cause != "" {
		spans = append(spans, Span{Kind: PhaseSpan, Name: string(Released), Start: at})
	}
	slices.SortFunc(spans, func(a, b Span) int {
		return cmp.Or(cmp.Compare(a.Start, b.Start), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name))
	})
	return spans
}

// Total is the time from the kernel's start to the release, or to the record's writing.
func (b Boot) Total() (seconds float64) {
	for _, stage := range Stages() {
		seconds += b.Stages[stage]
	}
	return Tenths(seconds)
}

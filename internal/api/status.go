package api

import (
	"cmp"
	"time"
)

// Status is what nodeinit status prints. Its JSON is a public format.
type Status struct {
	Phase   Phase  `json:"phase"`
	Waiting []Wait `json:"waiting"`
	// Timeline has this boot's phases, waits and pulls, in order of their start.
	Timeline []Span `json:"timeline"`

	// Message is the outcome, once the node is released.
	Message      string       `json:"message,omitempty"`
	ReleaseCause ReleaseCause `json:"releaseCause,omitempty"`
	Node         string       `json:"node,omitempty"`
	// Tainted says that the Node has one of nodeinit's taints, and Draining that its pods are being evicted.
	Tainted  bool `json:"tainted"`
	Draining bool `json:"draining"`
	// MaxPods is the reduced value that kubelet runs with, if it does.
	MaxPods int `json:"maxPods,omitempty"`
	// MaxPodsReason says why it was not reduced in this boot, or was restored early.
	MaxPodsReason string  `json:"maxPodsReason,omitempty"`
	Pulls         []Pull  `json:"pulls"`
	Checks        []Check `json:"checks"`
	// PendingLabels are those of rolloutLabels whose time has not come.
	PendingLabels []PendingLabel `json:"pendingLabels,omitempty"`
	// Warnings are faults that hold nothing up.
	Warnings   []string  `json:"warnings,omitempty"`
	Version    string    `json:"version"`
	ConfigHash string    `json:"configHash,omitempty"`
	BootTime   time.Time `json:"bootTime"`
	// State and Reported are set from a Node: what its taints and Ready condition show, and when nodeinit last wrote to it.
	State    string    `json:"state,omitempty"`
	Reported time.Time `json:"reported,omitzero"`
	// PID is the process that wrote the report, and Running whether that is still there.
	PID     int  `json:"pid,omitempty"`
	Running bool `json:"running"`
}

// A Wait is one thing that the node is waiting for.
type Wait struct {
	Name   string    `json:"name"`
	Reason string    `json:"reason"`
	Since  time.Time `json:"since"`
	Fix    string    `json:"fix"`
}

// A Check is one configured check's state, with its thresholds applied.
type Check struct {
	Name    string `json:"name"`
	Healthy bool   `json:"healthy"`
	Reason  string `json:"reason"`
}

// A PendingLabel is one that the node will set on itself.
type PendingLabel struct {
	Key   string    `json:"key"`
	Value string    `json:"value"`
	At    time.Time `json:"at"`
}

// A Span is a phase, a wait or a pull. Its times are seconds since the kernel started.
type Span struct {
	Kind  string  `json:"kind"`
	Name  string  `json:"name"`
	Start float64 `json:"start"`
	// End is left out while the span lasts.
	End float64 `json:"end,omitempty"`
}

// The kinds of span.
const (
	PhaseSpan = "phase"
	WaitSpan  = "wait"
	PullSpan  = "pull"
)

// FirstRelease returns when the node was first released in this boot, in seconds since the kernel started.
func (s Status) FirstRelease() (at float64, released bool) {
	for _, span := range s.Timeline {
		if span.Kind == PhaseSpan && Phase(span.Name).Working() {
			return span.Start, true
		}
	}
	return 0, false
}

// BootSpans cuts the timeline off at the first release, and puts the time before nodeinit in front.
func (s Status) BootSpans(now time.Time) (spans []Span, end float64, until string) {
	if len(s.Timeline) == 0 {
		return nil, 0, ""
	}
	end, until = now.Sub(s.BootTime).Seconds(), "now"
	if at, released := s.FirstRelease(); released {
		end, until = at, "the release"
	}
	spans = []Span{{Kind: PhaseSpan, Name: BeforeNodeinit, End: s.Timeline[0].Start}}
	for _, span := range s.Timeline {
		if span.End = min(cmp.Or(span.End, end), end); span.Length() >= briefest {
			spans = append(spans, span)
		}
	}
	return spans, end, until
}

// Length is in seconds.
func (s Span) Length() float64 { return s.End - s.Start }

// briefest, in seconds, is below what a person would call a wait.
const briefest = 0.1

// NotStarted is the status of a node on which nodeinit has not run in this boot.
func NotStarted(version string, bootTime time.Time) Status {
	bootTime = bootTime.UTC().Truncate(time.Second)
	return Status{
		Phase: Starting, Version: version, BootTime: bootTime, Timeline: []Span{}, Pulls: []Pull{}, Checks: []Check{},
		Waiting: []Wait{{Name: "nodeinit", Reason: "has not run in this boot", Since: bootTime, Fix: "nodeinit install --start"}},
	}
}

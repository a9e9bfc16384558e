// Package report tells the people on a node what nodeinit is doing.
package report

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/nodeinit/nodeinit/internal/gate"
	"github.com/nodeinit/nodeinit/internal/pull"
	"github.com/nodeinit/nodeinit/internal/state"
)

// Status is what nodeinit status prints. Its JSON is a public format.
type Status struct {
	Phase   gate.Phase `json:"phase"`
	Waiting []Wait     `json:"waiting"`
	// Timeline has this boot's phases, waits and pulls, in order of their start.
	Timeline []Span `json:"timeline"`

	// Message is the outcome, once the node is released.
	Message string `json:"message,omitempty"`
	Node    string `json:"node,omitempty"`
	// MaxPods is the cap that kubelet runs with, if it has one.
	MaxPods int `json:"maxPods,omitempty"`
	// MaxPodsReason says why it had none in this boot, or lost it early.
	MaxPodsReason string        `json:"maxPodsReason,omitempty"`
	Pulls         []pull.Status `json:"pulls"`
	Checks        []Check       `json:"checks"`
	// PendingLabels are those of rolloutLabels whose time has not come.
	PendingLabels []PendingLabel `json:"pendingLabels,omitempty"`
	// Warnings are faults that hold nothing up.
	Warnings []string  `json:"warnings,omitempty"`
	Version  string    `json:"version"`
	BootTime time.Time `json:"bootTime"`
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

// Write replaces the report at path. Anyone on the node may read it.
func Write(path string, status Status) error {
	status.PID = os.Getpid()
	data, err := json.Marshal(status)
	if err != nil {
		return err
	}
	return state.WriteFile(path, data, 0o644)
}

// Read returns the report at path.
func Read(path string) (Status, error) {
	var status Status
	data, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(data, &status)
	}
	if err != nil {
		return status, fmt.Errorf("cannot read nodeinit's report: %w", err)
	}
	// Trying the lock would be exact, but would take root, and could make the service miss it.
	status.Running = status.PID > 0 && !errors.Is(syscall.Kill(status.PID, 0), syscall.ESRCH)
	return status, nil
}

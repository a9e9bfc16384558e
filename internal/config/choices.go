package config

import (
	"fmt"
	"slices"
)

// choice is a string type with a fixed set of values.
type choice interface {
	~string
	choices() []string
}

func (Mode) choices() []string         { return names(Enforce, Observe) }
func (Then) choices() []string         { return names(ThenHold, ThenRelease) }
func (LiftedBy) choices() []string     { return names(ByToken, ByKubeconfig, ByController) }
func (Readiness) choices() []string    { return names(AutoReadiness, KubeletReadiness, ProbeReadiness) }
func (Engine) choices() []string       { return names(AutoEngine, CRIEngine) }
func (PendingPods) choices() []string  { return names(AutoPendingPods, NoPendingPods) }
func (CordonWindow) choices() []string { return names(AutoWindow, NoWindow) }
func (Start) choices() []string        { return names(StartAuto, StartAlways, StartNever) }
func (ExitCodes) choices() []string    { return names(ProbeExitCodes, DetectorExitCodes) }
func (WhenFailing) choices() []string  { return names(Report, TaintNode, DrainNode) }

func names[T ~string](values ...T) (names []string) {
	for _, v := range values {
		names = append(names, string(v))
	}
	return names
}

func checkChoice[T choice](value T) error {
	text, choices := string(value), value.choices()
	if slices.Contains(choices, text) {
		return nil
	}
	if near := nearest(text, choices); near != "" {
		return fmt.Errorf("%s is not a choice; did you mean %q?", quote(text), near)
	}
	return fmt.Errorf("%s is not a choice; use %s", quote(text), oneOf(choices))
}

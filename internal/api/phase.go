package api

// Phase is the value of PhaseLabel: where a node stands, as users see it.
type Phase string

// The phases, in the order of a first boot.
const (
	Starting Phase = "Starting"
	Holding  Phase = "Holding"
	// Uncapping is the restart of kubelet that restores maxPods.
	Uncapping Phase = "Uncapping"
	Ramping   Phase = "Ramping"
	Released  Phase = "Released"
	// Degraded is a released node with a failing check.
	Degraded Phase = "Degraded"
)

// Phases lists every phase.
func Phases() []Phase { return []Phase{Starting, Holding, Uncapping, Ramping, Released, Degraded} }

// Working reports whether the node is past its release, and not held again.
func (p Phase) Working() bool { return p == Released || p == Degraded }

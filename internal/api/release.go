package api

// A ReleaseCause is why a node was released. Its values are a public format.
type ReleaseCause string

// The causes.
const (
	CauseHealthy     ReleaseCause = "Healthy"
	CauseGaveUp      ReleaseCause = "GaveUp"
	CauseDeadline    ReleaseCause = "Deadline"
	CauseOverride    ReleaseCause = "Override"
	CauseSomeoneElse ReleaseCause = "SomeoneElse"
	// CauseAdopted is for a node that was never held.
	CauseAdopted ReleaseCause = "Adopted"
)

// ReleaseCauses lists them all.
func ReleaseCauses() []ReleaseCause {
	return []ReleaseCause{CauseHealthy, CauseGaveUp, CauseDeadline, CauseOverride, CauseSomeoneElse, CauseAdopted}
}

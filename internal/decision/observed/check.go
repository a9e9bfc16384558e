package observed

// An Outcome is that of one attempt at a check. Unknown says nothing about the thing checked.
type Outcome int

// The outcomes.
const (
	Unknown Outcome = iota
	Pass
	Fail
)

// Attempts counts a check's latest outcomes in a row. An unknown ends neither of the other runs.
type Attempts struct {
	Passes   int `json:"passes,omitempty"`
	Failures int `json:"failures,omitempty"`
	Unknowns int `json:"unknowns,omitempty"`
}

// Add counts one more.
func (a Attempts) Add(outcome Outcome) Attempts {
	switch outcome {
	case Pass:
		return Attempts{Passes: a.Passes + 1}
	case Fail:
		return Attempts{Failures: a.Failures + 1}
	default:
		a.Unknowns++
		return a
	}
}

// Last is the outcome of the latest.
func (a Attempts) Last() Outcome {
	switch {
	case a.Unknowns > 0 || a == Attempts{}:
		return Unknown
	case a.Passes > 0:
		return Pass
	}
	return Fail
}

// UpTo stops counting at a check's thresholds, past which one more of the same changes nothing.
func (a Attempts) UpTo(successes, failures int) Attempts {
	return Attempts{min(a.Passes, successes), min(a.Failures, failures), min(a.Unknowns, failures)}
}

// A CheckResult is what the attempts at one check have shown.
type CheckResult struct {
	Attempts
	// Reason is why the last attempt did not pass.
	Reason       string
	Began, Ended Instant
	// Offline says that the last attempt is unknown because the API server is out of reach.
	Offline bool
}

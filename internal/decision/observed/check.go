package observed

// An Outcome is the result of one attempt at a check. Unknown means that the attempt could not tell.
type Outcome int

// The outcomes.
const (
	Unknown Outcome = iota
	Pass
	Fail
)

// Attempts counts a check's consecutive outcomes. An unknown outcome interrupts neither a run of passes nor a run of failures.
type Attempts struct {
	Passes   int `json:"passes,omitempty"`
	Failures int `json:"failures,omitempty"`
	Unknowns int `json:"unknowns,omitempty"`
}

// Add returns the counts after one more attempt.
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

// Last returns the outcome of the latest attempt.
func (a Attempts) Last() Outcome {
	switch {
	case a.Unknowns > 0 || a == Attempts{}:
		return Unknown
	case a.Passes > 0:
		return Pass
	}
	return Fail
}

// UpTo limits the counts to a check's thresholds. Past a threshold, another outcome of the same kind must not change the saved state.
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

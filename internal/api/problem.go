package api

// A Problem says what is wrong and what a person can do about it. The zero value is no problem.
type Problem struct {
	Reason string `json:"reason,omitempty"`
	Fix    string `json:"fix,omitempty"`
}

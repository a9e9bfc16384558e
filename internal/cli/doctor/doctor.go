// Package doctor tells whether nodeinit will work on this host and in its cluster. It changes nothing.
package doctor

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/nodeinit/nodeinit/internal/input"
	"github.com/nodeinit/nodeinit/internal/kube"
)

// Level is the severity of a finding.
type Level string

// The levels. Only a Problem makes doctor exit with 1.
const (
	OK      Level = "ok"
	Warning Level = "warning"
	Problem Level = "problem"
	Skipped Level = "skipped"
)

// A Finding is what was found out about one subject. Its JSON is a public format.
type Finding struct {
	Name   string `json:"name"`
	Level  Level  `json:"level"`
	Detail string `json:"detail"`
	Fix    string `json:"fix,omitempty"`
}

// Report is what doctor prints.
type Report struct {
	Findings []Finding `json:"findings"`
}

func (r *Report) add(name string, level Level, detail, fix string) {
	r.Findings = append(r.Findings, Finding{name, level, detail, fix})
}

// fail records a Problem. If err carries its own fix, that fix replaces the given one.
func (r *Report) fail(name string, err error, fix string) {
	if explained, ok := errors.AsType[*kube.Error](err); ok && explained.Fix != "" {
		r.add(name, Problem, explained.Reason, explained.Fix)
		return
	}
	r.add(name, Problem, err.Error(), fix)
}

// Healthy reports whether no problem was found.
func (r Report) Healthy() bool {
	return !slices.ContainsFunc(r.Findings, func(f Finding) bool { return f.Level == Problem })
}

// Text is the report for a person.
func (r Report) Text() string {
	var b strings.Builder
	for _, f := range r.Findings {
		b.WriteString(input.Plain(fmt.Sprintf("%-8s %s: %s", f.Level, f.Name, f.Detail)) + "\n")
		if f.Fix != "" {
			b.WriteString(input.Plain("         fix: "+f.Fix) + "\n")
		}
	}
	return b.String()
}

package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
)

// maxProblems keeps a file that is no config at all from flooding a terminal or the journal. The JSON decoder also stops at 100 unknown keys.
const maxProblems = 100

// report collects problems by path, such as "images.pull[2]", and looks up their lines.
type report struct {
	// lines has the line of each path that the file sets.
	lines map[string]int
	// inherited has the paths that the file sets through an alias or a merge key.
	inherited map[string]bool
	// invalid has the paths whose value has a problem, so that rules which depend on such a value can be skipped.
	invalid  map[string]bool
	problems []Problem
}

func newReport() *report {
	return &report{lines: map[string]int{}, inherited: map[string]bool{}, invalid: map[string]bool{}}
}

// record notes that the file sets path to e.
func (r *report) record(path string, e element) {
	r.lines[path] = e.line
	if e.aliased || e.merged {
		r.inherited[path] = true
	}
}

// addAt reports a problem on the given line.
func (r *report) addAt(line int, path, format string, args ...any) {
	if len(r.problems) < maxProblems {
		r.problems = append(r.problems, Problem{Line: line, Key: path, Message: fmt.Sprintf(format, args...)})
	}
}

// add reports a problem with the value at path. It keeps only the first for each path, since later ones usually follow from it.
func (r *report) add(path, format string, args ...any) {
	if !r.invalid[path] {
		r.invalid[path] = true
		r.addAt(r.line(path), path, format, args...)
	}
}

// check reports err, unless it is nil.
func (r *report) check(path string, err error) {
	if err != nil {
		r.add(path, "%v", err)
	}
}

// positive reports a duration of zero or less. Zero means "never" in many programs and would mean "at once" here.
func (r *report) positive(path string, d time.Duration, example string) {
	if d <= 0 {
		r.add(path, "must be longer than zero, such as %s", example)
	}
}

func (r *report) notNegative(path string, d time.Duration) {
	if d < 0 {
		r.add(path, "%s is negative; write a duration such as 90s or 5m", d)
	}
}

// require reports a value that is missing or breaks its rule.
func (r *report) require(path, value, example string, rule func(string) error) {
	if value == "" {
		r.add(path, "is missing; give one such as %s", example)
	}
	r.optional(path, value, rule)
}

// optional reports a value that is given and breaks its rule.
func (r *report) optional(path, value string, rule func(string) error) {
	if value != "" {
		r.check(path, rule(value))
	}
}

// has says whether the file sets path.
func (r *report) has(path string) bool { return r.lines[path] > 0 }

// line returns the line of path or, if the file does not set it, of the nearest section that would hold it.
func (r *report) line(path string) int {
	for path != "" && !r.has(path) {
		path = path[:max(0, strings.LastIndexAny(path, ".["))]
	}
	return max(r.lines[path], 1)
}

// err returns the problems as an *Error, or nil if there are none.
func (r *report) err(file string) error {
	if len(r.problems) == 0 {
		return nil
	}
	slices.SortStableFunc(r.problems, func(a, b Problem) int { return cmp.Compare(a.Line, b.Line) })
	if len(r.problems) == maxProblems {
		r.problems = append(r.problems, Problem{Message: fmt.Sprintf("the list stops at %d mistakes; fix those above first", maxProblems)})
	}
	return &Error{File: file, Problems: r.problems}
}

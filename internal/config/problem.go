package config

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Error lists the mistakes in one file, in the order of their lines.
type Error struct {
	File     string    `json:"file"`
	Problems []Problem `json:"problems"`
}

// Problem is one mistake. Line is 0 and Key is empty where it concerns the whole file.
type Problem struct {
	Line    int    `json:"line,omitempty"`
	Key     string `json:"key,omitempty"`
	Message string `json:"message"`
}

// Error prints each problem on a line of its own, as "file:line: key: message".
func (e *Error) Error() string {
	lines := make([]string, len(e.Problems))
	for i, p := range e.Problems {
		place := e.File
		if p.Line > 0 {
			place += ":" + strconv.Itoa(p.Line)
		}
		if p.Key != "" {
			place += ": " + p.Key
		}
		lines[i] = place + ": " + p.Message
	}
	return strings.Join(lines, "\n")
}

// maxProblems keeps the wrong file from flooding a terminal or the journal.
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

// add notes a problem with the value at path, unless it has one: a value that could not be read says nothing more.
func (r *report) add(path, format string, args ...any) {
	if !r.invalid[path] {
		r.invalid[path] = true
		r.addAt(r.line(path), path, format, args...)
	}
}

// check notes err, if there is one.
func (r *report) check(path string, err error) {
	if err != nil {
		r.add(path, "%v", err)
	}
}

// positive notes a duration that is not. Zero means "never" in many programs and would mean "at once" here.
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

// require notes a value that is missing or breaks its rule.
func (r *report) require(path, value, example string, rule func(string) error) {
	if value == "" {
		r.add(path, "is missing; give one such as %s", example)
	}
	r.optional(path, value, rule)
}

// optional notes a value that is given and breaks its rule.
func (r *report) optional(path, value string, rule func(string) error) {
	if value != "" {
		r.check(path, rule(value))
	}
}

// has says whether the file sets path.
func (r *report) has(path string) bool { return r.lines[path] > 0 }

// blame picks which of two values that conflict to point at: the first, unless the file leaves it at its default.
func (r *report) blame(first, second string) string {
	if r.has(first) {
		return first
	}
	return second
}

// line is where path is written, or else the nearest section that would hold it.
func (r *report) line(path string) int {
	for path != "" && !r.has(path) {
		path = path[:max(0, strings.LastIndexAny(path, ".["))]
	}
	return max(r.lines[path], 1)
}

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

// child is the path of a key in the mapping at path.
func child(path, key string) string { return join(path, pathKey(key, "")) }

func join(path, key string) string {
	if path == "" {
		return key
	}
	return path + "." + key
}

// pathKey is a key as a path shows it: in quotes if it is empty, long or unprintable, or has one of the special characters.
func pathKey(key, special string) string {
	if key == "" || len(key) > maxQuoted || strings.ContainsAny(key, special) || strings.ContainsFunc(key, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return quote(key)
	}
	return key
}

// item is the path of an element of the list at path.
func item(path string, i int) string { return path + "[" + strconv.Itoa(i) + "]" }

const maxQuoted = 100

// quote makes a user's text short and safe to print.
func quote(s string) string {
	if len(s) > maxQuoted {
		s = strings.ToValidUTF8(s[:maxQuoted], "") + "..."
	}
	return strconv.Quote(s)
}

// oneOf lists choices as "a, b or c".
func oneOf(choices []string) string {
	last := len(choices) - 1
	if last < 1 {
		return strings.Join(choices, "")
	}
	return strings.Join(choices[:last], ", ") + " or " + choices[last]
}

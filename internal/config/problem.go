package config

import (
	"strconv"
	"strings"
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

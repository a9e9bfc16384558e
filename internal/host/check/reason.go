package check

import (
	"errors"
	"net"
	"strings"
	"syscall"

	"github.com/nodeinit/nodeinit/internal/input"
)

// maxQuote bounds the bytes of a reason that may be another program's words.
const maxQuote = 200

// reasonError is an error whose text is fit for a condition, an event and a terminal.
type reasonError struct{ err error }

func (e reasonError) Unwrap() error { return e.err }

func (e reasonError) Error() string { return input.Line(e.err.Error(), input.LongestReason) }

// A quoter repeats another program's words, which often hold a time, a count or a request's id.
type quoter struct{ last string }

// quote returns the words for the end of a reason. If they differ from the last only in words that have a digit, it keeps to those.
func (q *quoter) quote(text string) string {
	if text = input.Line(text, input.LongestReason); gist(text) != gist(q.last) {
		q.last = text
	}
	if q.last == "" {
		return ""
	}
	return ": " + input.Line(q.last, maxQuote)
}

// forget is for when the fault has ended.
func (q *quoter) forget() { q.last = "" }

func gist(text string) string {
	words := strings.Fields(text)
	for i, word := range words {
		if strings.ContainsAny(word, "0123456789") {
			words[i] = "0"
		}
	}
	// Where a long text was cut depends on its numbers too.
	return input.Line(strings.Join(words, " "), maxQuote)
}

// cause is the kernel's own word, such as "connection refused", without the call, the path or the local port that Go puts before it.
func cause(err error) error {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno
	}
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Err
	}
	return err
}

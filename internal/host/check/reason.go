package check

import (
	"errors"
	"net"
	"strings"
	"syscall"

	"github.com/nodeinit/nodeinit/internal/input"
)

// maxQuote is the most bytes of another program's output that a reason includes.
const maxQuote = 200

// reasonError is an error whose text is fit for a condition, an event and a terminal.
type reasonError struct{ err error }

func (e reasonError) Unwrap() error { return e.err }

func (e reasonError) Error() string { return input.Line(e.err.Error(), input.LongestReason) }

// A quoter quotes another program's output in a reason. Such output often contains a time, a count or a request ID, which
// must not make the reason change at each attempt.
type quoter struct{ last string }

// quote returns text as the suffix of a reason. If text differs from the previous text only in words that contain a digit,
// quote returns the previous text again.
func (q *quoter) quote(text string) string {
	if text = input.Line(text, input.LongestReason); withoutNumbers(text) != withoutNumbers(q.last) {
		q.last = text
	}
	if q.last == "" {
		return ""
	}
	return ": " + input.Line(q.last, maxQuote)
}

// forget drops the previous text. It is called when the check passes.
func (q *quoter) forget() { q.last = "" }

func withoutNumbers(text string) string {
	words := strings.Fields(text)
	for i, word := range words {
		if strings.ContainsAny(word, "0123456789") {
			words[i] = "0"
		}
	}
	// The result is cut shorter than the input was, because where the input was cut depends on the length of its numbers.
	return input.Line(strings.Join(words, " "), maxQuote)
}

// cause returns the underlying error, such as "connection refused", without the call, path or local port that Go puts before
// it.
func cause(err error) error {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno
	}
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Err
	}
	return err
}

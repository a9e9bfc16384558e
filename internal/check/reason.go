package check

import (
	"errors"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"unicode"
)

const (
	maxReason = 400 // bytes
	maxQuote  = 200 // bytes of a reason that may be another program's words
)

// reasonError is an error whose text is fit for a condition, an event and a terminal.
type reasonError struct{ err error }

func (e reasonError) Unwrap() error { return e.err }

func (e reasonError) Error() string {
	return oneLine(localAddress().ReplaceAllString(e.err.Error(), "$1 "), maxReason)
}

// localAddress matches our own end in Go's "read tcp 10.0.0.1:40312->10.0.0.2:80", whose port differs each time.
var localAddress = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\b((?:tcp|udp)[46]?) \S+:\d+->`) })

// oneLine turns each run of white space and unprintable characters into a space, and cuts the text to limit bytes.
func oneLine(text string, limit int) string {
	words := strings.FieldsFunc(strings.ToValidUTF8(text, "?"), func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) })
	text = strings.Join(words, " ")
	if len(text) > limit {
		text = strings.ToValidUTF8(text[:limit-len("...")], "") + "..."
	}
	return text
}

// cause is the kernel's own word, such as "connection refused", without the call and the path that Go puts before it.
func cause(err error) error {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno
	}
	return err
}

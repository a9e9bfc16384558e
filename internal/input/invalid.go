package input

import (
	"errors"
	"fmt"
)

type marked struct{ error }

func (e marked) Unwrap() error { return e.error }

// Invalid marks err as the user's to fix: wrong usage, or input that cannot be used. A command exits with 2 for it. A nil err stays nil.
func Invalid(err error) error {
	if err == nil {
		return nil
	}
	return marked{err}
}

// Invalidf is fmt.Errorf, marked.
func Invalidf(format string, args ...any) error { return marked{fmt.Errorf(format, args...)} }

// IsInvalid reports whether err is marked.
func IsInvalid(err error) bool {
	_, ok := errors.AsType[marked](err)
	return ok
}

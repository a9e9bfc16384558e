package input

import (
	"errors"
	"fmt"
)

type invalidError struct{ error }

func (e invalidError) Unwrap() error { return e.error }

// Invalid marks err as the user's to fix: wrong usage, or input that cannot be used. A command exits with 2 for it. A nil err stays nil.
func Invalid(err error) error {
	if err == nil {
		return nil
	}
	return invalidError{err}
}

// Invalidf is like fmt.Errorf, but marks the error with Invalid.
func Invalidf(format string, args ...any) error { return invalidError{fmt.Errorf(format, args...)} }

// IsInvalid reports whether err is, or wraps, an error that was marked with Invalid.
func IsInvalid(err error) bool {
	_, ok := errors.AsType[invalidError](err)
	return ok
}

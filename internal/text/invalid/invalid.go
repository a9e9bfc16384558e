// Package invalid marks an error as the user's to fix: wrong usage, or input that cannot be used. A command exits with 2 for one.
package invalid

import (
	"errors"
	"fmt"
)

type marked struct{ error }

func (e marked) Unwrap() error { return e.error }

// Input marks err, unless it is nil.
func Input(err error) error {
	if err == nil {
		return nil
	}
	return marked{err}
}

// Errorf is fmt.Errorf, marked.
func Errorf(format string, args ...any) error { return marked{fmt.Errorf(format, args...)} }

// Is reports whether err is marked.
func Is(err error) bool {
	_, ok := errors.AsType[marked](err)
	return ok
}

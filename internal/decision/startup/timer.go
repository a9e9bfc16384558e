package startup

import (
	"strings"

	"github.com/nodeinit/nodeinit/internal/decision/waits"
)

// A Timer identifies one count towards deadline.optional. A wait has a count of its own for each hindrance that it meets.
type Timer struct {
	For   waits.ID
	While hindrance
}

// A hindrance is what keeps an awaited thing from starting, if anything does. Its value ends the timer's key in the saved state.
type hindrance string

const (
	behindTaint    hindrance = " behind a taint"
	withoutNetwork hindrance = " without a network"
)

// MarshalText lets a Timer be the key of a saved map.
func (t Timer) MarshalText() ([]byte, error) { return []byte(t.For.String() + string(t.While)), nil }

// UnmarshalText reads such a key.
func (t *Timer) UnmarshalText(text []byte) error {
	*t = Timer{For: waits.Parse(string(text))}
	for _, h := range []hindrance{behindTaint, withoutNetwork} {
		if name, found := strings.CutSuffix(string(text), string(h)); found {
			*t = Timer{waits.Parse(name), h}
		}
	}
	return nil
}

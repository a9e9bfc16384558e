package check

import (
	"context"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/host/systemd"
)

// settle is how long a unit must stay up after systemd has restarted it. A crashing unit of Type=simple is active from each
// fork until its crash.
const settle = 5 * time.Second

type systemdCheck struct {
	unit    string
	systemd Units
	// last is the unit's state at the previous attempt, or nil.
	last *systemd.UnitState
}

func newSystemd(c config.SystemdCheck, systemd Units) kind {
	if systemd == nil {
		return unusable("cannot ask systemd about " + c.Unit + "; that takes root, on a host that systemd booted")
	}
	return &systemdCheck{unit: c.Unit, systemd: systemd}
}

func (c *systemdCheck) attempt(ctx context.Context) error {
	state, err := c.systemd.State(ctx, c.unit)
	if err != nil {
		return unknownError{err}
	}
	looping := c.looping(state)
	c.last = &state

	switch unit := c.unit; {
	case looping:
		return fmt.Errorf("%s keeps ending and being restarted; see journalctl -u %[1]s", unit)
	case isUp(state):
		return nil
	case state.Active == "failed":
		return fmt.Errorf("%s has failed (%s); see journalctl -u %[1]s", unit, state.Result)
	case state.Unusable == "masked":
		return fmt.Errorf("%s is masked; run systemctl unmask %[1]s", unit)
	case state.Unusable != "":
		return fmt.Errorf("%s cannot be loaded (%s); see systemctl status %[1]s", unit, state.Unusable)
	case !state.Loaded:
		return fmt.Errorf("%s does not exist; install it, and run systemctl daemon-reload", unit)
	case state.Oneshot && state.Active != "inactive":
		// The result is unknown and not a failure, because a timer may be running the unit again.
		return unknownf("%s has not finished; see journalctl -u %[1]s", unit)
	case state.Active == "activating":
		return fmt.Errorf("%s is still starting; see journalctl -u %[1]s", unit)
	case state.Oneshot && state.Exited && state.Result == "success":
		return nil
	case state.Skipped:
		return fmt.Errorf("%s was skipped, since one of its conditions is not met; see systemctl status %[1]s", unit)
	case state.Oneshot:
		return fmt.Errorf("%s has not run, or systemd has forgotten that it did; start it, and give it RemainAfterExit=yes", unit)
	default:
		return fmt.Errorf("%s is not running; run systemctl start %[1]s", unit)
	}
}

func isUp(state systemd.UnitState) bool {
	return state.Active == "active" || state.Active == "reloading" || state.Active == "refreshing"
}

// looping reports whether the unit is in a restart loop. It is true in every phase of the loop, so that the reason stays the
// same.
func (c *systemdCheck) looping(state systemd.UnitState) bool {
	switch {
	case strings.HasPrefix(state.Sub, "auto-restart"):
		return true
	case state.Restarts == 0:
		return false
	case isUp(state):
		// The restart count reveals a loop in which each run lasts longer than settle.
		return monotonic()-state.ActiveSince < settle || (c.last != nil && state.Restarts > c.last.Restarts)
	default:
		return state.Active == "activating" || (state.Active == "deactivating" && state.Result != "success")
	}
}

// monotonic reads the clock of systemd's timestamps.
func monotonic() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // Every kernel has this clock.
	return time.Duration(now.Nano())
}

func (c *systemdCheck) late(timeout time.Duration) error {
	return unknownError{noAnswer("systemd", timeout)}
}

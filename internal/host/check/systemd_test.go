package check

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/nodeinit/nodeinit/internal/host/systemd"
)

type fakeUnits struct {
	state systemd.UnitState
	err   error
}

func (f *fakeUnits) State(context.Context, string) (systemd.UnitState, error) { return f.state, f.err }

func TestSystemd(t *testing.T) {
	type state = systemd.UnitState
	const keys, looping = "systemd: {unit: a.service}", "fail: keeps ending and being restarted"
	// A time to come is recent however slowly the test runs.
	long, lately := monotonic()-time.Hour, monotonic()+time.Hour
	for _, tc := range []struct {
		state state
		want  string
	}{
		{state{Loaded: true, Active: "active", ActiveSince: lately}, "pass"},
		{state{Loaded: true, Active: "reloading"}, "pass"},
		{state{Loaded: true, Active: "active", Restarts: 2, ActiveSince: long}, "pass"},
		{state{Loaded: true, Active: "active", Restarts: 2, ActiveSince: lately}, looping},
		{state{Loaded: true, Active: "activating", Sub: "auto-restart"}, looping},
		{state{Loaded: true, Active: "activating", Sub: "start", Restarts: 1}, looping},
		{state{Loaded: true, Active: "activating", Sub: "start"}, "fail: is still starting"},
		{state{Loaded: true, Active: "failed", Result: "start-limit-hit", Restarts: 5}, "fail: has failed (start-limit-hit)"},
		{state{Loaded: true, Active: "inactive", Exited: true, Result: "success"}, "fail: is not running"},
		{state{Loaded: true, Active: "inactive", Skipped: true}, "fail: was skipped"},
		{state{Active: "inactive"}, "fail: does not exist"},
		{state{Active: "inactive", Unusable: "masked"}, "fail: is masked"},
		{state{Active: "inactive", Unusable: "bad-setting"}, "fail: cannot be loaded (bad-setting)"},
		{state{Loaded: true, Oneshot: true, Active: "inactive", Exited: true, Result: "success"}, "pass"},
		{state{Loaded: true, Oneshot: true, Active: "inactive", Result: "success"}, "fail: has not run"},
		{state{Loaded: true, Oneshot: true, Active: "activating"}, "unknown: has not finished"},
		{state{Loaded: true, Oneshot: true, Active: "failed", Exited: true, Result: "exit-code"}, "fail: has failed"},
	} {
		expect(t, build(t, Env{Systemd: &fakeUnits{state: tc.state}}, keys), tc.want)
	}

	// A slow loop, which is up at each look.
	units := &fakeUnits{state: state{Loaded: true, Active: "active", Restarts: 1, ActiveSince: long}}
	c := build(t, Env{Systemd: units}, keys)
	expect(t, c, "pass")
	units.state.Restarts++
	expect(t, c, looping)
	expect(t, c, "pass")
	units.err = errors.New("no bus")
	expect(t, c, "unknown: no bus")
}

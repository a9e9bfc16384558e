package systemd

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nodeinit/nodeinit/internal/host/kubelet"
)

// reloadTimeout outlasts the 90 s that systemd gives a stuck generator.
const reloadTimeout = 2 * time.Minute

// UnitState is what systemd knows of a service.
type UnitState struct {
	Loaded              bool
	Active, Sub, Result string // such as "activating", "auto-restart", "exit-code"
	MainPID             int
	Restarts            int  // automatic restarts only
	Hooked              bool // the next start will append nodeinit's arguments
	HookStatus          int  // the hook's last exit status, as far as systemd remembers
	NeedsReload         bool
	Enabled             bool // systemd starts it at each boot
	HasJob              bool // it is starting or stopping, or is queued to

	Unusable    string        // why a unit that exists is not Loaded, such as "masked" or "bad-setting"
	ActiveSince time.Duration // when it last became active, on CLOCK_MONOTONIC
	Oneshot     bool          // it ends as inactive when all goes well: Type=oneshot without RemainAfterExit
	MayEnd      bool          // it may be a script that has not finished yet: no setting shows it to be a daemon
	Exited      bool          // its main process has run and ended, as far as systemd remembers
	Skipped     bool          // its last start was skipped for a Condition
}

// call runs one exchange with systemd, which must answer within timeout.
func (m *Manager) call(ctx context.Context, timeout time.Duration, do func(context.Context, *link) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	l, err := m.current(ctx)
	if err != nil {
		return err
	}
	return do(ctx, l)
}

// State reads a unit's state. A unit that does not exist is not Loaded.
func (m *Manager) State(ctx context.Context, unit string) (state UnitState, err error) {
	err = m.call(ctx, callTimeout, func(ctx context.Context, l *link) error {
		// One call reads all properties, so that the values are from the same moment.
		properties, err := l.GetAllPropertiesContext(ctx, unit)
		state = unitState(properties)
		return err
	})
	if err != nil {
		return UnitState{}, fmt.Errorf("cannot read the state of %s: %w", unit, err)
	}
	return state, nil
}

func unitState(properties map[string]any) UnitState {
	state := UnitState{
		Loaded:      property[string](properties, "LoadState") == "loaded",
		Active:      property[string](properties, "ActiveState"),
		Sub:         property[string](properties, "SubState"),
		Result:      property[string](properties, "Result"),
		MainPID:     int(property[uint32](properties, "MainPID")),
		Restarts:    int(property[uint32](properties, "NRestarts")),
		NeedsReload: property[bool](properties, "NeedDaemonReload"),
		ActiveSince: time.Duration(property[uint64](properties, "ActiveEnterTimestampMonotonic")) * time.Microsecond,
		Oneshot:     property[string](properties, "Type") == "oneshot" && !property[bool](properties, "RemainAfterExit"),
		MayEnd: slices.Contains([]string{"simple", "exec", "idle"}, property[string](properties, "Type")) &&
			property[string](properties, "Restart") == "no" && !property[bool](properties, "RemainAfterExit"),
		Exited:  property[uint64](properties, "ExecMainExitTimestampMonotonic") > 0,
		Skipped: property[uint64](properties, "ConditionTimestampMonotonic") > 0 && !property[bool](properties, "ConditionResult"),
	}
	if load := property[string](properties, "LoadState"); !state.Loaded && load != "not-found" {
		state.Unusable = load
	}
	state.Enabled = property[string](properties, "UnitFileState") == "enabled"
	if job := property[[]any](properties, "Job"); len(job) > 0 {
		state.HasJob = job[0] != uint32(0)
	}
	for _, command := range property[[][]any](properties, "ExecStartPre") {
		if len(command) > 1 {
			if argv, _ := command[1].([]string); slices.Contains(argv, hookCommand) {
				status, _ := command[len(command)-1].(int32)
				state.HookStatus = int(status)
			}
		}
	}
	for _, argv := range commands(properties, "ExecStart") {
		state.Hooked = slices.Contains(argv, "$"+kubelet.ArgsVariable)
	}
	return state
}

// property returns a unit's property, or the zero value if this version of systemd lacks it.
func property[T any](properties map[string]any, name string) T {
	value, _ := properties[name].(T)
	return value
}

// Start enqueues a start, and does nothing to a unit that runs.
func (m *Manager) Start(ctx context.Context, unit string) error {
	state, err := m.State(ctx, unit)
	if err != nil {
		return err
	}
	// A start would wait for the rest of RestartSec, which is 10 s in kubeadm's unit. A restart does not wait.
	if state.Sub == "auto-restart" {
		return m.Restart(ctx, unit)
	}
	return m.job(ctx, "start", unit, nil)
}

// Restart enqueues a restart.
func (m *Manager) Restart(ctx context.Context, unit string) error {
	return m.job(ctx, "restart", unit, nil)
}

// StopAndWait stops a unit, if it exists, and waits until it has stopped.
func (m *Manager) StopAndWait(ctx context.Context, unit string) error {
	if err := m.job(ctx, "stop", unit, newResult()); !isNoSuchUnit(err) {
		return err
	}
	return nil
}

// go-systemd sends a result while it holds its job lock, so an abandoned
// unbuffered channel would stall every later job.
func newResult() chan string { return make(chan string, 1) }

// job enqueues a job and, given a channel, waits for its result. That wait has
// no deadline but ctx's, because the unit's own timeouts end the job.
func (m *Manager) job(ctx context.Context, verb, unit string, result chan string) error {
	var dropped <-chan struct{}
	err := m.call(ctx, callTimeout, func(ctx context.Context, l *link) error {
		dropped = l.life.Done()
		enqueue := l.StopUnitContext
		if verb != "stop" {
			// Requested starts also count towards the unit's start limit, so the count is reset. If the reset fails and that
			// matters, the job fails too.
			_ = l.ResetFailedUnitContext(ctx, unit)
			if enqueue = l.StartUnitContext; verb == "restart" {
				enqueue = l.RestartUnitContext
			}
		}
		_, err := enqueue(ctx, unit, "replace", result)
		return err
	})
	if err == nil && result != nil {
		select {
		case r := <-result:
			if r != "done" {
				err = fmt.Errorf("the job ended as %q; see journalctl -u %s", r, unit)
			}
		case <-dropped:
			err = errors.New("the connection to systemd was lost before the job ended")
		case <-ctx.Done():
			err = fmt.Errorf("still waiting for the job: %w", context.Cause(ctx))
		}
	}
	if err != nil {
		return fmt.Errorf("cannot %s %s: %w", verb, unit, err)
	}
	return nil
}

// Reload is systemctl daemon-reload. It returns once the generators have run.
func (m *Manager) Reload(ctx context.Context) error {
	err := m.call(ctx, reloadTimeout, func(ctx context.Context, l *link) error { return l.ReloadContext(ctx) })
	if err != nil {
		return fmt.Errorf("cannot reload systemd: %w", err)
	}
	return nil
}

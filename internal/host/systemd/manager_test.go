package systemd

import (
	"context"
	"strings"
	"testing"

	"github.com/godbus/dbus/v5"
)

const (
	kubeletUnit = "kubelet.service"
	kubeletPath = dbus.ObjectPath(managerPath + "/unit/kubelet_2eservice")
	changed     = "org.freedesktop.DBus.Properties.PropertiesChanged"
)

func await(ctx context.Context, t *testing.T, changes <-chan struct{}) {
	t.Helper()
	select {
	case <-changes:
	case <-ctx.Done():
		t.Fatal("no change was signalled")
	}
}

func TestState(t *testing.T) {
	type execCommand struct {
		Path          string
		Argv          []string
		IgnoreFailure bool
	}
	ctx, m := (&fakeSystemd{properties: map[string]any{
		"LoadState": "loaded", "ActiveState": "active", "SubState": "running", "Result": "success",
		"MainPID": uint32(7), "NRestarts": uint32(2), "NeedDaemonReload": true,
		"ExecStart": []execCommand{{Path: "/bin/kubelet", Argv: []string{"kubelet", "$NODEINIT_KUBELET_ARGS"}}},
	}}).start(t)
	want := UnitState{Loaded: true, Active: "active", Sub: "running", Result: "success", MainPID: 7, Restarts: 2, Hooked: true, NeedsReload: true}
	if got, err := m.State(ctx, kubeletUnit); err != nil || got != want {
		t.Errorf("got %+v, %v", got, err)
	}
	m.Close()
	_, err := m.State(ctx, kubeletUnit)
	wantError(t, err, "closed")
}

func TestJobs(t *testing.T) {
	reload := func(m *Manager, ctx context.Context, _ string) error { return m.Reload(ctx) }
	for _, tt := range []struct {
		name, sub, result string
		do                func(*Manager, context.Context, string) error
		calls, fails      string
	}{
		{"start", "dead", "", (*Manager).Start, "ResetFailedUnit StartUnit", ""},
		{"start skips RestartSec", "auto-restart", "", (*Manager).Start, "ResetFailedUnit RestartUnit", ""},
		{"restart", "running", "", (*Manager).Restart, "ResetFailedUnit RestartUnit", ""},
		{"stop", "running", "done", (*Manager).StopAndWait, "StopUnit", ""},
		{"failed stop", "running", "failed", (*Manager).StopAndWait, "StopUnit", "journalctl -u kubelet.service"},
		{"reload", "running", "", reload, "Reload", ""},
	} {
		t.Run(tt.name, func(t *testing.T) {
			f := &fakeSystemd{properties: map[string]any{"SubState": tt.sub}, jobResult: tt.result}
			ctx, m := f.start(t)
			if err := tt.do(m, ctx, kubeletUnit); tt.fails == "" {
				must(t, err)
			} else {
				wantError(t, err, tt.fails)
			}
			f.locked(func() {
				if got := strings.Join(f.calls, " "); got != tt.calls {
					t.Errorf("called %q, want %q", got, tt.calls)
				}
			})
		})
	}
}

func TestAbsentUnit(t *testing.T) {
	f := &fakeSystemd{}
	ctx, m := f.start(t)
	changes := m.Changes(ctx, kubeletUnit)
	if state, err := m.State(ctx, kubeletUnit); err != nil || state.Loaded {
		t.Errorf("got %+v, %v", state, err)
	}
	must(t, m.StopAndWait(ctx, kubeletUnit))
	wantError(t, m.Restart(ctx, kubeletUnit), "cannot restart kubelet.service: Unit not found")

	// Signals are handled in order, so once the other unit's has come, State's have.
	other := m.Changes(ctx, "other.service")
	f.locked(func() { f.emit(managerPath+"/unit/other_2eservice", changed, busName+".Service") })
	await(ctx, t, other)
	if len(changes) > 0 {
		t.Error("reading the state, or another unit's change, signalled a change")
	}
}

func TestChanges(t *testing.T) {
	f := &fakeSystemd{properties: map[string]any{"LoadState": "loaded"}}
	ctx, m := f.start(t)
	changes := m.Changes(ctx, kubeletUnit)
	for _, event := range []func(){
		func() { f.emit(kubeletPath, changed, busName+".Service") },
		func() { f.emit(managerPath, managerIface+".UnitNew", kubeletUnit, kubeletPath) },
		func() { f.emit(managerPath, managerIface+".JobNew", uint32(1), kubeletPath, kubeletUnit) },
		func() { f.emit(managerPath, managerIface+".Reloading", false) },
		f.reexec,
		func() { f.emit(kubeletPath, changed, busName+".Service") },
	} {
		f.locked(event)
		await(ctx, t, changes)
	}
	if state, err := m.State(ctx, kubeletUnit); err != nil || !state.Loaded {
		t.Errorf("after a reexec: got %+v, %v", state, err)
	}
}

func TestReexecEndsAWait(t *testing.T) {
	f := &fakeSystemd{properties: map[string]any{}}
	ctx, m := f.start(t)
	result := make(chan error, 1)
	go func() { result <- m.StopAndWait(ctx, kubeletUnit) }()
	for enqueued := false; !enqueued; {
		_, err := m.State(ctx, kubeletUnit)
		must(t, err)
		f.locked(func() { enqueued = len(f.calls) == 1 })
	}
	f.locked(f.reexec)
	if err := <-result; err == nil || ctx.Err() != nil {
		t.Errorf("got %v", err)
	}
}

func TestConnectWithoutSystemd(t *testing.T) {
	_, err := connect(t.Context(), t.TempDir()+"/absent")
	wantError(t, err, "cannot connect to systemd")
}

package state

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/decision/startup"
)

func newStore(t *testing.T) Store {
	dir := t.TempDir()
	return Store{RunDir: filepath.Join(dir, "run"), LibDir: filepath.Join(dir, "lib"), MachineID: "m1", BootID: "b1"}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestStateIsKeyedOnMachineAndBoot(t *testing.T) {
	store := newStore(t)
	saved := usedBefore(true)
	saved.Startup.MaxPods, saved.Startup.Restored, saved.Report.Phase = 16, startup.AsPlanned, api.Released
	saved.Phase = api.Released
	must(t, store.Save(saved))
	rebooted, imaged := store, store
	rebooted.BootID, imaged.MachineID = "b2", "m2"
	for from, want := range map[Store]Saved{store: saved, rebooted: usedBefore(true), imaged: {}} {
		if got, err := from.Load(); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("machine %s, boot %s: got %+v, %v; want %+v", from.MachineID, from.BootID, got, err, want)
		}
	}
}

func usedBefore(used bool) (saved Saved) {
	if used {
		saved.Startup.Machine.ReleasedIn = "b0"
	}
	return saved
}

func TestUnreadableStateKeepsWhatOutlastsABoot(t *testing.T) {
	for content, text := range map[string]string{`{"version":1,"mach`: "unexpected end", "": "unexpected end", `{"version":3}`: "has version 3"} {
		store := newStore(t)
		must(t, store.Save(usedBefore(true)))
		must(t, os.WriteFile(filepath.Join(store.RunDir, stateFile), []byte(content), 0o600))
		if got, err := store.Load(); !got.Startup.Machine.UsedBefore() || !got.Startup.Machine.Lost || err == nil || !strings.Contains(err.Error(), text) {
			t.Errorf("%q: got %+v, %v", content, got, err)
		}
	}
}

func TestAFailedSaveKeepsTheHookFromReducingMaxPods(t *testing.T) {
	store := newStore(t)
	must(t, store.SaveRecord(observed.HookRecord{FirstStart: 1, Fresh: true, MaxPods: 16}))
	must(t, os.Mkdir(filepath.Join(store.RunDir, stateFile), 0o700))
	err := store.Save(Saved{})
	if record, _ := store.Record(); err == nil || record != (observed.HookRecord{}) {
		t.Errorf("Save gave %v, and the record is %+v", err, record)
	}
}

func TestOnlyAReleasedNodeKeepsItsLastGoodConfig(t *testing.T) {
	store := newStore(t)
	must(t, store.KeepConfig(Loaded{Text: []byte("{apiVersion: nodeinit/v1, kind: Config, mode: observe}")}))
	for released, want := range map[bool]config.Mode{false: config.Enforce, true: config.Observe} {
		must(t, store.Save(usedBefore(released)))
		if got := store.LoadConfig(config.FileAt(filepath.Join(store.RunDir, "missing.yaml"), true)); got.Err == nil || got.Kept != released || got.Mode != want {
			t.Errorf("released=%t: got %+v", released, got)
		}
	}
}

func TestTheLastGoodConfigIsWholeAndPrivate(t *testing.T) {
	store := newStore(t)
	const text = `{apiVersion: nodeinit/v1, kind: Config, checks: [{name: query, http: {url: "http://a/?key=hunter2"}}]}`
	must(t, store.KeepConfig(Loaded{Text: []byte(text)}))
	for _, dir := range []string{store.RunDir, store.LibDir} {
		path := filepath.Join(dir, keptConfigFile)
		kept, err := os.ReadFile(path)
		must(t, err)
		info, err := os.Stat(path)
		must(t, err)
		if string(kept) != text || info.Mode() != 0o600 {
			t.Errorf("%s has the mode %s, and holds:\n%s", path, info.Mode(), kept)
		}
	}
}

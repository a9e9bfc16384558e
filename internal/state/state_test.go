package state

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/gate"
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
	saved := gate.Saved{NodeName: "n1", NodeUID: "u", Released: true, Boot: gate.Boot{Cap: 16, Uncapped: true}}
	must(t, store.Save(saved))
	rebooted, imaged := store, store
	rebooted.BootID, imaged.MachineID = "b2", "m2"
	for from, want := range map[Store]gate.Saved{store: saved, rebooted: {NodeName: "n1", NodeUID: "u", Released: true}, imaged: {}} {
		if got, err := from.Load(); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("machine %s, boot %s: got %+v, %v; want %+v", from.MachineID, from.BootID, got, err, want)
		}
	}
}

// Every later build must read these files as this one does.
func TestVersion1(t *testing.T) {
	store := newStore(t)
	const head = `{"version":1,"machineID":"m1","bootID":"b1","state":`
	must(t, WriteFile(filepath.Join(store.RunDir, recordFile), []byte(head+`{"firstStart":7,"fresh":true,"cap":16}}`), 0o600))
	must(t, WriteFile(filepath.Join(store.RunDir, stateFile), []byte(head+`{"nodeName":"n1","nodeUID":"u","released":true,"boot":{
		"kubeletStarted":true,"cap":16,"uncapped":true,"admitted":true,"summary":"s","phase":"Released","phaseSince":9,
		"round":{"cause":"NewNode","since":7,"tainted":true,"passingSince":8,"outcome":"o","deadlineRan":true,"told":["holding"],
			"restart":{"at":8,"containers":["c"],"resources":["a/b"],"blips":{"p":9}}},
		"waitingSince":{"w":7},"timeline":[{"kind":"wait","name":"x","from":1,"to":2}]}}}`), 0o600))

	if got, err := store.Record(); err != nil || got != (gate.Record{FirstStart: 7, Fresh: true, Cap: 16}) {
		t.Errorf("the record is %+v, %v", got, err)
	}
	want := gate.Saved{NodeName: "n1", NodeUID: "u", Released: true, Boot: gate.Boot{
		KubeletStarted: true, Cap: 16, Uncapped: true, Admitted: true, Summary: "s", Phase: gate.Released, PhaseSince: 9,
		Round: gate.Round{
			Cause: gate.NewNode, Since: 7, Tainted: true, PassingSince: 8, Outcome: "o", DeadlineRan: true, Told: []string{"holding"},
			Restart: gate.Restart{At: 8, Containers: []string{"c"}, Blips: map[string]gate.Instant{"p": 9}},
		},
		WaitingSince: map[string]gate.Instant{"w": 7}, Timeline: []gate.Span{{Kind: "wait", Name: "x", From: 1, To: 2}},
	}}
	want.Boot.Round.Restart.Resources = append(want.Boot.Round.Restart.Resources, "a/b")
	if got, err := store.Load(); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v\nwant %+v", got, err, want)
	}
}

func TestUnreadableStateKeepsWhatOutlastsABoot(t *testing.T) {
	for content, text := range map[string]string{`{"version":1,"mach`: "unexpected end", "": "unexpected end", `{"version":2}`: "has version 2"} {
		store := newStore(t)
		must(t, store.Save(gate.Saved{Released: true}))
		must(t, os.WriteFile(filepath.Join(store.RunDir, stateFile), []byte(content), 0o600))
		if got, err := store.Load(); !got.Released || err == nil || !strings.Contains(err.Error(), text) {
			t.Errorf("%q: got %+v, %v", content, got, err)
		}
	}
}

func TestAFailedSaveTakesAwayTheHooksLicenceToCap(t *testing.T) {
	store := newStore(t)
	must(t, store.SaveRecord(gate.Record{FirstStart: 1, Fresh: true, Cap: 16}))
	must(t, os.Mkdir(filepath.Join(store.RunDir, stateFile), 0o700))
	err := store.Save(gate.Saved{Boot: gate.Boot{Uncapped: true}})
	if record, _ := store.Record(); err == nil || record != (gate.Record{}) {
		t.Errorf("Save gave %v, and the record is %+v", err, record)
	}
}

func TestOnlyAReleasedNodeKeepsItsLastGoodConfig(t *testing.T) {
	store := newStore(t)
	must(t, store.KeepConfig(Loaded{Text: []byte("{apiVersion: nodeinit/v1, kind: Config, mode: observe}")}))
	for released, want := range map[bool]config.Mode{false: config.Enforce, true: config.Observe} {
		must(t, store.Save(gate.Saved{Released: released}))
		if got := store.LoadConfig(filepath.Join(store.RunDir, "missing.yaml"), true); got.Err == nil || got.Kept != released || got.Mode != want {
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

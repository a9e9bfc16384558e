package state

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/decision/remediation"
	"github.com/nodeinit/nodeinit/internal/decision/startup"
)

// The files in testdata/v1 were written by 8a9f027 on lab nodes, in the phase that each directory is named after.
func TestVersion1(t *testing.T) {
	type summary struct {
		State                  startup.State
		Cause                  startup.Cause
		MaxPods                int
		Restored, Ramped, Used bool
		Failing                []string
		Drain                  remediation.DrainEnd
		Release                string
	}
	const gaveUp = "Gave up on check spare."
	for phase, want := range map[string]summary{
		"Starting":  {State: startup.Registering, MaxPods: 6},
		"Holding":   {State: startup.Holding, Cause: startup.NewNode, MaxPods: 6},
		"Uncapping": {State: startup.Holding, Cause: startup.NewNode, MaxPods: 6, Restored: true, Release: "Released after 21s. " + gaveUp},
		"Ramping":   {State: startup.Holding, Cause: startup.NewNode, MaxPods: 8, Restored: true, Ramped: true, Release: "Released after 33s. " + gaveUp},
		"Released":  {State: startup.Released, Cause: startup.NewNode, MaxPods: 6, Restored: true, Used: true, Release: "Released after 21s. " + gaveUp},
		"Degraded": {
			State: startup.Released, Cause: startup.NewNode, MaxPods: 6, Restored: true, Used: true, Release: "Released after 21s. " + gaveUp,
			Failing: []string{"ok"}, Drain: remediation.Drained,
		},
		"RebootedHolding": {State: startup.Holding, Cause: startup.Rebooted, Restored: true, Used: true},
	} {
		t.Run(phase, func(t *testing.T) {
			store := newStore(t)
			must(t, os.CopyFS(filepath.Dir(store.RunDir), os.DirFS(filepath.Join("testdata/v1", phase))))
			text, err := os.ReadFile(filepath.Join(store.RunDir, stateFile))
			must(t, err)
			var old file[version1]
			must(t, json.Unmarshal(text, &old))
			store.MachineID, store.BootID = old.MachineID, old.BootID

			saved, err := store.Load()
			must(t, err)
			s := saved.Startup
			if diff := cmp.Diff(want, summary{
				s.State, s.Cause, s.MaxPods, s.Restored != "", s.Hold.Ramped, s.Machine.UsedBefore(), saved.Remediation.Failing, saved.Remediation.Drain.End, saved.Report.Release.Message,
			}); diff != "" {
				t.Error(diff)
			}
			held := want.Cause != ""
			switch {
			case !strings.HasSuffix(phase, string(saved.Phase)), saved.Phase == "", len(saved.Report.Timeline) == 0, s.Hold.Since == 0, s.Launch.Stage != startup.KubeletStarted:
				t.Errorf("the boot's history is lost: %+v", saved)
			case held && (len(saved.Prepull.Images) != 2 || saved.Rollout["logging=a"] == 0 || !slices.Contains(saved.Report.Sent, "Holding ")):
				t.Errorf("the images, the label or the event is lost: %+v", saved)
			case want.Cause == startup.NewNode && (s.TaintKey != api.DefaultTaintKey || !saved.Remediation.Checks["spare"].Excused || !saved.Remediation.Checks["ok"].HasPassed):
				t.Errorf("the taint or the checks' history is lost: %+v", saved)
			}
			if record, err := store.Record(); err != nil || record.FirstStart == 0 || record.MaxPods != want.MaxPods {
				t.Errorf("the hook's record is %+v, %v", record, err)
			}

			rebooted := store
			rebooted.BootID = "the next"
			if kept, err := rebooted.Load(); err != nil || kept.Startup.Machine.NodeName != s.Machine.NodeName || want.Used && kept.Startup.Machine != s.Machine || kept.Startup.State != startup.Registering {
				t.Errorf("after a reboot: %+v, %v", kept, err)
			}
			must(t, store.Save(saved))
			if again, err := store.Load(); err != nil || !cmp.Equal(again, saved, cmpopts.EquateEmpty()) {
				t.Errorf("saved again, it is %+v, %v", again, err)
			}
		})
	}
}

package agent

import (
	"reflect"
	"time"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/decision/report"
	"github.com/nodeinit/nodeinit/internal/state"
)

func (a *Agent) load() {
	var err error
	if a.saved, err = a.Store.Load(); err != nil {
		a.Log.Warn("saved state is lost; going by what can be observed, and not reducing maxPods", "err", err)
	}
	a.loaded = a.saved
	a.keepConfig()
	a.useFile(a.Config.Config)
}

func (a *Agent) keepConfig() {
	switch {
	case a.Config.Kept:
		a.Log.Warn("the config cannot be read; using the last good one", "err", a.Config.Err)
	case a.Config.Err == nil && !a.uninstalling:
		if err := a.Store.KeepConfig(a.Config); err != nil {
			a.Log.Warn("no copy of the config is kept", "err", err)
		}
	}
}

// save never stops the loop: a full disk must not hold a node.
func (a *Agent) save(t Turn) {
	a.logProgress(t)
	next := state.Saved{State: t.Next, Report: t.Report.State}
	if a.saveErr == nil && reflect.DeepEqual(next, a.saved) {
		return
	}
	a.saved = next
	err := a.Store.Save(a.toStore())
	if err != nil {
		a.wakeBy(a.Now().Add(10 * time.Second))
		if a.saveErr == nil {
			a.Log.Warn("state is not saved; carrying on", "err", err)
		}
	}
	a.saveErr = err
}

// toStore returns what to write to disk. During an uninstall, that is the state from before it, plus what the hook must know
// and why the taint went. So if the uninstall fails, the service continues where it was.
func (a *Agent) toStore() state.Saved {
	if !a.uninstalling {
		return a.saved
	}
	kept := a.loaded
	kept.Startup.Restored, kept.Startup.NodeKnown, kept.Report.Release = a.saved.Startup.Restored, a.saved.Startup.NodeKnown, a.saved.Report.Release
	return kept
}

// logProgress writes one line for each change of phase, and for each wait that begins or ends.
func (a *Agent) logProgress(t Turn) {
	before := a.saved.Report
	for id, since := range before.WaitingSince {
		if _, still := t.Report.WaitingSince[id]; !still {
			a.Log.Info("done waiting", "for", id.String(), "took", a.Now().Sub(since).Round(time.Millisecond))
		}
	}
	if t.Next.Phase != t.Prev.Phase {
		a.Log.Info("phase changed", "phase", t.Next.Phase)
	}
	for i, w := range t.Waits() {
		if _, known := before.WaitingSince[w.For]; !known {
			a.Log.Info("waiting", "for", w.For.String(), "reason", t.Report.Waiting[i].Reason)
		}
	}
}

func (a *Agent) status(t Turn) api.Status {
	status := report.NewStatus(a.Config.Config, t.Seen, t.Decision, t.Report, a.runtime.Statuses())
	status.Version, status.ConfigHash = a.Version, a.configHash
	if a.Config.Kept {
		status.Warnings = append(status.Warnings, "using the last good config: "+a.Config.Err.Error())
	}
	if a.saveErr != nil {
		status.Warnings = append(status.Warnings, a.saveErr.Error())
	}
	if err := a.files.err; err != nil {
		status.Warnings = append(status.Warnings, err.Error())
	}
	if err := a.publisher.labelErr; err != nil {
		status.Warnings = append(status.Warnings, "rolloutLabels are not set: "+err.Error())
	}
	return status
}

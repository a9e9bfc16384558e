package agent

import (
	"reflect"
	"strings"
	"time"

	"github.com/nodeinit/nodeinit/internal/gate"
	"github.com/nodeinit/nodeinit/internal/report"
)

func (a *Agent) load() {
	var err error
	if a.saved, err = a.Store.Load(); err != nil {
		a.Log.Warn("saved state is lost; going by what can be observed, with no cap", "err", err)
		a.saved = a.saved.AfterLoss()
	}
	a.loaded = a.saved
	a.keepConfig()
}

func (a *Agent) keepConfig() {
	switch {
	case a.Config.Kept:
		a.Log.Warn("the config cannot be read; using the last good one", "err", a.Config.Err)
	case a.Config.Err == nil && !a.leaving:
		if err := a.Store.KeepConfig(a.Config); err != nil {
			a.Log.Warn("no copy of the config is kept", "err", err)
		}
	}
}

// save never stops the loop: a full disk must not hold a node.
func (a *Agent) save(want gate.Desired) {
	a.logProgress(want)
	if a.saveErr == nil && reflect.DeepEqual(want.Saved, a.saved) {
		return
	}
	a.saved = want.Saved
	err := a.Store.Save(a.toStore())
	if err != nil {
		a.wakeBy(a.Now().Add(10 * time.Second))
		if a.saveErr == nil {
			a.Log.Warn("state is not saved; carrying on", "err", err)
		}
	}
	a.saveErr = err
}

// toStore keeps from an uninstall only what the hook must hear of, and why the taint went. If that fails, the service goes on where it was.
func (a *Agent) toStore() gate.Saved {
	if !a.leaving {
		return a.saved
	}
	kept := a.loaded
	kept.Boot.Uncapped, kept.Boot.NodeInDoubt = a.saved.Boot.Uncapped, a.saved.Boot.NodeInDoubt
	kept.Boot.Round.Outcome, kept.Boot.Round.Incomplete = a.saved.Boot.Round.Outcome, a.saved.Boot.Round.Incomplete
	return kept
}

// logProgress writes one line for each change of phase, and for each wait that begins or ends.
func (a *Agent) logProgress(want gate.Desired) {
	before, after := a.saved.Boot, want.Saved.Boot
	for name, since := range before.WaitingSince {
		if _, still := after.WaitingSince[name]; !still {
			a.Log.Info("done waiting", "for", name, "took", a.Now().Sub(since).Round(time.Millisecond))
		}
	}
	if after.Phase != before.Phase {
		a.Log.Info("phase changed", "phase", after.Phase)
	}
	for _, w := range want.Waiting {
		if _, known := before.WaitingSince[w.Name]; !known {
			a.Log.Info("waiting", "for", w.Name, "reason", w.Reason)
		}
	}
}

func (a *Agent) report(seen gate.Observed, want gate.Desired) {
	status := report.New(want, seen, a.sources.runtime.Statuses())
	status.Version = a.Version
	if a.leaving {
		status.Warnings = append(status.Warnings, "this report is from nodeinit uninstall; if that has ended, run it again, or systemctl start nodeinit")
	}
	if a.Config.Kept {
		status.Warnings = append(status.Warnings, "using the last good config: "+a.Config.Err.Error())
	}
	if a.saveErr != nil {
		status.Warnings = append(status.Warnings, a.saveErr.Error())
	}
	if err := a.sources.files.err; err != nil {
		status.Warnings = append(status.Warnings, err.Error())
	}
	if err := a.publisher.labelErr; err != nil {
		status.Warnings = append(status.Warnings, "rolloutLabels are not set: "+err.Error())
	}
	if hook := seen.Kubelet.NoHook; hook != "" {
		status.Warnings = append(status.Warnings, "kubelet's unit has no hook: "+hook)
	}
	if paused := want.Schedule.Paused; len(paused) > 0 && !seen.Kubelet.Running {
		status.Warnings = append(status.Warnings, "paused while kubelet is not running: check "+strings.Join(paused, ", check "))
	}
	if trouble := seen.NodeSource.Reason; trouble != "" && want.Saved.Boot.Admitted {
		status.Warnings = append(status.Warnings, trouble)
	}
	a.Report(status)
}

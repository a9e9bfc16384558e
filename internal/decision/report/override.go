package report

import (
	"fmt"
	"time"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/decision/startup"
)

// FleetOverride describes the override on nodeinit's DaemonSet, whether it is in force or not. It is empty if there is none.
func FleetOverride(o startup.FleetOverride, now time.Time) api.Problem {
	const (
		subject = api.OverrideAnnotation + " on DaemonSet " + api.DaemonSet
		remove  = "to remove it, run: kubectl -n kube-system annotate daemonset nodeinit " + api.OverrideAnnotation + "- " + api.OverrideUntilAnnotation + "-"
	)
	switch end := o.End.UTC().Format(time.RFC3339); {
	case o.Value == "":
		return api.Problem{}
	case o.Releases(now):
		return say(subject+" releases every node without waiting for its services, until "+end, remove)
	case o.Value != api.OverrideRelease:
		return say(fmt.Sprintf("%s is ignored: its value is %.64q, and only release works there", subject, o.Value), remove)
	case o.End.IsZero():
		return say(fmt.Sprintf("%s is ignored: %s is %.64q, not a time such as 2030-01-02T15:04:05Z", subject, api.OverrideUntilAnnotation, o.Until), remove)
	default:
		return say(subject+" is ignored: it ended at "+end, remove+"; it can then be set again")
	}
}

// overrideEvents tells of each override that has no effect.
func (w *writer) overrideEvents() {
	ignored := func(p api.Problem) {
		message := p.Reason + " (" + p.Fix + ")"
		w.Warnings = append(w.Warnings, message)
		w.sendOnce(p.Reason, warning(api.EventOverrideIgnored, "%s.", message))
	}
	if value := startup.NodeOverride(w.seen.Node); value != "" && value != api.OverrideRelease && value != api.OverrideHold {
		ignored(say(fmt.Sprintf("%s on the Node is ignored: its value is %.64q", api.OverrideAnnotation, value), "use release or hold"))
	}
	if fleet, now := startup.FleetOverrideOf(w.seen.DaemonSets), w.seen.WallTime(w.clock.Now); fleet.Value != "" && !fleet.Releases(now) {
		ignored(FleetOverride(fleet, now))
	}
}

package fleet

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/decision/startup"
	"github.com/nodeinit/nodeinit/internal/decision/waits"
)

// A State is what a Node's Ready condition and taints say. Its values are a public format.
type State string

// The states. The first that applies counts.
const (
	Unreachable State = "Unreachable"
	Tainted     State = "Tainted"
	NotReady    State = "NotReady"
	Cordoned    State = "Cordoned"
	Open        State = "Open"
)

func (n Node) state() State {
	switch ready := conditionOf(n.Object, corev1.NodeReady).Status; {
	case ready == corev1.ConditionUnknown:
		return Unreachable
	case n.Tainted:
		return Tainted
	case ready == corev1.ConditionFalse:
		return NotReady
	case n.Object.Spec.Unschedulable:
		return Cordoned
	}
	return Open
}

var releaseNotes = map[api.ReleaseCause]string{
	api.CauseGaveUp: "released without something that it had waited for", api.CauseDeadline: "released at the deadline, without something required",
	api.CauseOverride: "released by an override", api.CauseSomeoneElse: "released by someone else",
}

func (n *Node) readNotes(summary api.Summary) {
	n.Notes, n.Reloaded = []string{}, summary.Reloaded
	note := func(applies bool, what string) {
		if applies {
			n.Notes = append(n.Notes, what)
		}
	}
	// An earlier release does not say whether it has a last good config, as it would not after a rollback.
	n.WithoutConfig = *cmp.Or(summary.WithoutConfig, new(n.ConfigHash == "unreadable" || n.ConfigProblem != ""))
	if n.WithoutConfig && !n.Silent && !n.waitsFor(waits.Config.ID()) && !n.waitsFor(waits.ClusterConfig.ID()) {
		n.Waiting = append(n.Waiting, api.Wait{
			Name: waits.Config.ID().String(), Reason: "runs without its config: " + cmp.Or(n.ConfigProblem, "this version cannot read it"), Since: n.Since,
			Fix: "correct the config, or give the node the version that it was written for",
		})
	}
	note(n.ConfigProblem != "" && !n.WithoutConfig, "the config in force is an earlier one: "+n.ConfigProblem)
	override := startup.NodeOverride(n.Object)
	note(override != "", "has the override "+text(override))
	if n.Boot != nil {
		note(n.Boot.Reboot && n.Held() && !n.Phase.Working(), "is held after a reboot")
		note(n.Phase.Working() && releaseNotes[n.Boot.Cause] != "", releaseNotes[n.Boot.Cause])
	}
	for _, check := range summary.Failing[:min(len(summary.Failing), mostEntries)] {
		check = api.Check{Name: text(check.Name), Reason: text(check.Reason)}
		n.Failing = append(n.Failing, check)
		note(!n.waitsFor(waits.Check.Of(check.Name)), "check "+check.Name+" fails, and is set aside by a release until it has passed")
	}
	for _, pull := range summary.PullErrors[:min(len(summary.PullErrors), mostEntries)] {
		n.PullErrors = append(n.PullErrors, api.Pull{Image: text(pull.Image), State: api.PullState(text(string(pull.State))), Error: text(pull.Error)})
		note(true, "cannot pre-pull "+text(pull.Image))
	}
}

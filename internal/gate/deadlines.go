package gate

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/plan"
)

// lastingFault is longer than any source takes to answer again after an outage of the API server.
const lastingFault = 90 * time.Second

func (d *decision) reachedDeadline(after time.Duration, since Instant) bool {
	return since != 0 && d.reached(since.Add(after))
}

// giveUp returns the waits that are not overdue.
func (d *decision) giveUp(waits []Wait) []Wait {
	return slices.DeleteFunc(waits, func(w Wait) bool {
		if !d.overdue(w) {
			return false
		}
		d.givenUp = append(d.givenUp, w)
		d.warnOnce("GaveUp", w.Name, fmt.Sprintf("Gave up on %s after %s: %s.", w.Name, d.cfg.Deadline.Optional, w.Reason))
		return true
	})
}

// overdue counts an optional wait from when the thing could first have started: the Node was Ready, and no other party's taint kept it off.
// Such a taint gets a deadline too, since the agent that removes it may be waiting for the release.
func (d *decision) overdue(w Wait) bool {
	if !w.optional || w.unanswered {
		return false
	}
	name, blocked := w.Name, w.behind != nil && d.round.Startable[w.Name] == 0
	if blocked {
		name += " behind a taint"
	}
	if d.round.Startable[name] == 0 && d.nodeReady() {
		startable := map[string]Instant{name: d.now}
		maps.Copy(startable, d.round.Startable)
		d.round.Startable = startable
	}
	return d.reachedDeadline(d.cfg.Deadline.Optional, d.round.Startable[name]) &&
		(!blocked || !plan.RemovedByControlPlane(*w.behind) || d.reachedDeadline(d.cfg.Deadline.Required, d.round.Since))
}

func (d *decision) nodeReady() bool {
	node := d.seen.Node
	return node != nil && node.Status.NodeInfo.BootID == d.seen.BootID && nodeCondition(node, corev1.NodeReady).Status == corev1.ConditionTrue
}

// applyDeadlines gives up what is optional and acts on what is required, each in its time.
func (d *decision) applyDeadlines() {
	deadline := d.cfg.Deadline
	d.Waiting = d.giveUp(d.Waiting)

	// A nodeinit that starts after the deadline looks before it acts.
	unanswered := slices.ContainsFunc(d.Waiting, func(w Wait) bool { return w.unanswered })
	required := slices.ContainsFunc(d.Waiting, func(w Wait) bool { return !w.optional })
	stuck := (required || d.seen.TaintWrite != (Problem{})) && !d.heldByOperator()
	d.round.UselessSince = cmp.Or(d.round.UselessSince, d.now)
	// A pass that does not last for stableFor is no way out.
	stable := !stuck && d.now.Sub(cmp.Or(d.round.PassingSince, d.now)) >= d.cfg.StableFor
	if stable || d.heldByOperator() || d.observing() || !d.surelyUnused() {
		d.round.UselessSince = 0
	}
	if !d.reachedDeadline(deadline.Required, d.round.Since) || unanswered {
		return
	}
	if deadline.Then == config.ThenRelease {
		d.waiver = fmt.Sprintf("at the deadline of %s", deadline.Required)
	}
	if !stuck {
		return
	}
	d.warnOnce("DeadlineExceeded", "", fmt.Sprintf("Not ready after %s; waiting for %s.", deadline.Required, d.stuckOn()))
	// The command may end the machine, so it is only for one that has never had a workload, and not for a passing fault.
	if len(deadline.Run) > 0 && !d.round.DeadlineRan && d.reachedDeadline(min(lastingFault, deadline.Required/2), d.round.UselessSince) {
		d.round.DeadlineRan, d.RunDeadlineCommand = true, true
	}
}

// surelyUnused reports whether the node is known never to have been open to workloads, and is not about to be.
func (d *decision) surelyUnused() bool {
	switch {
	case d.Saved.Released, d.Saved.Lost, d.round.Ramp.Begun, d.round.Observed, !d.seen.Kubelet.Record.Fresh:
		return false
	case d.override() == OverrideRelease, d.fleetOverride().Releases:
		return false
	case d.round.Cause == NewNode:
		// Someone may have removed the taint while nodeinit could not see.
		return d.seen.NodeSource.Current
	}
	// Kubelet may reach an API server that nodeinit cannot.
	return d.round.Cause == "" && !d.seen.PodsCame
}

func (d *decision) stuckOn() string {
	if len(d.Waiting) == 0 {
		return "the right to remove the taint"
	}
	return names(d.Waiting)
}

// clear decides whether the services still hold the node.
func (d *decision) clear() {
	if len(d.Waiting) > 0 {
		// Something has really failed, so no pod gets the benefit of the doubt any more.
		d.round.PassingSince, d.round.Restart.Containers = 0, nil
	} else {
		if d.round.PassingSince == 0 {
			d.round.PassingSince = d.now
		}
		if !d.reached(d.round.PassingSince.Add(d.cfg.StableFor)) {
			d.wait(Wait{Name: "stableFor", Problem: Problem{Reason: fmt.Sprintf("everything passes, and must go on passing for %s", d.cfg.StableFor)}})
		}
	}

	switch {
	case d.seen.Leaving:
		d.waiver = "because nodeinit was being uninstalled"
	case d.override() == OverrideRelease:
		d.waiver = "by the override on the Node"
	case d.fleetOverride().Releases:
		d.waiver = "by the override on DaemonSet " + ownDaemonSet
	case d.cfg.Mode == config.Observe && d.round.Tainted:
		d.waiver = "because the mode is observe"
	}
	d.cleared = d.round.Cause != "" && d.seen.Node != nil && !d.heldByOperator() && (len(d.Waiting) == 0 || d.waiver != "")
	// The taint may be gone by nodeinit's own write, whose reply was lost.
	if d.seen.NodeSource.Current {
		d.round.Outcome = ""
	}
	if d.cleared {
		d.waived, d.Waiting = d.Waiting, nil
		d.tellSkipped()
	}
}

// outcome is the release's message, and whether the node goes without something.
func (d *decision) outcome() (text string, incomplete bool) {
	took := d.now.Sub(d.round.Since).Round(time.Second)
	switch {
	case len(d.waived) > 0:
		text = fmt.Sprintf("Released %s, without waiting for %s.", d.waiver, names(d.waived))
	case d.seen.Leaving:
		text = "Released " + d.waiver + "."
	case len(d.givenUp) > 0 && d.round.Cause == Rebooted:
		text = fmt.Sprintf("Ended the hold after the reboot after %s; from now on, a failing check does what its whenFailing says.", took)
	case len(d.givenUp)+len(d.skipped) > 0 && d.observing():
		text = fmt.Sprintf("The node would have been released after %s.", took)
	case len(d.givenUp)+len(d.skipped) > 0:
		text = fmt.Sprintf("Released after %s.", took)
	case d.observing():
		text = fmt.Sprintf("The node's services were healthy after %s.", took)
	default:
		text = fmt.Sprintf("Released after %s: the node's services are healthy.", took)
	}
	if len(d.givenUp) > 0 {
		text += " Gave up on " + names(d.givenUp) + "."
	}
	if len(d.skipped) > 0 {
		text += " Skipped, as they are required but do not target this node: " + list(d.skipped) + "."
	}
	if len(d.intolerant) > 0 {
		text += " Not waited for, as they do not tolerate the taint: " + list(d.intolerant) + "."
	}
	return text, len(d.waived)+len(d.givenUp)+len(d.skipped)+len(d.intolerant) > 0
}

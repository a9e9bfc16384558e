package gate

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/plan"
)

// OverrideAnnotation is the operator's switch, on a Node or on nodeinit's DaemonSet.
const OverrideAnnotation = "nodeinit/override"

// The values of the override.
const (
	OverrideRelease = "release"
	OverrideHold    = "hold"
)

// lastingFault is longer than any source takes to answer again after an outage of the API server.
const lastingFault = 90 * time.Second

func (d *decision) override() string {
	if d.seen.Node == nil {
		return ""
	}
	return d.seen.Node.Annotations[OverrideAnnotation]
}

func (d *decision) heldByOperator() bool { return d.override() == OverrideHold && !d.observing() }

func (d *decision) fleetReleased() bool {
	for _, ds := range d.seen.DaemonSets {
		if plan.Key(ds) == ownDaemonSet {
			return ds.Annotations[OverrideAnnotation] == OverrideRelease
		}
	}
	return false
}

func (d *decision) reachedDeadline(after time.Duration, since Instant) bool {
	return since != 0 && d.reached(since.Add(after))
}

// applyDeadlines gives up what is optional and acts on what is required, each in its time.
func (d *decision) applyDeadlines() {
	deadline := d.cfg.Deadline
	if d.reachedDeadline(deadline.Optional, d.round.Since) {
		d.Waiting = slices.DeleteFunc(d.Waiting, func(w Wait) bool {
			if w.optional && !w.unanswered {
				d.givenUp = append(d.givenUp, w.Name)
				d.warnOnce("given up "+w.Name, "GaveUp", fmt.Sprintf("Gave up on %s after %s: %s.", w.Name, deadline.Optional, w.Reason))
			}
			return w.optional && !w.unanswered
		})
	}

	// A nodeinit that starts after the deadline looks before it acts.
	unanswered := slices.ContainsFunc(d.Waiting, func(w Wait) bool { return w.unanswered })
	stuck := (len(d.Waiting) > 0 || d.seen.TaintWrite != (Problem{})) && !d.heldByOperator()
	d.round.UselessSince = cmp.Or(d.round.UselessSince, d.now)
	// A pass that does not last for stableFor is no way out.
	stable := !stuck && d.now.Sub(cmp.Or(d.round.PassingSince, d.now)) >= d.cfg.StableFor
	if stable || d.heldByOperator() || d.observing() || !d.surelyUnused() {
		d.round.UselessSince = 0
	}
	if !d.reachedDeadline(deadline.Required, d.round.Since) || unanswered || !stuck {
		return
	}
	d.warnOnce("deadline", "DeadlineExceeded", fmt.Sprintf("Not ready after %s; waiting for %s.", deadline.Required, d.stuckOn()))
	// The command may end the machine, so it is only for one that has never had a workload, and not for a passing fault.
	if len(deadline.Run) > 0 && !d.round.DeadlineRan && d.reachedDeadline(min(lastingFault, deadline.Required/2), d.round.UselessSince) {
		d.round.DeadlineRan, d.RunDeadlineCommand = true, true
	}
	if deadline.Then == config.ThenRelease {
		d.waiver = fmt.Sprintf("at the deadline of %s", deadline.Required)
	}
}

// surelyUnused reports whether the node is known never to have been open to workloads, and is not about to be.
func (d *decision) surelyUnused() bool {
	switch {
	case d.Saved.Released, d.Saved.Lost, d.round.Ramp.Begun, d.round.Observed, !d.seen.Kubelet.Record.Fresh:
		return false
	case d.override() == OverrideRelease, d.fleetReleased():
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
	case d.override() == OverrideRelease:
		d.waiver = "by the override on the Node"
	case d.fleetReleased():
		d.waiver = "by the override on DaemonSet " + ownDaemonSet
	case d.cfg.Mode == config.Observe && d.round.Tainted:
		d.waiver = "because the mode is observe"
	}
	if len(d.Waiting) == 0 {
		d.waiver = ""
	}
	d.cleared = d.round.Cause != "" && d.seen.Node != nil && !d.heldByOperator() && (len(d.Waiting) == 0 || d.waiver != "")
	// The taint may be gone by nodeinit's own write, whose reply was lost.
	if d.seen.NodeSource.Current {
		d.round.Outcome = ""
	}
	if d.cleared {
		d.round.Outcome = d.outcome()
		d.Waiting = nil
	}
}

// outcome is the release's message.
func (d *decision) outcome() string {
	took := d.now.Sub(d.round.Since).Round(time.Second)
	text := fmt.Sprintf("Released after %s: the node's services are healthy.", took)
	switch {
	case d.waiver != "":
		text = fmt.Sprintf("Released %s, without waiting for %s.", d.waiver, names(d.Waiting))
	case d.observing():
		text = fmt.Sprintf("The node's services were healthy after %s.", took)
	case len(d.givenUp) > 0:
		text = fmt.Sprintf("Released after %s.", took)
	}
	if len(d.givenUp) > 0 {
		text += " Gave up on " + list(d.givenUp) + "."
	}
	if len(d.intolerant) > 0 {
		text += " Not waited for, as they do not tolerate the taint: " + list(d.intolerant) + "."
	}
	return text
}

package report

import (
	"fmt"
	"time"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/decision/startup"
)

// causeOf returns the cause of a release, which depends on what the node is released without.
func causeOf(services *startup.Services) api.ReleaseCause {
	switch waived := len(services.Waived) > 0; {
	case waived && services.Waiver == startup.ByDeadline:
		return api.CauseDeadline
	case waived:
		return api.CauseOverride
	case len(services.GivenUp) > 0:
		return api.CauseGaveUp
	}
	return api.CauseHealthy
}

func (w *writer) whyHolding() string {
	switch maxPods := w.d.Startup.MaxPods; {
	case w.d.Next.Startup.Cause == startup.Rebooted:
		return "The machine has rebooted: the node has the status taint until its services are healthy again."
	case w.d.Next.Startup.Cause == startup.NewMachine:
		return "A new machine has taken over this Node: it has the status taint until its services are healthy."
	case w.d.Next.Startup.Cause == startup.TaintReturned:
		return "The startup taint is back: it stays until the node's services are healthy."
	case maxPods > 0:
		return fmt.Sprintf("Keeping workloads off the node, with a taint and maxPods reduced to %d, until its DaemonSets and checks are healthy.", maxPods)
	}
	return "Keeping workloads off the node, with a taint, until its DaemonSets and checks are healthy."
}

// releaseEvents writes the release's message as soon as the services pass, and sends it when the
// taint has gone. By then the services are no longer judged.
func (w *writer) releaseEvents() {
	prev, next := w.d.Prev.Startup, w.d.Next.Startup
	if next.Cause == startup.HookFailed && prev.Cause != next.Cause {
		w.send(warning(api.EventRegisteredUntainted, "%s Holding the node with the status taint instead.", w.whyUntainted()))
	}
	switch {
	case w.servicesPass():
		w.Release, w.ReleaseCause = w.outcome(), causeOf(w.d.Startup.Services)
	// Without a current Node, the taint may be gone by nodeinit's own write, whose reply was lost.
	case next.State != startup.Released && w.seen.NodeSource.Current:
		w.Release, w.ReleaseCause = Event{}, ""
	}
	if next.State != startup.Released || prev.State == startup.Released {
		return
	}
	cause := api.CauseAdopted
	switch next.Cause {
	case startup.AlreadyRunning:
		w.Release = normal(api.EventAdopted, "Adopted as released: the node was already running, untainted, when nodeinit was installed.")
	case startup.StateLost:
		w.Release = normal(api.EventAdopted, "Adopted as released: the node was released earlier in this boot, but the details were lost.")
	case startup.WasObserved:
		w.Release = normal(api.EventAdopted, "Adopted as released: the node was open to workloads while nodeinit only observed.")
	case startup.NoGrant:
		w.Release = normal(api.EventAdopted, "Adopted as released: the node was not held, since the cluster lacked nodeinit's grant when kubelet started.")
	case startup.HookFailedLongAgo:
		w.Release = warning(api.EventRegisteredUntainted, "%s It has been open to workloads for too long to be held now.", w.whyUntainted())
	default:
		if cause = w.ReleaseCause; w.Release == (Event{}) {
			w.Release, cause = warning(api.EventReleasedEarly, "Released by someone else, who removed the startup taint while nodeinit was still waiting."), api.CauseSomeoneElse
		}
	}
	w.ReleaseCause = cause
	w.send(w.Release)
}

// outcome is the event for the release. It is a Warning if the node is released without something.
func (w *writer) outcome() Event {
	next, services, observing := w.d.Next.Startup, w.d.Startup.Services, w.d.Startup.Observing
	took, incomplete := w.clock.Now.Sub(next.Hold.Since).Round(time.Second), len(services.GivenUp)+len(services.Skipped) > 0
	var text string
	switch {
	case len(services.Waived) > 0:
		text = fmt.Sprintf("Released %s, without waiting for %s.", w.waiver(services.Waiver), names(services.Waived))
	case services.Waiver == startup.ByUninstall:
		text = "Released " + w.waiver(services.Waiver) + "."
	case len(services.GivenUp) > 0 && next.Cause == startup.Rebooted:
		text = fmt.Sprintf("Ended the hold after the reboot after %s; from now on, a failing check does what its whenFailing says.", took)
	case incomplete && observing:
		text = fmt.Sprintf("The node would have been released after %s.", took)
	case incomplete:
		text = fmt.Sprintf("Released after %s.", took)
	case observing:
		text = fmt.Sprintf("The node's services were healthy after %s.", took)
	default:
		text = fmt.Sprintf("Released after %s: the node's services are healthy.", took)
	}
	if len(services.GivenUp) > 0 {
		text += " Gave up on " + names(services.GivenUp) + "."
	}
	if len(services.Skipped) > 0 {
		text += " Skipped, as they are required but do not target this node: " + list(services.Skipped) + "."
	}
	if len(services.Intolerant) > 0 {
		text += " Not waited for, as they do not tolerate the taint: " + list(services.Intolerant) + "."
	}
	if incomplete || len(services.Waived)+len(services.Intolerant) > 0 {
		return warning(api.EventReleased, "%s", text)
	}
	return normal(api.EventReleased, "%s", text)
}

func (w *writer) waiver(waiver startup.Waiver) string {
	return map[startup.Waiver]string{
		startup.ByDeadline:      fmt.Sprintf("at the deadline of %s", w.cfg.Deadline.Required),
		startup.ByUninstall:     "because nodeinit was being uninstalled",
		startup.ByNodeOverride:  "by the override on the Node",
		startup.ByFleetOverride: "by the override on DaemonSet " + api.DaemonSet,
		startup.ByObserveMode:   "because the mode is observe",
	}[waiver]
}

package gate

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/config"
)

// ReadyCondition says on the Node whether nodeinit has released it, and what it waits for if not.
const ReadyCondition corev1.NodeConditionType = "NodeinitReady"

// A Condition is a Node condition without its times.
type Condition struct {
	Type    corev1.NodeConditionType
	Status  corev1.ConditionStatus
	Reason  string
	Message string
}

// An Event is one to send about the Node.
type Event struct {
	Type, Reason, Message string
}

const (
	// mostExplained and mostNamed bound a message, which every watcher of Nodes receives.
	mostExplained, mostNamed = 10, 40
	// mostEvents bounds one round's warnings of each reason, which a fleet multiplies.
	mostEvents = 5
	// mostSpans bounds the saved state of a node that flaps for months.
	mostSpans = 200
)

// report puts the decision into words.
func (d *decision) report() {
	d.Phase = d.phase()
	d.keepTime()
	d.Schedule.Eager, d.Response = !d.boot.Admitted, d.responseMessage()

	message := d.boot.Summary
	ready := corev1.ConditionTrue
	if d.Phase != Released {
		message, ready = strings.TrimSpace(d.Response+" "+d.waitingMessage()), corev1.ConditionFalse
	}
	if d.round.Cause == HookFailed && !d.boot.Admitted {
		message, d.Warnings = d.whyUntainted()+" "+message, append(d.Warnings, d.whyUntainted())
	}
	if d.handedOver {
		ready = corev1.ConditionTrue
	}
	if why := d.whyObserving(); why != "" {
		message = why + " " + message
		if d.cfg.Mode != config.Observe {
			d.warnOnce("OnlyObserving", "", why)
		}
	}
	d.Conditions = append([]Condition{{ReadyCondition, ready, string(d.Phase), message}}, d.checkConditions()...)

	if d.Phase == Holding && !d.boot.Admitted && d.once("holding") {
		d.tell(corev1.EventTypeNormal, "Holding", d.holdingMessage())
	}
}

func (d *decision) phase() Phase {
	uncapping := d.boot.Cap > 0 && d.seen.TaintWrite == Problem{}
	switch {
	case d.boot.Admitted && len(d.Waiting) == 0:
		return Released
	case d.cleared && !d.boot.Admitted && d.round.Ramp.Begun:
		return Ramping
	case d.boot.Admitted && d.seen.Kubelet.Cap > 0, d.cleared && !d.boot.Admitted && uncapping:
		return Uncapping
	case d.boot.Admitted && !d.heldByOperator() && (len(d.failing) > 0 || d.boot.Phase == Degraded):
		return Degraded
	case !d.boot.Admitted && (d.round.Cause == "" || d.observing()):
		return Starting
	}
	return Holding
}

func (d *decision) whyObserving() string {
	switch {
	case d.seen.Leaving:
		return "nodeinit is being uninstalled. If this stays, that was interrupted: run nodeinit uninstall again, or systemctl start nodeinit."
	case d.cfg.Mode == config.Observe:
		return "Only observing, as the config says."
	case d.observing():
		return "Only observing: Karpenter would buy more nodes if this one were held. Add " + d.cfg.Taint.Key + ":NoSchedule to the NodePool's startupTaints."
	}
	return ""
}

func (d *decision) holdingMessage() string {
	switch d.round.Cause {
	case Rebooted:
		return "The machine has rebooted: keeping new pods off until its services are healthy again."
	case NewMachine:
		return "A new machine has taken over this Node: keeping new pods off until its services are healthy."
	case TaintReturned:
		return "The startup taint is back: holding the node until its services are healthy."
	default:
		if d.Cap > 0 {
			return fmt.Sprintf("Holding the node, at %d pods, until its services are healthy.", d.Cap)
		}
		return "Holding the node until its services are healthy."
	}
}

func (d *decision) waitingMessage() string {
	var parts []string
	for _, w := range d.Waiting[:min(len(d.Waiting), mostExplained)] {
		since := d.wallTime(w.Since).UTC().Format(time.RFC3339)
		part := fmt.Sprintf("Waiting since %s for %s: %s", since, w.Name, w.Reason)
		if w.Fix != "" {
			part += " (" + w.Fix + ")"
		}
		parts = append(parts, part+".")
	}
	if more := len(d.Waiting) - len(parts); more > 0 {
		parts = append(parts, fmt.Sprintf("And for %d more: run nodeinit status on the node.", more))
	}
	return strings.Join(parts, " ")
}

// keepTime dates the waits and moves what is over to the timeline.
func (d *decision) keepTime() {
	var over []Span
	if d.Phase != d.boot.Phase {
		if d.boot.Phase != "" {
			over = append(over, Span{PhaseSpan, string(d.boot.Phase), d.boot.PhaseSince, d.now})
		}
		d.boot.Phase, d.boot.PhaseSince = d.Phase, d.now
	}

	before, current := d.boot.WaitingSince, map[string]Instant{}
	// While a source has yet to answer, as after nodeinit's own restart, no wait is known to be over.
	if slices.ContainsFunc(d.Waiting, func(w Wait) bool { return w.unanswered }) {
		maps.Copy(current, before)
		if d.seen.Kubelet.Running {
			delete(current, kubeletWait)
		}
	}
	for i, w := range d.Waiting {
		since, known := before[w.Name]
		if !known {
			since = d.now
		}
		current[w.Name], d.Waiting[i].Since = since, since
	}
	for _, name := range slices.Sorted(maps.Keys(before)) {
		if _, still := current[name]; !still {
			over = append(over, Span{WaitSpan, name, before[name], d.now})
		}
	}
	d.boot.WaitingSince = current
	if room := mostSpans - len(d.boot.Timeline); len(over) > 0 && room > 0 {
		d.boot.Timeline = slices.Concat(d.boot.Timeline, over[:min(len(over), room)])
	}
}

func (d *decision) tell(eventType, reason, message string) {
	d.Events = append(d.Events, Event{eventType, reason, message})
}

// warnOnce gives each reason a limit of its own, so that many warnings of one kind hide none of another.
func (d *decision) warnOnce(reason, subject, message string) {
	sent := 0
	for _, told := range d.round.Told {
		if strings.HasPrefix(told, reason+" ") {
			sent++
		}
	}
	if sent < mostEvents && d.once(reason+" "+subject) {
		d.tell(corev1.EventTypeWarning, reason, message)
	}
}

// once reports whether the subject is new in this round and there is a Node to tell.
func (d *decision) once(subject string) bool {
	if d.seen.Node == nil || slices.Contains(d.round.Told, subject) {
		return false
	}
	d.round.Told = append(slices.Clip(d.round.Told), subject)
	return true
}

func names(waits []Wait) string {
	all := make([]string, len(waits))
	for i, w := range waits {
		all[i] = w.Name
	}
	return list(all)
}

func list(items []string) string {
	if len(items) > mostNamed {
		return fmt.Sprintf("%s and %d more", strings.Join(items[:mostNamed], ", "), len(items)-mostNamed)
	}
	return strings.Join(items, ", ")
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

// WaitingFor names what is awaited, in one line.
func (d Desired) WaitingFor() string { return names(d.Waiting) }

package gate

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/manifests"
)

// recogniseNode begins and ends rounds by what the Node shows, whoever caused it.
func (d *decision) recogniseNode() {
	kubelet, node := d.seen.Kubelet, d.seen.Node
	// Until kubelet has run, its name is a guess: a bootstrapper may still change it.
	if kubelet.Running || node != nil {
		d.Saved = d.Saved.For(kubelet.NodeName)
	}
	// Until kubeadm join, kubelet starts every few seconds only to crash.
	if d.round.Since == 0 && (kubelet.Running && (kubelet.Startable || node != nil) || kubelet.Record.FirstStart != 0) {
		d.round.Since = cmp.Or(kubelet.Record.FirstStart, d.now)
	}
	if node == nil {
		return
	}
	if node.UID != d.Saved.NodeUID {
		d.Saved.NodeUID, d.round.Told = node.UID, nil
	}

	switch tainted := len(d.startupTaints()) > 0; {
	case tainted && d.boot.Admitted:
		d.boot.Admitted, *d.round = false, Round{Cause: TaintReturned, Since: d.now, Tainted: true}
	case tainted && d.Saved.Released:
		d.round.Cause, d.round.Tainted = TaintReturned, true
	case tainted:
		d.round.Cause, d.round.Tainted = NewNode, true
	case d.boot.Admitted:
	case d.round.Tainted && d.round.Outcome != "":
		d.release()
	case d.round.Tainted:
		d.admit(corev1.EventTypeWarning, "ReleasedEarly", "Released by someone else, who removed the startup taint while nodeinit was still waiting.")
	case d.round.Cause == "":
		d.recogniseUntainted()
	case d.round.Observed && !d.observing():
		d.admit(corev1.EventTypeNormal, "Adopted", "Adopted as released: the node was open to workloads while nodeinit only observed.")
	}
	d.round.Observed = d.round.Observed || (d.observing() && d.round.Cause != "" && !d.round.Tainted)
}

// recogniseUntainted explains a Node that has no startup taint when it is first seen in this boot.
func (d *decision) recogniseUntainted() {
	held := hasTaint(d.seen.Node.Spec.Taints, config.StatusTaintKey)
	switch kubelet := d.seen.Kubelet; {
	case d.Saved.Released && d.Saved.ReleasedIn == d.seen.BootID && !held:
		d.admit(corev1.EventTypeNormal, "Adopted", "Adopted as released: the node was released earlier in this boot, but the details were lost.")
		d.waiveChecks() // It may have been released without some.
	case d.Saved.Released:
		d.round.Cause = Rebooted
	case d.releasedInEarlierBoot():
		if d.round.Cause = NewMachine; !kubelet.Record.Fresh && (kubelet.Record.FirstStart != 0 || d.seen.PodsCame) {
			d.round.Cause, d.Saved.Released = Rebooted, true
		}
	case held:
		// A new machine that was rebooted while held, or one whose state is lost.
		d.round.Cause = NewMachine
	case !kubelet.Running:
	case kubelet.Hooked && kubelet.Record.Fresh && d.observing():
		d.round.Cause = NewNode
	case kubelet.Hooked && kubelet.Record.Fresh:
		// Kubelet offered the taint, but it only counts when the Node is created.
		d.round.Cause = NewMachine
	case d.missedTheHook() && d.wallTime(d.now).Sub(d.seen.Node.CreationTimestamp.Time) < d.cfg.Deadline.Required:
		d.round.Cause = HookFailed
		d.tell(corev1.EventTypeWarning, "RegisteredUntainted", d.whyUntainted()+" Holding the node with the status taint instead.")
	case d.missedTheHook():
		d.admit(corev1.EventTypeWarning, "RegisteredUntainted", d.whyUntainted()+" It has been at work for too long to be held now.")
	default:
		d.admit(corev1.EventTypeNormal, "Adopted", "Adopted as released: the node was already running, untainted, when nodeinit came.")
	}
}

// missedTheHook reports whether the Node was created in this boot, when nodeinit was there to taint it.
func (d *decision) missedTheHook() bool {
	node, installed := d.seen.Node, d.seen.Kubelet.InstalledAt
	created := node.CreationTimestamp.Time
	return !d.observing() && node.Labels[manifests.PhaseLabel] == "" && created.After(d.seen.BootTime.Add(-BootTimeDrift)) &&
		(d.watchedKubeletStart() || !installed.IsZero() && created.After(installed))
}

func (d *decision) whyUntainted() string {
	return "Kubelet registered without the startup taint, since it started without nodeinit's hook: " +
		cmp.Or(d.seen.Kubelet.Unhooked, "the hook failed") + " (" + d.kubeletLog() + ")."
}

// watchedKubeletStart reports whether nodeinit was there before kubelet ran.
func (d *decision) watchedKubeletStart() bool {
	_, waiting := d.boot.WaitingSince[kubeletWait]
	for _, span := range d.boot.Timeline {
		waiting = waiting || span.Name == kubeletWait
	}
	return waiting
}

// endRound opens the node if nothing is left to wait for. With no startup taint to see go, the round ends here.
func (d *decision) endRound() {
	if d.cleared {
		d.round.Outcome, d.round.Incomplete = d.outcome()
	}
	if d.open = d.cleared && len(d.Waiting) == 0; d.open && len(d.startupTaints()) == 0 {
		if d.release(); d.round.Cause == Rebooted && d.override() != OverrideRelease && !d.fleetOverride().Releases {
			d.resumeAfterReboot()
		}
	}
	if d.boot.Admitted {
		d.rememberChecks()
	}
}

func (d *decision) release() {
	eventType := corev1.EventTypeNormal
	if d.round.Incomplete {
		eventType = corev1.EventTypeWarning
	}
	d.admit(eventType, "Released", d.round.Outcome)
}

// admit ends the round.
func (d *decision) admit(eventType, reason, summary string) {
	d.Saved.Released, d.Saved.ReleasedIn = true, d.seen.BootID
	d.boot.Admitted, d.boot.AdmittedAt, d.boot.Summary = true, d.now, summary
	d.Events = append(d.Events, Event{Type: eventType, Reason: reason, Message: summary})
}

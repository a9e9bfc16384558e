package gate

import (
	"cmp"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/config"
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
		d.admit(corev1.EventTypeNormal, "Released", d.round.Outcome)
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
	case held:
		// A new machine that was rebooted while held, or one whose state is lost.
		d.round.Cause = NewMachine
	case !kubelet.Running:
	case kubelet.Hooked && kubelet.Record.Fresh && d.observing():
		d.round.Cause = NewNode
	case kubelet.Hooked && kubelet.Record.Fresh:
		// Kubelet offered the taint, but it only counts when the Node is created.
		d.round.Cause = NewMachine
	case !kubelet.Hooked && d.watchedKubeletStart() && !d.observing():
		d.admit(corev1.EventTypeWarning, "RegisteredUntainted",
			"The node was not held: kubelet started without nodeinit's hook and registered untainted ("+cmp.Or(kubelet.NoHook, d.kubeletLog())+").")
	default:
		d.admit(corev1.EventTypeNormal, "Adopted", "Adopted as released: the node was already running, untainted, when nodeinit came.")
	}
}

// watchedKubeletStart reports whether nodeinit was there before kubelet ran.
func (d *decision) watchedKubeletStart() bool {
	_, waiting := d.boot.WaitingSince[kubeletWait]
	for _, span := range d.boot.Timeline {
		waiting = waiting || span.Name == kubeletWait
	}
	return waiting
}

// admit ends the round.
func (d *decision) admit(eventType, reason, summary string) {
	d.Saved.Released, d.Saved.ReleasedIn = true, d.seen.BootID
	d.boot.Admitted, d.boot.AdmittedAt, d.boot.Summary = true, d.now, summary
	d.Events = append(d.Events, Event{Type: eventType, Reason: reason, Message: summary})
}

// bootstrapperGrace is how long whoever is writing kubelet's files gets to start it as well.
const bootstrapperGrace = 2 * time.Second

// startKubelet starts kubelet at most once in a boot. After that it is systemd's and the operator's.
func (d *decision) startKubelet() {
	kubelet, start := d.seen.Kubelet, d.cfg.Kubelet.Start
	switch {
	case kubelet.Running && kubelet.Startable:
		d.boot.KubeletStarted = true
	case kubelet.Running, d.boot.KubeletStarted, start == config.StartNever:
	case start == config.StartAlways:
		d.StartKubelet = kubelet.Loaded
	case kubelet.Bootstrapper != "":
	case !kubelet.Startable:
		d.boot.FilesMissed, d.boot.FilesSince = true, 0
	default:
		d.boot.FilesSince = cmp.Or(d.boot.FilesSince, d.now)
		d.StartKubelet = kubelet.Loaded && (!d.boot.FilesMissed || d.reached(d.boot.FilesSince.Add(bootstrapperGrace)))
	}
}

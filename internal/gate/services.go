package gate

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/plan"
)

// The names of the waits that are not a DaemonSet's or a check's.
const (
	configWait     = "config"
	kubeletWait    = "kubelet"
	nodeWait       = "Node"
	capacityWait   = "pod capacity"
	lastChecksWait = "last checks"
	taintWait      = "taint"
	overrideWait   = "override"
)

// awaitServices lists all that keeps workloads off the node. What is not known to be healthy is waited for.
func (d *decision) awaitServices() {
	if d.seen.Config != (Problem{}) {
		d.wait(Wait{Name: configWait, Problem: d.seen.Config})
	}
	// nodeinit's own restart of kubelet is no failure: the handover waits for it.
	if !d.seen.Kubelet.Running && d.round.Restart.At == 0 {
		d.wait(Wait{Name: kubeletWait, Problem: d.kubeletDown})
	}
	if d.awaitNode() {
		d.awaitDaemonSets()
	}
	d.awaitChecks()
}

// awaitNode waits for the Node to be Ready, and reports whether there is a current Node at all.
func (d *decision) awaitNode() bool {
	node := d.seen.Node
	switch {
	case node == nil && !d.seen.Kubelet.Running:
		if len(d.Waiting) == 0 {
			d.wait(Wait{Name: kubeletWait, Problem: d.kubeletDown})
		}
		return false
	case !d.awaitSource(nodeWait, d.seen.NodeSource):
		return false
	case node == nil:
		d.wait(Wait{Name: nodeWait, Problem: Problem{"kubelet has not registered it", d.kubeletLog()}})
		return false
	}

	switch ready := nodeCondition(node, corev1.NodeReady); {
	case node.Status.NodeInfo.BootID != d.seen.BootID:
		d.wait(Wait{Name: nodeWait, Problem: Problem{"kubelet has not reported since the machine booted", d.kubeletLog()}})
	case ready.Status != corev1.ConditionTrue:
		d.wait(Wait{Name: nodeWait, Problem: Problem{"not Ready: " + cmp.Or(ready.Message, "no reason given"), d.kubeletLog()}})
	}
	for _, label := range d.cfg.RolloutLabels {
		if value, set := node.Labels[label.Key]; !d.Saved.Released && (!set || value != label.Value) {
			d.wait(Wait{Name: "label " + label.Key, optional: true, Problem: Problem{"is not on the Node yet", "see nodeinit status"}})
		}
	}
	// The labels that come when these go decide which DaemonSets belong here.
	if taint := d.othersTaint(func(t corev1.Taint) bool { return plan.AwaitsSetUp(t) && t.Key != plan.KarpenterTaint }); taint != nil {
		wait := Wait{Name: "taint " + taint.Key, optional: true, behind: taint, Problem: Problem{
			"has not been removed, so the Node may still lack labels", "check that the controller which owns it is running"}}
		if taint.Key == plan.CloudProviderTaint {
			wait.Name, wait.Problem = "cloud provider", Problem{"has not initialised the Node", "check that the cloud controller manager is running"}
		}
		d.wait(wait)
	}
	// Karpenter's registration would put the taint back. A node that has only its label may never be registered.
	if d.seen.Kubelet.Karpenter && d.round.Tainted && !d.karpenterRegistered() {
		d.wait(Wait{Name: "Karpenter", optional: !hasTaint(d.seen.Kubelet.Taints, plan.KarpenterTaint), Problem: Problem{
			"has not registered the Node", "see kubectl get nodeclaims, and Karpenter's log"}})
	}
	return true
}

// awaitSource waits for a source that cannot be relied on, and reports whether it can.
func (d *decision) awaitSource(name string, source Source) bool {
	switch {
	case source.Current:
	case source.Problem == Problem{}:
		d.wait(Wait{Name: name, unanswered: true, Problem: Problem{Reason: "no answer yet"}})
	default:
		d.wait(Wait{Name: name, Problem: source.Problem})
	}
	return source.Current
}

func (d *decision) kubeletLog() string { return "see journalctl -u " + d.cfg.Kubelet.Unit }

// awaitHandover lists what must hold between the services' passing and the taint's removal.
func (d *decision) awaitHandover() {
	if d.inWave {
		d.awaitWave()
		return
	}
	early := d.boot.Admitted && d.seen.Kubelet.Cap > 0
	if !d.cleared && !early {
		return
	}
	if !d.seen.Kubelet.Running {
		d.waitOnce(Wait{Name: kubeletWait, Problem: d.kubeletDown})
	} else if !d.fullCapacity() {
		d.wait(Wait{Name: capacityWait, Problem: Problem{"the Node does not show kubelet's own maxPods yet", d.kubeletLog()}})
	} else {
		d.noteKubeletBack()
	}
	if d.waiver != "" {
		d.waived = append(d.waived, d.deviceWaits()...)
	}
	if d.waiver != "" || early {
		return
	}
	if len(d.Waiting) == 0 {
		d.Waiting = d.giveUp(d.deviceWaits())
	}
	if len(d.Waiting) == 0 {
		d.awaitFreshChecks()
	}
}

func (d *decision) noteKubeletBack() {
	if restart := &d.round.Restart; restart.At != 0 && restart.Back == 0 {
		restart.Back = d.now
	}
}

func (d *decision) waitOnce(w Wait) {
	if !slices.ContainsFunc(d.Waiting, func(other Wait) bool { return other.Name == w.Name }) {
		d.wait(w)
	}
}

func nodeCondition(node *corev1.Node, kind corev1.NodeConditionType) corev1.NodeCondition {
	for _, c := range node.Status.Conditions {
		if c.Type == kind {
			return c
		}
	}
	return corev1.NodeCondition{}
}

// KubeletSilent reports whether the control plane has given up hearing from the Node's kubelet.
func KubeletSilent(node *corev1.Node) bool {
	return nodeCondition(node, corev1.NodeReady).Status == corev1.ConditionUnknown
}

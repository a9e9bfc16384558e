package gate

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/plan"
	"github.com/nodeinit/nodeinit/internal/pods"
)

// answerWithin is how long the API server has to show that the Node is a new one, once kubelet can reach
// it. Kubelet takes its first pods no sooner than a second after that, and must have been stopped by then.
const answerWithin = 700 * time.Millisecond

// decideCap keeps, raises or drops a cap that the hook has set. It never sets or lowers one.
func (d *decision) decideCap() {
	kubelet := d.seen.Kubelet
	d.boot.Cap = max(d.boot.Cap, kubelet.Cap, kubelet.Record.Cap)
	d.applyExemptions()
	d.decideRamp()
	switch {
	case d.inWave:
	case d.cleared, d.boot.Admitted, d.observing():
		d.boot.Uncapped = true
	case kubelet.Cap > 0 && !d.boot.Uncapped:
		d.makeRoom()
	}

	if !d.boot.Uncapped {
		d.Cap = d.boot.Cap
	}
	d.RestartKubelet = kubelet.Running && kubelet.Cap > 0 && kubelet.Cap != d.Cap
	if d.RestartKubelet && d.cleared && d.round.Restart.From != kubelet.Cap {
		d.round.Restart = d.beforeRestart()
	}
}

// applyExemptions restores maxPods for a reason that the hook could not know of.
func (d *decision) applyExemptions() {
	kubelet, node, facts := d.seen.Kubelet, d.seen.Node, d.seen.Kubelet.Facts
	if node != nil {
		facts = facts.With(node, d.landing)
		facts.SurvivingNode = !d.round.Tainted
	}
	facts.Used = d.boot.Cap == 0 && d.Saved.Released && !kubelet.Record.Fresh
	if d.boot.NodeInDoubt && kubelet.Cap > 0 {
		answered := d.seen.NodeSource.Current && d.seen.PodSource.Current
		facts.SurvivingNode = facts.SurvivingNode || d.activePods() > kubelet.Cap
		facts.NoAnswer = !answered && (d.seen.PodsCame || d.seen.Connected != 0 && d.reached(max(d.seen.Connected, kubelet.Started).Add(answerWithin)))
		d.boot.NodeInDoubt = !answered || facts.SurvivingNode
	} else if d.boot.Uncapped && d.fullCapacity() {
		d.boot.NodeInDoubt = false
	}

	why := plan.WhyNotReduce(d.cfg, facts)
	if why != "" && !d.boot.Uncapped && (d.boot.Cap > 0 || facts.SurvivingNode) {
		if d.boot.Uncapped = true; !d.seen.Leaving {
			d.boot.NotReduced = why
		}
		if kubelet.Cap > 0 {
			d.tell(corev1.EventTypeNormal, "CapDropped", "Restoring maxPods early: "+why+".")
		}
	}
	if d.NotReduced = cmp.Or(kubelet.Record.NotReduced, d.boot.NotReduced); d.boot.Cap == 0 {
		d.NotReduced = cmp.Or(d.NotReduced, why)
	}
}

// makeRoom raises a cap that is too low for the services, and drops one that other pods have filled.
func (d *decision) makeRoom() {
	kubelet := d.seen.Kubelet
	needed, groups := kubelet.StaticPods, pods.ByDaemonSet(d.seen.Pods)
	missing := d.cfg.Taint.LiftedBy == config.ByToken && groups[ownDaemonSet] == nil
	// Those that are not waited for count too: a check may need them.
	for _, ds := range d.landing {
		if plan.Tolerates(ds, d.holdingTaint()) {
			needed++
			missing = missing || groups[plan.Key(ds)] == nil
		}
	}

	// A required DaemonSet that is not listed may be of another API group.
	known := keysOf(d.seen.DaemonSets)
	missing = missing || slices.ContainsFunc(d.cfg.DaemonSets.Require, func(key string) bool { return !known[key] && groups[key] == nil })

	switch raised := plan.Cap(len(d.landing), kubelet.StaticPods); {
	case needed > d.boot.Cap && raised < kubelet.Capacity:
		d.tell(corev1.EventTypeNormal, "CapRaised", fmt.Sprintf("Raising maxPods from %d to %d: the node's services need %d pods.", d.boot.Cap, raised, needed))
		d.boot.Cap = raised
	case needed > d.boot.Cap:
		d.tell(corev1.EventTypeNormal, "CapDropped", fmt.Sprintf("Dropping the cap of %d pods: the node's services need %d.", d.boot.Cap, needed))
		d.boot.Uncapped = true
	case d.full() && missing:
		d.tell(corev1.EventTypeWarning, "CapDropped", fmt.Sprintf("Dropping the cap of %d pods: pods that tolerate the taint have filled it, and a service has no room.", d.boot.Cap))
		d.boot.Uncapped = true
	}
}

// full reports whether the node's pods fill the cap.
func (d *decision) full() bool { return d.activePods() >= d.boot.Cap }

func (d *decision) activePods() (bound int) {
	for _, pod := range d.seen.Pods {
		if pods.Active(pod) {
			bound++
		}
	}
	return bound
}

func (d *decision) beforeRestart() Restart {
	restart := Restart{At: d.now, From: d.seen.Kubelet.Cap, Resources: d.round.Restart.Resources, Drivers: d.round.Restart.Drivers}
	for _, pod := range d.servicePods() {
		if pods.Ready(pod) || d.wasReadyAtRestart(pod) {
			restart.Containers = append(restart.Containers, pods.ContainerIDs(pod)...)
		}
	}
	return restart
}

// fullCapacity reports whether kubelet runs with no cap and the Node says so.
func (d *decision) fullCapacity() bool {
	kubelet, node := d.seen.Kubelet, d.seen.Node
	if !kubelet.Running || kubelet.Cap > 0 || node == nil || node.Status.NodeInfo.BootID != d.seen.BootID {
		return false
	}
	// Kubelet may count cores otherwise than nodeinit does, so anything above the cap will do.
	slots := int(node.Status.Allocatable.Pods().Value())
	// Without the record of a first boot, a cap may have been forgotten.
	if d.boot.Cap == 0 && slots < kubelet.Capacity && !kubelet.Record.Fresh && !d.Saved.Released {
		return d.reportedSinceStart()
	}
	return slots > d.boot.Cap || slots == kubelet.Capacity
}

// reportedSinceStart reports whether the Node's status is the running kubelet's. After a step of the clock, that takes its next report.
func (d *decision) reportedSinceStart() bool {
	heartbeat := nodeCondition(d.seen.Node, corev1.NodeReady).LastHeartbeatTime.Time
	return !heartbeat.Before(d.wallTime(d.seen.Kubelet.Started).Truncate(time.Second)) && heartbeat.Before(d.wallTime(d.now).Add(BootTimeDrift))
}

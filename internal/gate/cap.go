package gate

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/plan"
	"github.com/nodeinit/nodeinit/internal/pods"
)

// decideCap keeps, raises or drops a cap that the hook has set. It never sets or lowers one.
func (d *decision) decideCap() {
	kubelet := d.seen.Kubelet
	d.boot.Cap = max(d.boot.Cap, kubelet.Cap, kubelet.Record.Cap)
	d.decideRamp()
	switch {
	case d.inWave:
	case d.cleared, d.boot.Admitted, d.observing(), !d.cfg.Capped():
		d.boot.Uncapped = true
	case d.seen.Node != nil && !d.round.Tainted && (kubelet.Running || d.Saved.Released):
		// A reduced capacity with no startup taint makes cluster-autoscaler buy nodes.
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
func (d *decision) full() bool {
	bound := 0
	for _, pod := range d.seen.Pods {
		if pods.Active(pod) {
			bound++
		}
	}
	return bound >= d.boot.Cap
}

func (d *decision) beforeRestart() Restart {
	restart := Restart{At: d.now, From: d.seen.Kubelet.Cap, Resources: extendedResources(d.seen.Node)}
	for _, pod := range d.servicePods() {
		if pods.Ready(pod) || d.wasReadyAtRestart(pod) {
			restart.Containers = append(restart.Containers, pods.ContainerIDs(pod)...)
		}
	}
	return restart
}

// extendedResources are those that device plugins provide.
func extendedResources(node *corev1.Node) (names []corev1.ResourceName) {
	for name, amount := range node.Status.Allocatable {
		if strings.Contains(string(name), "/") && !amount.IsZero() {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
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

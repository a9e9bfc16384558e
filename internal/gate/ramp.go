package gate

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/pods"
)

// fillWithin is how long a wave has to fill. The scheduler's backoff for a pod is at most 10 s.
const fillWithin = 12 * time.Second

// Ramp is how far the admission in waves has come. Its JSON is a stored format.
type Ramp struct {
	// Begun says that workloads may have been let in.
	Begun bool `json:"begun,omitempty"`
	// Soft says that the taint should let them in now.
	Soft bool `json:"soft,omitempty"`
	// Opened is when they could first come in this wave.
	Opened Instant `json:"opened,omitempty"`
	// Filled says that they have filled it, though some may have ended since.
	Filled bool `json:"filled,omitempty"`
}

// decideRamp raises the cap a wave at a time. Where it does not keep a wave going, the cap is dropped as on any node.
func (d *decision) decideRamp() {
	ramp, kubelet := &d.round.Ramp, d.seen.Kubelet
	if !d.cleared {
		ramp.Soft, ramp.Opened = false, 0
	}
	if len(d.cfg.MaxPods.Ramp) > 0 && d.cleared && d.round.Cause == NewNode && d.NotReduced != "" && !d.observing() {
		d.warnOnce("RampSkipped", "", "No ramp, since maxPods is not reduced: "+d.NotReduced+".")
	}
	if len(d.cfg.MaxPods.Ramp) == 0 || d.boot.Cap == 0 || d.boot.Uncapped || d.boot.Admitted {
		return
	}
	// In doubt the hook leaves the cap out, and one that has gone must not come back.
	late := d.reachedDeadline(d.cfg.Deadline.Required, d.round.Since)
	if ramp.Begun && (late || (kubelet.Running && kubelet.Cap == 0)) {
		d.boot.Uncapped = true
		return
	}
	if !d.cleared || late || d.waiver != "" || d.observing() || !d.round.Tainted {
		return
	}
	if devices := d.devices(); len(devices) > 0 {
		d.warnOnce("RampSkipped", "", fmt.Sprintf("No ramp: restarting kubelet under workloads could fail those that use %s.", devices[0]))
		return
	}
	// The node may have devices that are not known yet.
	if !ramp.Begun && !d.seen.DriverSource.Current {
		return
	}

	next := d.boot.Cap
	ramp.Filled = ramp.Filled || (ramp.Opened != 0 && d.full())
	if !ramp.Begun {
		next = max(next, d.cfg.MaxPods.Ramp[0])
	} else if d.waveIsOver() {
		i := slices.IndexFunc(d.cfg.MaxPods.Ramp, func(pods int) bool { return pods > d.boot.Cap })
		if i < 0 || !ramp.Filled {
			return
		}
		next, ramp.Opened, ramp.Filled = d.cfg.MaxPods.Ramp[i], 0, false
	}
	if next < kubelet.Capacity {
		ramp.Begun, d.inWave, d.boot.Cap = true, true, next
	}
}

func (d *decision) waveIsOver() bool {
	opened := d.round.Ramp.Opened
	if !d.round.Ramp.Filled {
		return d.reachedDeadline(min(fillWithin, d.cfg.MaxPods.RampTimeout), opened)
	}
	return opened != 0 && (d.starting() == 0 || d.reachedDeadline(d.cfg.MaxPods.RampTimeout, opened))
}

// starting counts the workloads that are not Ready yet.
func (d *decision) starting() (n int) {
	for _, pod := range d.seen.Pods {
		if pods.Workload(pod) && !pods.Ready(pod) {
			n++
		}
	}
	return n
}

// awaitWave opens a wave once kubelet has room for it. The first is a release as far as checks go.
func (d *decision) awaitWave() {
	ramp, kubelet, node := &d.round.Ramp, d.seen.Kubelet, d.seen.Node
	if !kubelet.Running || kubelet.Cap != d.Cap || int(node.Status.Allocatable.Pods().Value()) != d.Cap {
		d.wait(Wait{Name: capacityWait, Problem: Problem{fmt.Sprintf("the Node does not show room for %d pods yet", d.Cap), d.kubeletLog()}})
		return
	}
	d.noteKubeletBack()
	if !ramp.Soft {
		if d.awaitFreshChecks(); len(d.Waiting) > 0 {
			return
		}
	}
	ramp.Soft = true
	if ramp.Opened == 0 && d.holdingEffect() == corev1.TaintEffectPreferNoSchedule {
		ramp.Opened, ramp.Filled = d.now, ramp.Filled || d.full()
		// Asks to be woken. A wave that is over already is found so at once.
		if d.waveIsOver() {
			d.reached(d.now.Add(time.Millisecond))
		}
	}
	reason := "has room for more"
	if ramp.Filled {
		reason = "has " + count(d.starting(), "pod") + " still starting"
	}
	d.wait(Wait{Name: fmt.Sprintf("the wave to %d pods", d.Cap), Problem: Problem{Reason: reason}})
}

func (d *decision) holdingEffect() corev1.TaintEffect {
	if taints := d.startupTaints(); len(taints) > 0 {
		return taints[0].Effect
	}
	return ""
}

// rampTaints gives the startup taint the effect that the ramp calls for. cluster-autoscaler goes by the key alone.
func (d *decision) rampTaints(taints []corev1.Taint) []corev1.Taint {
	from, to := corev1.TaintEffectPreferNoSchedule, corev1.TaintEffectNoSchedule
	if d.round.Ramp.Soft {
		from, to = to, from
	}
	taints = slices.Clone(taints)
	for i := range taints {
		// A soft taint that the vendor has set is not the ramp's.
		vendors := slices.ContainsFunc(d.seen.Kubelet.Taints, func(t corev1.Taint) bool { return t.MatchTaint(&taints[i]) })
		if taints[i].Effect == from && (d.round.Ramp.Soft || !vendors) {
			taints[i].Effect = to
		}
	}
	return taints
}

package gate

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/manifests"
	"github.com/nodeinit/nodeinit/internal/plan"
)

// releasedInEarlierBoot goes by the Node alone, for a machine that could save nothing.
func (d *decision) releasedInEarlierBoot() bool {
	node := d.seen.Node
	// Kubelet may have reported the new boot's id already, but nodeinit has yet to write.
	written := nodeCondition(node, ReadyCondition).LastHeartbeatTime.Time
	return Phase(node.Labels[manifests.PhaseLabel]).Working() &&
		(node.Status.NodeInfo.BootID != d.seen.BootID || written.Before(d.seen.BootTime.Truncate(time.Second)))
}

// resumeAfterReboot lets what has not come back do what it would have done without the reboot, within the disruption limit.
// Holding the node for it instead would let a rolling reboot take a whole fleet out of service.
func (d *decision) resumeAfterReboot() {
	for _, key := range d.cfg.DaemonSets.Require {
		if i := slices.IndexFunc(d.givenUp, func(w Wait) bool { return w.Name == daemonSetWait(key) }); i >= 0 {
			ds := d.landingDaemonSet(key)
			d.boot.Unready = append(slices.Clip(d.boot.Unready), key)
			d.addCheck(requiredCheck(key), Health{
				Status: corev1.ConditionFalse, Reason: d.givenUp[i].Reason, Intolerant: ds != nil && !plan.Tolerates(ds, statusTaint()),
			})
		}
	}
	for _, c := range d.Schedule.Checks {
		health := d.boot.Checks[c.Name]
		if health.Status == corev1.ConditionTrue {
			continue
		}
		before, known := d.Saved.Checks[c.Name]
		if !known || before.Target != health.Target {
			before = Health{Waived: c.Optional}
		}
		health.Waived, health.Passed = before.Waived && !health.Passed, before.Passed || health.Passed
		health.Failing = health.Status == corev1.ConditionFalse || before.Failing
		if d.boot.Checks[c.Name] = health; health.Failing && !health.Waived {
			d.tellCheckFailed(c, health)
			// The taint stays until the Lease is refused, or pods would slip in while it is being asked for.
			d.boot.Response.Tainted = d.boot.Response.Tainted || c.WhenFailing != config.Report
		}
	}
}

// requiredCheck stands for a required DaemonSet until that is Ready again.
func requiredCheck(key string) config.Check { return config.DaemonSetCheckFor(key, config.TaintNode) }

// rememberChecks keeps what the next boot needs of each check's state.
func (d *decision) rememberChecks() {
	d.Saved.Checks = nil
	for name, health := range d.boot.Checks {
		if d.Saved.Checks == nil {
			d.Saved.Checks = map[string]Health{}
		}
		d.Saved.Checks[name] = Health{Target: health.Target, Failing: health.Failing, Waived: health.Waived, Passed: health.Passed}
	}
}

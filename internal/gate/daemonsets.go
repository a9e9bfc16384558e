package gate

import (
	"fmt"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/manifests"
	"github.com/nodeinit/nodeinit/internal/plan"
	"github.com/nodeinit/nodeinit/internal/pods"
)

// ownDaemonSet provides the pod that the token is bound to. It is never waited for.
const ownDaemonSet = manifests.DaemonSet

// findDaemonSets works out which DaemonSets belong here.
func (d *decision) findDaemonSets() {
	if d.seen.Node == nil {
		return
	}
	d.landing = plan.Landing(d.seen.DaemonSets, d.labelled(d.seen.Node), d.passingTaints())
}

func (d *decision) passingTaints() []string { return slices.Concat(d.cfg.Taint.Passing, d.ownKeys()) }

// awaitDaemonSets waits for a Ready pod of each DaemonSet that is required or discovered.
func (d *decision) awaitDaemonSets() {
	rules := d.cfg.DaemonSets
	if !rules.Discover && len(rules.Require) == 0 {
		return
	}
	listed := d.awaitSource("DaemonSets", d.seen.DaemonSetSource)
	if watched := d.awaitSource("pods", d.seen.PodSource); !listed || !watched {
		return
	}
	groups, landing := pods.ByDaemonSet(d.seen.Pods), keysOf(d.landing)
	for _, ds := range d.landing {
		behind := d.othersTaint(func(t corev1.Taint) bool { return !plan.Tolerates(ds, t) })
		d.awaitDaemonSet(plan.Key(ds), plan.Tolerates(ds, d.holdingTaint()), behind, groups[plan.Key(ds)])
	}
	// A pod is proof that its DaemonSet belongs here, though that may be newer than the list, or older than a taint.
	for _, key := range slices.Sorted(maps.Keys(groups)) {
		if !landing[key] {
			d.awaitDaemonSet(key, true, nil, groups[key])
		}
	}
	known := keysOf(d.seen.DaemonSets)
	for _, key := range rules.Require {
		switch {
		case landing[key] || groups[key] != nil:
		case known[key]:
			d.skipped = append(d.skipped, key)
		default:
			d.wait(Wait{Name: daemonSetWait(key), optional: d.round.Cause == Rebooted, Problem: Problem{
				"does not exist, or is of another API group and has no pod here", "create it, or take it out of daemonSets.require"}})
		}
	}
}

// tellSkipped is for the release, since until then the label may still come.
func (d *decision) tellSkipped() {
	for _, ds := range d.seen.DaemonSets {
		if key := plan.Key(ds); slices.Contains(d.skipped, key) {
			d.warnOnce("DaemonSetSkipped", key, fmt.Sprintf("DaemonSet %s is required, but is not waited for: it %s; %s.",
				key, plan.Obstacle(ds, d.labelled(d.seen.Node), d.passingTaints()), plan.LateLabelFix(key)))
		}
	}
}

func (d *decision) awaitDaemonSet(key string, tolerant bool, behind *corev1.Taint, group []*corev1.Pod) {
	required := d.cfg.DaemonSets.Requires(key)
	if key == ownDaemonSet || (!required && (!d.cfg.DaemonSets.Discover || d.cfg.DaemonSets.Ignores(key))) {
		return
	}
	// With nothing to hold it back it gets its pod, but an operator who is only observing wants to know.
	if !tolerant && !required && (len(group) == 0 || d.observing() || d.round.Ramp.Begun) {
		d.intolerant = append(d.intolerant, key)
		d.warnOnce("DaemonSetNotTolerant", key, fmt.Sprintf(
			"DaemonSet %s does not tolerate the taint %s, so it is not waited for and starts among the workloads. To mend this, %s.",
			key, d.holdingTaint().Key, d.tolerationFix()))
		return
	}

	var problem Problem
	switch {
	case len(group) > 0:
		behind = nil
		if d.cfg.DaemonSets.Readiness == config.ProbeReadiness {
			d.Probe = append(d.Probe, group...)
		}
		if problem = d.podsProblem(group); problem != (Problem{}) {
			problem = d.diagnose(key, group, problem)
		}
	case tolerant && behind != nil:
		problem = Problem{"can get no pod until the taint " + behind.Key + " has been removed", "check that whatever removes that taint is running"}
	case tolerant || d.observing():
		problem = d.noPodProblem(key)
	default:
		problem = Problem{"cannot get a pod here: it does not tolerate the taint " + d.holdingTaint().Key, d.tolerationFix()}
	}
	if problem != (Problem{}) {
		d.wait(Wait{Name: daemonSetWait(key), Problem: problem, optional: !required || d.round.Cause == Rebooted, behind: behind})
	}
}

func (d *decision) tolerationFix() string {
	return fmt.Sprintf("add the tolerations {key: %s, operator: Exists} and {key: %s, operator: Exists} to its pod template",
		d.cfg.Taint.Key, config.StatusTaintKey)
}

func keysOf(daemonSets []*appsv1.DaemonSet) map[string]bool {
	keys := make(map[string]bool, len(daemonSets))
	for _, ds := range daemonSets {
		keys[plan.Key(ds)] = true
	}
	return keys
}

func daemonSetWait(key string) string { return "DaemonSet " + key }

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

// sameMoment is how old a pass may be and still count as simultaneous with another.
// It is a little more than the time between attempts before the release.
const sameMoment = 300 * time.Millisecond

// A Result is what the attempts at one check have shown.
type Result struct {
	// Passes, Failures and Unknowns count the latest attempts in a row. An unknown ends neither of the other runs.
	Passes, Failures, Unknowns int
	// Reason is why the last attempt did not pass.
	Reason       string
	Began, Ended Instant
	// Offline says that the last attempt is unknown for want of the API server.
	Offline bool
}

func (r Result) passes(c config.Check) bool { return r.Unknowns == 0 && r.Passes >= c.SuccessThreshold }

// Schedule says which checks to run, and when.
type Schedule struct {
	Checks []config.Check
	// Paused names those of them that are not to be run now. They lose their results, and later count from nothing.
	Paused []string
	// Eager is for a node that waits for them.
	Eager bool
	// Again asks for an attempt at each that begins no earlier.
	Again Instant
}

// Active returns the checks that are not paused.
func (s Schedule) Active() []config.Check {
	return slices.DeleteFunc(slices.Clone(s.Checks), func(c config.Check) bool { return slices.Contains(s.Paused, c.Name) })
}

// Health is a check's state, with its thresholds applied. Its JSON is a stored format.
type Health struct {
	// Target is the check's. What was saved under its name for another says nothing of it.
	Target string                 `json:"target,omitempty"`
	Status corev1.ConditionStatus `json:"status,omitempty"`
	Reason string                 `json:"reason,omitempty"`
	// Failing outlasts an Unknown status: not knowing neither taints a node nor frees it.
	Failing bool `json:"failing,omitempty"`
	// Waived says that the node was released in spite of the check, which so counts only after it has passed.
	Waived bool `json:"waived,omitempty"`
	// Passed says that it has passed on this machine. One that never has may just be mistyped.
	Passed bool `json:"passed,omitempty"`
	// Intolerant says that the last pod of the check's DaemonSet did not tolerate the status taint.
	Intolerant bool `json:"intolerant,omitempty"`
}

// judgeChecks picks the checks that are for this node, and applies their thresholds.
func (d *decision) judgeChecks() {
	labels := d.seen.Kubelet.Labels
	if d.seen.Node != nil {
		labels = d.seen.Node.Labels
	}
	before := d.boot.Checks
	d.boot.Checks = nil
	d.boot.Unready = slices.DeleteFunc(slices.Clone(d.boot.Unready), func(key string) bool { return !before[key].Failing || !d.cfg.DaemonSets.Requires(key) })
	checks := slices.Clone(d.cfg.Checks)
	for _, key := range d.boot.Unready {
		checks = append(checks, requiredCheck(key))
	}
	for _, c := range checks {
		// A restarted nodeinit does not know the labels that were added to the Node until it has read that.
		_, ran := before[c.Name]
		if !c.Selects(labels) && (!ran || d.seen.Node != nil || !d.boot.Admitted) {
			continue
		}

		if d.boot.Admitted && c.TakesKubeletsWord() && d.doubtsKubelet(c) {
			d.Schedule.Paused = append(d.Schedule.Paused, c.Name)
		}
		was := before[c.Name]
		if was.Target != "" && was.Target != c.Target() {
			was.Passed = false
		}
		d.addCheck(c, d.judge(c, was))
	}
}

func (d *decision) addCheck(c config.Check, health Health) {
	if d.boot.Checks == nil {
		d.boot.Checks = map[string]Health{}
	}
	health.Target = c.Target()
	d.Schedule.Checks, d.boot.Checks[c.Name] = append(d.Schedule.Checks, c), health
}

func (d *decision) tellCheckFailed(c config.Check, health Health) {
	d.tell(corev1.EventTypeWarning, "CheckFailed", fmt.Sprintf("Check %s is failing: %s.", c.Name, health.Reason))
}

// doubtsKubelet reports whether what the check would read may be left over from kubelet's stop, or an effect of its start.
func (d *decision) doubtsKubelet(c config.Check) bool {
	kubelet := d.seen.Kubelet
	return !kubelet.Running || !d.reached(kubelet.Started.Add(kubeletStart)) || slices.ContainsFunc(d.checkedPods(c), d.unprobed)
}

// result is empty for a check that is paused, whose last attempt may already have been misled.
func (d *decision) result(c config.Check) Result {
	if slices.Contains(d.Schedule.Paused, c.Name) {
		return Result{}
	}
	return d.seen.Checks[c.Name]
}

func (d *decision) judge(c config.Check, was Health) Health {
	threshold := c.FailureThreshold
	if !d.boot.Admitted {
		threshold = 1
	}
	is := was
	switch result := d.result(c); {
	case result.passes(c):
		is = Health{Status: corev1.ConditionTrue, Passed: true, Intolerant: was.Intolerant}
	// After an outage of the API server, a whole fleet would otherwise write Unknown and take it back.
	case result.Unknowns >= threshold && (!result.Offline || !d.boot.Admitted):
		is.Status, is.Reason = corev1.ConditionUnknown, result.Reason
	case result.Unknowns == 0 && (result.Failures >= threshold || result.Failures > 0 && was.Failing):
		is.Status, is.Reason, is.Failing = corev1.ConditionFalse, result.Reason, true
	case was.Status == "":
		is.Status, is.Reason = corev1.ConditionUnknown, "has not been tried often enough yet"
	}

	if group := d.checkedPods(c); len(group) > 0 {
		is.Intolerant = !plan.PodTolerates(&group[0].Spec, statusTaint())
	}

	switch {
	case !d.boot.Admitted:
		// Whatever ends the round while this check does not pass has chosen to do without it.
		is.Failing, is.Waived = false, d.round.Cause != "" && is.Status != corev1.ConditionTrue
	case d.override() == OverrideRelease && is.Failing:
		is.Waived = true
	case is.Failing && !was.Failing && !is.Waived:
		d.tellCheckFailed(c, is)
	case was.Failing && !is.Failing:
		d.tell(corev1.EventTypeNormal, "CheckRecovered", fmt.Sprintf("Check %s passes again.", c.Name))
	}
	return is
}

// waiveChecks makes each check count only after it has passed.
func (d *decision) waiveChecks() {
	d.boot.Checks = map[string]Health{}
	for _, c := range d.cfg.Checks {
		d.boot.Checks[c.Name] = Health{Waived: true}
	}
}

func (d *decision) checkedPods(c config.Check) []*corev1.Pod {
	if c.DaemonSet == nil {
		return nil
	}
	return pods.ByDaemonSet(d.seen.Pods)[c.DaemonSet.Name]
}

// awaitChecks goes by the attempts themselves: what was saved before a crash proves nothing now.
func (d *decision) awaitChecks() {
	for _, c := range d.Schedule.Checks {
		result, tried := d.seen.Checks[c.Name]
		wait := Wait{Name: checkWait(c.Name), Problem: Problem{result.Reason, checkFix}, optional: c.Optional || d.round.Cause == Rebooted}
		// Any check may depend on a pod.
		wait.behind = d.othersTaint(func(corev1.Taint) bool { return true })
		switch {
		case result.passes(c):
			// The check takes kubelet's word, and only the gate knows when that is in doubt.
			if wait.Problem = d.podsProblem(d.checkedPods(c)); wait.Problem == (Problem{}) {
				continue
			}
		case !tried:
			wait.Problem, wait.unanswered = Problem{Reason: "no answer yet"}, true
		case result.Reason == "":
			wait.Problem = Problem{Reason: fmt.Sprintf("must pass %d times in a row", c.SuccessThreshold)}
		}
		d.wait(wait)
	}
}

// awaitFreshChecks keeps the taint on until each check has passed since all else did, and since kubelet
// came back. A pass stands until the next attempt ends, and that may be one that hangs.
func (d *decision) awaitFreshChecks() {
	passed, back := d.round.PassingSince.Add(d.cfg.StableFor), d.round.Restart.Back
	for _, c := range d.Schedule.Checks {
		result := d.seen.Checks[c.Name]
		givenUp := slices.ContainsFunc(d.givenUp, func(w Wait) bool { return w.Name == checkWait(c.Name) })
		if !givenUp && (result.Ended < passed.Add(-sameMoment) || result.Began < back) {
			d.Schedule.Again = max(passed, back)
			d.wait(Wait{Name: lastChecksWait, Problem: Problem{Reason: "check " + c.Name + " must pass once more"}})
			return
		}
	}
}

// pullsMayStart reports whether each check with beforePull passes, or is known not to be for this node.
func (d *decision) pullsMayStart() bool {
	labelsKnown := d.seen.Node != nil || d.seen.Kubelet.Startable
	return !slices.ContainsFunc(d.cfg.Checks, func(c config.Check) bool {
		_, selected := d.boot.Checks[c.Name]
		return c.BeforePull && (selected || !labelsKnown) && !d.seen.Checks[c.Name].passes(c)
	})
}

// checkConditions have reasons that start with Nodeinit, which is how they are told from others' later.
func (d *decision) checkConditions() []Condition {
	reasons := map[corev1.ConditionStatus]string{
		corev1.ConditionTrue: "NodeinitCheckPassed", corev1.ConditionFalse: "NodeinitCheckFailed", corev1.ConditionUnknown: "NodeinitCheckUnknown",
	}
	var conditions []Condition
	for _, c := range d.Schedule.Checks {
		if health := d.boot.Checks[c.Name]; c.Condition != "" {
			message := "Check " + c.Name + ": " + cmp.Or(health.Reason, "passes") + "."
			conditions = append(conditions, Condition{corev1.NodeConditionType(c.Condition), health.Status, reasons[health.Status], message})
		}
	}
	return conditions
}

const checkFix = "to try it, run nodeinit check on the node"

func checkWait(name string) string { return "check " + name }

package health

import (
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/decision/waits"
)

// Check is a check's state, with its thresholds applied. Its JSON is a stored format.
type Check struct {
	// Target is a hash of what the check tests. When the config changes that, the attempts so far no longer count.
	Target string                 `json:"target,omitempty"`
	Status corev1.ConditionStatus `json:"status,omitempty"`
	Reason waits.Reason           `json:"reason,omitzero"`
	// Failing is set at failureThreshold, and only a pass clears it. An unknown result neither taints a node nor removes the taint.
	Failing bool `json:"failing,omitempty"`
	// Attempts and NextAttempt are for a check of cluster objects, which the decision evaluates itself.
	Attempts    observed.Attempts `json:"attempts,omitzero"`
	NextAttempt observed.Instant  `json:"nextAttempt,omitempty"`
}

// A CheckVerdict follows the latest attempt, and passes only after successThreshold
// passes in a row. Passes from before a crash do not count.
type CheckVerdict struct {
	Verdict
	Config config.Check
	State  Check
	// Began and Ended are the latest attempt's.
	Began, Ended observed.Instant
	// Pods are those of a daemonSet check.
	Pods []*corev1.Pod
}

// Paused reports whether the check is suspended while kubelet is stopped or starting. Its thresholds count from zero when it resumes.
func (v CheckVerdict) Paused() bool { return v.Code == waits.CheckPaused }

func (e *evaluation) checks() (verdicts []CheckVerdict) {
	before := e.state.Checks
	e.state.Checks = map[string]Check{}
	for _, c := range e.in.Checks {
		// A restarted nodeinit does not know the labels that were added to the Node until it has read that.
		if was, known := before[c.Name]; c.Selects(e.seen.Labels()) || known && e.seen.Node == nil {
			v := e.check(c, was)
			verdicts, e.state.Checks[c.Name] = append(verdicts, v), v.State
		}
	}
	return verdicts
}

func (e *evaluation) check(c config.Check, was Check) CheckVerdict {
	v := CheckVerdict{Config: c, State: was}
	if c.DaemonSet != nil {
		v.Pods = e.groups[c.DaemonSet.Name]
	}
	if v.State.Target = c.Target(); was.Target != v.State.Target {
		v.State.Attempts, v.State.NextAttempt = observed.Attempts{}, 0
	}

	var result observed.CheckResult
	switch hostResult, tried := e.seen.Checks[c.Name]; {
	case e.in.Released && c.ReadsKubeletsReports() && e.kubeletInDoubt(v.Pods):
		v.Verdict, v.State.Attempts, v.State.NextAttempt = unknown(waits.Reason{Code: waits.CheckPaused}), observed.Attempts{}, 0
	case c.OnClusterObjects():
		v.Verdict, result = e.clusterCheck(c, &v.State)
	case !tried:
		v.Verdict = unknown(waits.Reason{Code: waits.NoAnswer})
	default:
		result = hostResult
		v.Outcome, v.Reason = result.Last(), waits.From(api.Problem{Reason: result.Reason})
	}
	v.State = e.applyThresholds(c, v.State, result, v.Verdict)
	if v.Passes() && (result.Last() != observed.Pass || result.Passes < c.SuccessThreshold) {
		v.Verdict = unknown(waits.Reason{Code: waits.TooFewPasses, Want: strconv.Itoa(c.SuccessThreshold)})
	}
	v.For, v.Began, v.Ended = waits.Check.Of(c.Name), result.Began, result.Ended
	return v
}

// kubeletInDoubt reports whether what kubelet has reported may be left over from its stop, or an effect of its start.
func (e *evaluation) kubeletInDoubt(checked []*corev1.Pod) bool {
	kubelet := e.seen.Kubelet
	return !kubelet.Running || !e.clock.Reached(kubelet.Started.Add(kubeletStart)) || slices.ContainsFunc(checked, e.notProbedYet)
}

func (e *evaluation) applyThresholds(c config.Check, is Check, result observed.CheckResult, latest Verdict) Check {
	// Until the release, the status shows each attempt.
	threshold := 1
	if e.in.Released {
		threshold = c.FailureThreshold
	}
	switch last := result.Last(); {
	// A check of cluster objects has changed since its last counted attempt. The status stays until the next attempt.
	case last != latest.Outcome && is.Status != "":
	case last == observed.Pass && result.Passes >= c.SuccessThreshold:
		is.Status, is.Reason, is.Failing = corev1.ConditionTrue, waits.Reason{}, false
	// After an outage of the API server, a whole fleet would otherwise write Unknown and take it back.
	case result.Unknowns >= threshold && (!result.Offline || !e.in.Released):
		is.Status, is.Reason = corev1.ConditionUnknown, latest.Reason
	case last == observed.Fail && (result.Failures >= threshold || is.Failing):
		is.Status, is.Reason, is.Failing = corev1.ConditionFalse, latest.Reason, is.Failing || result.Failures >= c.FailureThreshold
	case is.Status == "":
		is.Status, is.Reason = corev1.ConditionUnknown, waits.Reason{Code: waits.TooFewAttempts}
	}
	return is
}

package remediation

import (
	"cmp"
	"slices"

	"github.com/nodeinit/nodeinit/internal/decision/health"
	"github.com/nodeinit/nodeinit/internal/decision/scheduling"
	"github.com/nodeinit/nodeinit/internal/decision/waits"
)

// History is what a check has done on this machine. Its JSON is a stored format.
type History struct {
	// Target is a hash of what the check tests. When the config changes that, an earlier pass no longer counts.
	Target string `json:"target,omitempty"`
	// Excused says that the node was released although the check did not pass. Its failures count only after it has passed once.
	Excused bool `json:"excused,omitempty"`
	// HasPassed must be set before the check can drain the node. A check that has never passed may only have a typo.
	HasPassed bool `json:"hasPassed,omitempty"`
	// Intolerant says that the last pod of the check's DaemonSet did not tolerate the status taint.
	Intolerant bool `json:"intolerant,omitempty"`
}

// A Failure is a check that counts against the node.
type Failure struct {
	health.CheckVerdict
	History
	// Why is the reason with the check's thresholds applied.
	Why waits.Reason
}

func (r *response) findFailures(checks []health.CheckVerdict, in Input) {
	before, notReady := r.Checks, r.DaemonSets
	r.Checks, r.DaemonSets, r.Failing = map[string]History{}, nil, nil
	add := func(v health.CheckVerdict, history History, forDaemonSet bool) {
		name, failing := v.Config.Name, v.State.Failing
		// A required DaemonSet counts as a failing check only on a released node. A new hold waits for the DaemonSet itself.
		if forDaemonSet && in.Released && !v.Passes() {
			r.DaemonSets, failing = append(r.DaemonSets, name), true
		}
		history.Excused = history.Excused || in.ExcuseFailing && failing
		if r.Checks[name] = history; !failing || history.Excused {
			return
		}
		failure := Failure{v, history, cmp.Or(v.State.Reason, v.Reason)}
		// After a reboot, every check fails for a moment. So only a NoSchedule taint from before the
		// reboot stays, since the node had a Lease for that one.
		r.result.TaintConfigured = r.result.TaintConfigured || !forDaemonSet && r.asksForTaint(failure) && (in.Released || r.hasNoScheduleTaint())
		if in.Released {
			r.Failing, r.result.Failures = append(r.Failing, name), append(r.result.Failures, failure)
		}
	}
	for _, v := range checks {
		was, known := before[v.Config.Name]
		add(v, was.after(v, known, in), slices.Contains(notReady, v.Config.Name))
	}
	for _, ds := range in.NotReady {
		v := health.CheckVerdict{Verdict: ds.Verdict, Config: checkFor(ds.Key), Pods: ds.Pods}
		v.For = waits.Check.Of(ds.Key)
		add(v, History{Intolerant: ds.Object != nil && !scheduling.Tolerates(ds.Object, scheduling.StatusTaint())}, true)
	}
}

func (h History) after(v health.CheckVerdict, known bool, in Input) History {
	if edited := h.Target != "" && h.Target != v.State.Target; edited || !known {
		h.HasPassed = false
		if in.ExcuseOptional {
			h.Excused = v.Config.Optional
		}
	}
	h.Target, h.HasPassed = v.State.Target, h.HasPassed || v.Passes()
	h.Excused = !v.Passes() && (h.Excused || in.ExcuseAll)
	if len(v.Pods) > 0 {
		h.Intolerant = !scheduling.PodTolerates(&v.Pods[0].Spec, scheduling.StatusTaint())
	}
	return h
}

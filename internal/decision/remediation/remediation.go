// Package remediation says what a failing check does to a released node: nothing, the status taint, or a drain.
// It is pure, and goes only as far as the Leases of the disruption limit allow.
package remediation

import (
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision/health"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/decision/scheduling"
	"github.com/nodeinit/nodeinit/internal/decision/waits"
)

// Input is what remediation needs to know of the node's release.
type Input struct {
	// Released is false while the node is held. Remediation then only keeps the checks' history.
	Released  bool
	Observing bool
	// ExcuseAll excuses each check that does not pass now, and ExcuseFailing each that has reached its failureThreshold. See History.Excused.
	ExcuseAll, ExcuseFailing bool
	// ExcuseOptional excuses an optional check that has no history.
	ExcuseOptional bool
	// KeepTaint says that the node comes from a hold under the status taint. The taint stays while the
	// node asks for a Lease, or pods would be scheduled in the meantime.
	KeepTaint bool
	// NotReady are required DaemonSets that the node is released without. Each counts as a failing check until it is Ready.
	NotReady []health.DaemonSetVerdict
}

// State is what cannot be observed again. Its JSON is a stored format.
type State struct {
	// Checks has each check's history, by name. It outlasts a reboot.
	Checks map[string]History `json:"checks,omitempty"`
	// DaemonSets are those of Input.NotReady that have not been Ready since.
	DaemonSets []string `json:"daemonSets,omitempty"`
	// Failing names the checks that count against the node.
	Failing []string `json:"failing,omitempty"`
	// Tainted says that the node has had a Lease to taint itself, and is not known to have lost it.
	Tainted bool `json:"tainted,omitempty"`
	// NoLease names the pool that was last found full.
	NoLease api.Pool `json:"noLease,omitempty"`
	Drain   Drain    `json:"drain,omitzero"`
}

// Result is what should be done now.
type Result struct {
	Failures []Failure
	// Waits are for Leases and the drain.
	Waits []waits.Wait
	// TaintLease and DrainLease say which Leases the node should hold. LastingLease says that the taint's Lease
	// should outlast the node, since an autoscaler soon deletes a drained node.
	TaintLease, DrainLease, LastingLease bool
	StatusTaint                          bool
	// TaintConfigured says that a check is failing whose whenFailing asks for the taint.
	TaintConfigured bool
	// ToEvict are the pods that the drain still has to remove, and Evict are those of them to evict now.
	ToEvict, Evict []*corev1.Pod
}

// Step responds to the checks' verdicts.
func Step(cfg config.Config, seen *observed.State, checks []health.CheckVerdict, in Input, prev State, clock *observed.Clock) (Result, State) {
	r := &response{cfg: cfg, seen: seen, clock: clock, State: prev}
	r.findFailures(checks, in)

	var taint, drain, confirmed bool
	for _, f := range r.result.Failures {
		if !r.asksForTaint(f) {
			continue
		}
		taint = true
		if f.Config.WhenFailing == config.DrainNode && f.HasPassed {
			drain, confirmed = true, confirmed || f.Outcome == observed.Fail
		}
	}
	// While the config cannot be read, the check that tainted the node cannot run, so the taint stays.
	if in.Released && seen.Config != (api.Problem{}) && r.Tainted && !in.ExcuseFailing {
		r.wait(waits.Config.ID(), waits.From(seen.Config))
		taint, r.result.TaintConfigured = true, r.result.TaintConfigured || r.hasNoScheduleTaint()
	}

	if !drain {
		r.Drain = Drain{}
	}
	if !taint || in.Observing {
		r.Tainted, r.NoLease, r.Drain = false, "", Drain{}
		return r.result, r.State
	}
	r.taint(in.KeepTaint)
	if r.result.LastingLease = drain; drain {
		r.drain(confirmed)
	}
	return r.result, r.State
}

// response is the input of one Step, with the state and the result as far as they have got.
type response struct {
	cfg   config.Config
	seen  *observed.State
	clock *observed.Clock

	State
	result Result
}

func (r *response) wait(id waits.ID, reason waits.Reason) {
	r.result.Waits = append(r.result.Waits, waits.Wait{For: id, Reason: reason})
}

// asksForTaint reports whether a failure should taint the node. It should not if the taint
// would keep away the very pod that could end the failure.
func (r *response) asksForTaint(f Failure) bool {
	return f.Config.WhenFailing != config.Report && (!f.Intolerant || !r.seen.PodSource.Current || len(f.Pods) > 0)
}

func (r *response) hasStatusTaint() bool {
	return scheduling.HasTaint(r.seen.NodeTaints(), api.StatusTaintKey)
}

func (r *response) hasNoScheduleTaint() bool {
	status := scheduling.StatusTaint()
	return slices.ContainsFunc(r.seen.NodeTaints(), func(t corev1.Taint) bool { return t.MatchTaint(&status) })
}

func (r *response) taint(keep bool) {
	lease := r.seen.TaintLease
	r.result.TaintLease = true
	if r.Tainted = !lease.Full && (r.Tainted || keep || lease.Held); !r.Tainted {
		r.Drain = Drain{}
		r.awaitLease(api.TaintPool, lease, waits.NoFreeTaintLease)
	}
	r.result.StatusTaint = r.Tainted && (lease.Held || r.hasStatusTaint())
}

func (r *response) awaitLease(pool api.Pool, lease observed.Lease, ifFull waits.Code) {
	reason := waits.FromSource(lease.Problem)
	if lease.Full {
		r.NoLease, reason = pool, waits.Reason{Code: ifFull, Have: strconv.Itoa(lease.Size)}
	}
	r.wait(waits.Lease.Of(string(pool)), reason)
}

// ExtraChecks returns a check for each required DaemonSet that the node was released without, as long as the config still requires it.
func (s State) ExtraChecks(cfg config.Config) (checks []config.Check) {
	for _, key := range slices.DeleteFunc(slices.Clone(s.DaemonSets), func(key string) bool { return !cfg.DaemonSets.Requires(key) }) {
		checks = append(checks, checkFor(key))
	}
	return checks
}

func checkFor(daemonSet string) config.Check {
	c := config.DaemonSetCheckFor(daemonSet)
	c.WhenFailing, c.FailureThreshold = config.TaintNode, 1
	return c
}

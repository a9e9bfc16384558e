package health

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/decision/pods"
	"github.com/nodeinit/nodeinit/internal/decision/waits"
)

// HeldInterval is the time between attempts at a check until the release. It leaves 50 ms for the attempt, if a pass is to be seen within 250 ms.
const HeldInterval = 200 * time.Millisecond

// CheckOnce makes one attempt at a check of cluster objects, with no thresholds and no memory of kubelet's restarts.
func CheckOnce(c config.Check, seen *observed.State, now observed.Instant) Verdict {
	v, _ := (&evaluation{seen: seen, clock: &observed.Clock{Now: now}, groups: pods.ByDaemonSet(seen.Pods)}).attempt(c)
	return v
}

// clusterCheck evaluates a check of cluster objects. It runs in every decision, but counts one attempt per
// interval, so a threshold takes as long to reach as for any other check.
func (e *evaluation) clusterCheck(c config.Check, state *Check) (Verdict, observed.CheckResult) {
	v, offline := e.attempt(c)
	interval := c.Interval
	if !e.in.Released {
		interval = min(interval, HeldInterval)
	}
	next := e.clock.Now.Add(interval - time.Duration(e.clock.Now)%interval)
	counted := func() observed.Attempts {
		return state.Attempts.Add(v.Outcome).UpTo(c.SuccessThreshold, c.FailureThreshold)
	}

	// A node that is held must see a change at once.
	atOnce := state.Attempts == observed.Attempts{} || !e.in.Released && state.Attempts.Last() != v.Outcome
	if atOnce || state.NextAttempt != 0 && e.clock.Reached(state.NextAttempt) {
		state.Attempts, next = counted(), e.clock.Now.Add(interval)
		state.NextAttempt = 0
	}
	if counted() == state.Attempts {
		state.NextAttempt = 0
	} else if state.NextAttempt == 0 || state.NextAttempt > next.Add(interval) {
		state.NextAttempt = next
	}
	e.clock.Reached(state.NextAttempt)
	// No watch tells of a container that has stopped while kubelet is not reporting.
	if c.DaemonSet != nil && e.in.Released {
		e.clock.Reached(next)
	}
	return v, observed.CheckResult{Attempts: state.Attempts, Began: e.clock.Now, Ended: e.clock.Now, Offline: offline}
}

// attempt evaluates a check once. offline says that an unknown outcome is caused by the control plane, and so may affect the whole fleet.
func (e *evaluation) attempt(c config.Check) (v Verdict, offline bool) {
	if c.DaemonSet != nil {
		return e.daemonSetCheck(c.DaemonSet.Name)
	}
	if v := currentNode(e.seen); !v.Passes() {
		return unknown(aboutTheNode(v.Reason)), true
	}
	if c.Resource != nil {
		return resourceCheck(*c.Resource, e.seen.Node), false
	}
	return conditionCheck(*c.NodeCondition, e.seen.NodeCondition(corev1.NodeConditionType(c.NodeCondition.Type))), false
}

// aboutTheNode turns the reason that the Node is not ready into one that makes sense as a check's reason.
func aboutTheNode(r waits.Reason) waits.Reason {
	if r.Code != waits.Reported {
		r.Code = waits.NotReported
	}
	return r
}

func resourceCheck(c config.ResourceCheck, node *corev1.Node) Verdict {
	switch have := node.Status.Allocatable[corev1.ResourceName(c.Name)]; {
	case have.IsZero():
		return fail(waits.Reason{Code: waits.NoResource, Subject: c.Name})
	case have.CmpInt64(int64(c.Min)) < 0:
		return fail(waits.Reason{Code: waits.TooLittleResource, Subject: c.Name, Have: have.String(), Want: c.Min.String()})
	}
	return pass()
}

func conditionCheck(c config.NodeConditionCheck, condition corev1.NodeCondition) Verdict {
	// The message is left out: it is on the Node already, and may change at each heartbeat.
	differs := waits.Reason{
		Code: waits.WrongCondition, Subject: c.Type, Have: string(condition.Status), Want: string(c.Status), Problem: api.Problem{Reason: condition.Reason},
	}
	switch {
	case condition.Type == "":
		return unknown(waits.Reason{Code: waits.NoCondition, Subject: c.Type})
	case differs.Have == differs.Want:
		return pass()
	case condition.Status == corev1.ConditionUnknown:
		return unknown(differs)
	}
	return fail(differs)
}

func (e *evaluation) daemonSetCheck(key string) (v Verdict, offline bool) {
	switch group := e.groups[key]; {
	case !e.seen.PodSource.Current:
		return unknown(aboutTheNode(waits.FromSource(e.seen.PodSource.Problem))), true
	// The control plane then marks every pod as not Ready, though they run on.
	case e.seen.NodeCondition(corev1.NodeReady).Status == corev1.ConditionUnknown:
		return unknown(waits.Reason{Code: waits.KubeletSilent}), true
	case len(group) == 0:
		return fail(waits.Reason{Code: waits.CheckFindsNoPod, Subject: key}), false
	default:
		return e.anyPod(group), slices.ContainsFunc(group, pods.MarkedUnready)
	}
}

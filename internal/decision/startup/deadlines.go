package startup

import (
	"cmp"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/decision/health"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/decision/pods"
	"github.com/nodeinit/nodeinit/internal/decision/scheduling"
	"github.com/nodeinit/nodeinit/internal/decision/waits"
)

// lastingFault is longer than any source takes to answer again after an outage of the API server.
const lastingFault = 90 * time.Second

// applyDeadlines gives up optional waits at deadline.optional, acts on required ones at
// deadline.required, and sets whether the services pass.
func (s *step) applyDeadlines(all []awaited) {
	services := s.result.Services
	services.Unmet = s.giveUp(all)

	// An agent that starts after the deadline waits for the API server's first answers before it acts on the deadline.
	pastDeadline := s.pastRequiredDeadline() && !slices.ContainsFunc(services.Unmet, unanswered)
	required := slices.ContainsFunc(all, func(a awaited) bool { return !a.optional && slices.Contains(services.Unmet, a.Wait) })
	stuck := (required || s.seen.TaintWrite != api.Problem{}) && !s.heldByOperator()
	services.Stuck = stuck && pastDeadline
	s.runDeadlineCommand(stuck)

	if len(services.Unmet) > 0 {
		s.Hold.PassingSince = 0
	} else if s.Hold.PassingSince = cmp.Or(s.Hold.PassingSince, s.clock.Now); !s.clock.Elapsed(s.cfg.StableFor, s.Hold.PassingSince) {
		services.Unmet = []waits.Wait{{For: waits.StableFor.ID(), Reason: waits.Reason{Code: waits.NotStableYet}}}
	}

	services.Waiver = s.waiver(pastDeadline)
	services.Pass = s.State != Registering && s.seen.Node != nil && !s.heldByOperator() && (len(services.Unmet) == 0 || services.Waiver != NoWaiver)
	if services.Pass {
		services.Waived = services.Unmet
	}
}

func unanswered(w waits.Wait) bool { return w.Code == waits.NoAnswer }

func (s *step) pastRequiredDeadline() bool {
	return s.clock.Elapsed(s.cfg.Deadline.Required, s.Hold.Since)
}

// giveUp moves the overdue waits to Services.GivenUp, and returns the rest.
func (s *step) giveUp(all []awaited) (rest []waits.Wait) {
	deadlocked := s.networkNeedsRelease(all)
	for _, a := range all {
		if s.overdue(a) || deadlocked && (a.optional && !unanswered(a.Wait) || a.Code == waits.NodeNotReady) {
			s.result.Services.GivenUp = append(s.result.Services.GivenUp, a.Wait)
		} else {
			rest = append(rest, a.Wait)
		}
	}
	return rest
}

// networkNeedsRelease detects a deadlock on a cluster's first nodes: the network plugin waits for a Deployment, as Cilium does for its
// operator, and the Deployment waits for a released node. The sign is a DaemonSet that is Ready on no node, and has run on this node for
// deadline.optional. But if a hostNetwork DaemonSet is Ready on other nodes, it is probably the plugin, and is only late here.
func (s *step) networkNeedsRelease(all []awaited) (overdue bool) {
	if s.verdicts.Node.Code != waits.NodeNotReady {
		return false
	}
	for _, a := range all {
		switch ds := a.daemonSet; {
		case ds == nil || ds.Object == nil:
		case ds.Object.Status.NumberReady > 0 && ds.Object.Spec.Template.Spec.HostNetwork && len(ds.Pods) > 0:
			return false
		case ds.Object.Status.NumberReady == 0 && a.optional:
			overdue = s.optionalDeadline(Timer{a.For, withoutNetwork}, slices.ContainsFunc(ds.Pods, s.kubeletHasDoneAllItCan)) || overdue
		}
	}
	return overdue
}

// kubeletHasDoneAllItCan reports whether kubelet has started the pod, or lacks only a Secret or a ConfigMap that does not exist.
func (s *step) kubeletHasDoneAllItCan(pod *corev1.Pod) bool {
	return !pods.Creating(pod) || slices.ContainsFunc(pods.AwaitedMounts(pod), func(m pods.Mount) bool { return s.seen.Missing[m] })
}

// overdue reports whether an optional wait has passed deadline.optional. The time counts from when the thing could first
// have started: the Node was Ready, and no other party's taint kept it off. A wait behind such a taint has its own timer,
// since the controller that removes the taint may be waiting for the release.
func (s *step) overdue(a awaited) bool {
	if !a.optional || unanswered(a.Wait) {
		return false
	}
	timer := Timer{For: a.For}
	blocked := a.behind != nil && s.Hold.Startable[timer] == 0
	if blocked {
		timer.While = behindTaint
	}
	return s.optionalDeadline(timer, health.NodeReady(s.seen)) && (!blocked || !scheduling.RemovedByControlPlane(*a.behind) || s.pastRequiredDeadline())
}

// optionalDeadline starts the timer if run is set and it has not started yet. It reports whether deadline.optional has passed on it.
func (s *step) optionalDeadline(timer Timer, run bool) bool {
	if s.Hold.Startable[timer] == 0 && run {
		// The map is copied, since the caller's state shares it.
		startable := map[Timer]observed.Instant{timer: s.clock.Now}
		maps.Copy(startable, s.Hold.Startable)
		s.Hold.Startable = startable
	}
	return s.clock.Elapsed(s.cfg.Deadline.Optional, s.Hold.Startable[timer])
}

// runDeadlineCommand asks for deadline.run. The command may end the machine, so it runs only on a
// node that has never had a workload, and never for a brief fault.
func (s *step) runDeadlineCommand(stuck bool) {
	hold, deadline := &s.Hold, s.cfg.Deadline
	hold.StuckSince = cmp.Or(hold.StuckSince, s.clock.Now)
	// A pass that is shorter than stableFor does not reset the time for which the node has been stuck.
	stable := !stuck && s.clock.Now.Sub(cmp.Or(hold.PassingSince, s.clock.Now)) >= s.cfg.StableFor
	if stable || s.heldByOperator() || s.observing() || !s.surelyUnused() {
		hold.StuckSince = 0
	}
	if s.result.Services.Stuck && len(deadline.Run) > 0 && !hold.DeadlineRan && s.clock.Elapsed(min(lastingFault, deadline.Required/2), hold.StuckSince) {
		hold.DeadlineRan, s.result.RunDeadlineCommand = true, true
	}
}

// surelyUnused reports whether the node is known never to have been open to workloads, and is not about to be.
func (s *step) surelyUnused() bool {
	switch {
	case s.usedBefore(), s.Machine.Lost, s.Hold.Ramped, !s.seen.Kubelet.Record.Fresh:
		return false
	case NodeOverride(s.seen.Node) == api.OverrideRelease, s.fleetOverrideReleases():
		return false
	case s.Cause == NewNode:
		// Someone may have removed the taint while nodeinit could not see.
		return s.seen.NodeSource.Current
	}
	// Kubelet may be running pods from an API server that nodeinit cannot reach.
	return s.State == Registering && !s.seen.PodsOnDisk
}

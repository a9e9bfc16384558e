package report

import (
	"fmt"
	"slices"
	"time"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/decision"
	"github.com/nodeinit/nodeinit/internal/decision/health"
	"github.com/nodeinit/nodeinit/internal/decision/pods"
	"github.com/nodeinit/nodeinit/internal/decision/waits"
)

// relisted is how long a wait must last before a new list of DaemonSets has arrived, whose counts include this node.
const relisted = 65 * time.Second

// diagnose adds the likely cause to a wait for a DaemonSet, once that wait has lasted a while.
func (w *writer) diagnose(wait waits.Wait, problem api.Problem) api.Problem {
	since := w.was.WaitingSince[wait.For]
	if wait.For.Kind != waits.DaemonSet || !w.clock.Elapsed(decision.Slow, since) {
		return problem
	}
	ds := w.d.Health.DaemonSets[slices.IndexFunc(w.d.Health.DaemonSets, func(ds health.DaemonSetVerdict) bool { return ds.For == wait.For })]
	problem = w.diagnoseDaemonSet(ds, wait, problem)
	if !w.cfg.DaemonSets.Requires(ds.Key) && problem.Fix != "" {
		problem.Fix += "; if nodes need not wait for it, add " + ds.Key + " to daemonSets.ignore"
	}
	return problem
}

func (w *writer) diagnoseDaemonSet(ds health.DaemonSetVerdict, wait waits.Wait, problem api.Problem) api.Problem {
	if len(ds.Pods) > 0 {
		return w.diagnosePod(ds, problem)
	}
	if wait.Code != waits.NoPod {
		return problem
	}
	if port, holder := pods.TakenHostPort(&ds.Object.Spec.Template.Spec, w.seen.Pods); holder != nil {
		return say(fmt.Sprintf("has no pod on this node: its host port %d is taken by pod %s/%s", port, holder.Namespace, holder.Name), "give one of the two another port")
	}
	switch {
	case !w.clock.Elapsed(relisted, w.was.WaitingSince[wait.For]):
		return problem
	// A node cannot see a pod that is not bound to it, but the DaemonSet's counts tell something.
	case ds.Object.Status.DesiredNumberScheduled == 0 || ds.Object.Status.CurrentNumberScheduled < ds.Object.Status.DesiredNumberScheduled:
		return say("has no pod on this node: not created, as far as its counts show", "see "+describeDaemonSet(ds.Key)+", for a quota or a policy that refuses it")
	}
	return say("has no pod on this node: created, but not scheduled", "see kubectl -n "+ds.Object.Namespace+" get events --field-selector reason=FailedScheduling")
}

func (w *writer) diagnosePod(ds health.DaemonSetVerdict, problem api.Problem) api.Problem {
	pod := ds.Pods[len(ds.Pods)-1]
	mounts := pods.AwaitedMounts(pod)
	i := slices.IndexFunc(mounts, func(m pods.Mount) bool { return w.seen.Missing[m] })
	if i >= 0 {
		problem = say("pod "+pod.Name+" is waiting for "+mounts[i].String()+", which does not exist", "create it")
	}

	// A node may not list Nodes or Deployments, so this is the only sign that it has of being the cluster's first node.
	if ds.Object != nil && ds.Object.Status.NumberReady == 0 && !w.d.Startup.Observing && (i >= 0 || !pods.Creating(pod)) {
		problem.Reason += "; it is Ready on no node, so this may be the cluster's first, and what it needs, such as a Deployment or a Secret that one creates, may be waiting for a released node"
		problem.Fix += "; or let that Deployment tolerate " + w.d.Startup.HoldingTaint.Key +
			", or run: kubectl annotate node " + w.seen.Node.Name + " " + api.OverrideAnnotation + "=" + api.OverrideRelease
	}
	return problem
}

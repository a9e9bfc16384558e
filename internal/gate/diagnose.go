package gate

import (
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/plan"
	"github.com/nodeinit/nodeinit/internal/pods"
)

// suspicious is how long a service may take before nodeinit spends requests and words on why.
const suspicious = 20 * time.Second

// diagnose looks deeper into a DaemonSet whose pod has been unready for a while.
func (d *decision) diagnose(key string, group []*corev1.Pod, problem Problem) Problem {
	if !d.reachedDeadline(suspicious, d.boot.WaitingSince[daemonSetWait(key)]) {
		return problem
	}
	pod := group[len(group)-1]
	mounts := pods.AwaitedMounts(pod)
	d.Find = append(d.Find, mounts...)
	i := slices.IndexFunc(mounts, func(m pods.Mount) bool { return d.seen.Missing[m] })
	if i >= 0 {
		problem = Problem{"pod " + pod.Name + " is waiting for " + mounts[i].String() + ", which does not exist", "create it"}
	}

	// A node may not list Nodes or Deployments, so this is as much as it can tell of being the first.
	readyNowhere := slices.ContainsFunc(d.landing, func(ds *appsv1.DaemonSet) bool { return plan.Key(ds) == key && ds.Status.NumberReady == 0 })
	if readyNowhere && !d.observing() && (i >= 0 || !pods.Creating(pod)) {
		problem.Reason += "; it is Ready on no node, so this may be the cluster's first, and what it needs, such as a Deployment or a Secret that one creates, may be waiting for a released node"
		problem.Fix += "; or let that Deployment tolerate " + d.holdingTaint().Key + ", or run: kubectl annotate node " + d.seen.Node.Name + " " + OverrideAnnotation + "=" + OverrideRelease
	}
	return problem
}

package gate

import (
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/pods"
)

const (
	// suspicious is how long a service may take before nodeinit spends requests and words on why.
	suspicious = 20 * time.Second
	// relisted is when the DaemonSets have been listed again, and so count this node.
	relisted = 65 * time.Second
)

// noPodProblem goes by the DaemonSet's counts: a node cannot see a pod that is not bound to it.
func (d *decision) noPodProblem(key string) Problem {
	namespace, name, _ := strings.Cut(key, "/")
	describe := fmt.Sprintf("see kubectl -n %s describe daemonset %s", namespace, name)
	var ds *appsv1.DaemonSet
	if d.reachedDeadline(relisted, d.boot.WaitingSince[daemonSetWait(key)]) {
		ds = d.landingDaemonSet(key)
	}
	switch {
	case ds == nil:
		return Problem{"has no pod on this node: not created, or not scheduled", describe + ", and its Pending pods"}
	case ds.Status.DesiredNumberScheduled == 0 || ds.Status.CurrentNumberScheduled < ds.Status.DesiredNumberScheduled:
		return Problem{"has no pod on this node: not created, as far as its counts show", describe + ", for a quota or a policy that refuses it"}
	}
	return Problem{"has no pod on this node: created, but not scheduled", "see kubectl -n " + namespace + " get events --field-selector reason=FailedScheduling"}
}

func (d *decision) landingDaemonSet(key string) *appsv1.DaemonSet {
	namespace, name, _ := strings.Cut(key, "/")
	for _, ds := range d.landing {
		if ds.Name == name && ds.Namespace == namespace {
			return ds
		}
	}
	return nil
}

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
	if ds := d.landingDaemonSet(key); ds != nil && ds.Status.NumberReady == 0 && !d.observing() && (i >= 0 || !pods.Creating(pod)) {
		problem.Reason += "; it is Ready on no node, so this may be the cluster's first, and what it needs, such as a Deployment or a Secret that one creates, may be waiting for a released node"
		problem.Fix += "; or let that Deployment tolerate " + d.holdingTaint().Key + ", or run: kubectl annotate node " + d.seen.Node.Name + " " + OverrideAnnotation + "=" + OverrideRelease
	}
	return problem
}

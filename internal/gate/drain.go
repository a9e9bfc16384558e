package gate

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/manifests"
	"github.com/nodeinit/nodeinit/internal/plan"
	"github.com/nodeinit/nodeinit/internal/pods"
)

// drain evicts a tainted node's workloads, once for each failure. Without confirmed,
// which says that the last attempt at the check failed too, it pauses.
func (d *decision) drain(confirmed bool) {
	response, node := &d.boot.Response, d.seen.Node
	// Without the taint, the evicted pods' successors could land here again.
	if response.Drained != "" || !response.Tainted || node == nil || !hasTaint(node.Spec.Taints, config.StatusTaintKey) {
		return
	}
	remaining := d.toEvict()
	switch current := d.seen.PodSource.Current; {
	case current && len(remaining) == 0:
		d.endDrain(corev1.EventTypeNormal, "Drained", "Drained.")
		return
	case d.reachedDeadline(d.cfg.Drain.Timeout, response.DrainSince):
		d.endDrain(corev1.EventTypeWarning, "DrainTimedOut", fmt.Sprintf("Gave up draining after %s, with %s.", d.cfg.Drain.Timeout, d.drainProblem(remaining).Reason))
		return
	}

	d.DrainLease = true
	if !d.seen.DrainLease.Held {
		d.awaitLease(manifests.DrainPool, d.seen.DrainLease, "so this node keeps its pods for now")
		return
	}
	if response.DrainSince == 0 {
		d.beginDrain(remaining)
	}
	d.wait(Wait{Name: "drain", Problem: d.drainProblem(remaining)})
	if confirmed && d.seen.TaintLease.Held && d.seen.TaintLease.Lasting && d.seen.PodSource.Current && d.seen.NodeSource.Current {
		d.Evict = slices.DeleteFunc(remaining, func(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil })
	}
}

// toEvict lists the pods that the drain has yet to see go. One that tolerates the taint
// may be replaced on this very node, so of those it takes only the ones that it began with.
func (d *decision) toEvict() []*corev1.Pod {
	response := d.boot.Response
	return slices.DeleteFunc(slices.Clone(d.seen.Pods), func(pod *corev1.Pod) bool {
		newcomer := response.DrainSince != 0 && plan.PodTolerates(&pod.Spec, statusTaint()) && !slices.Contains(response.Tolerant, pod.UID)
		return !pods.Workload(pod) || d.protection(pod) != pods.Unprotected || newcomer
	})
}

func (d *decision) beginDrain(remaining []*corev1.Pod) {
	response := &d.boot.Response
	response.DrainSince, response.Tolerant = d.now, nil
	for _, pod := range remaining {
		if plan.PodTolerates(&pod.Spec, statusTaint()) {
			response.Tolerant = append(response.Tolerant, pod.UID)
		}
	}
	d.reachedDeadline(d.cfg.Drain.Timeout, d.now)
	d.tell(corev1.EventTypeWarning, "Draining", fmt.Sprintf("Evicting %s, for %s.", count(len(remaining), "pod"), list(d.failing))+d.leftAlone())
}

func (d *decision) endDrain(eventType, reason, outcome string) {
	outcome += d.leftAlone()
	d.boot.Response.Drained, d.boot.Response.Tolerant = outcome, nil
	d.tell(eventType, reason, outcome)
}

func (d *decision) protection(pod *corev1.Pod) pods.Protection {
	return pods.Protected(pod, d.cfg.Drain.DeleteEmptyDirData)
}

// leftAlone names the workloads that the drain must not evict.
func (d *decision) leftAlone() (text string) {
	left := map[pods.Protection][]string{}
	for _, pod := range d.seen.Pods {
		if pods.Workload(pod) {
			left[d.protection(pod)] = append(left[d.protection(pod)], pod.Namespace+"/"+pod.Name)
		}
	}
	for protection, why := range []string{
		pods.NoController: "no controller would replace them",
		pods.Annotated:    "an annotation protects them",
		pods.HasEmptyDir:  "their emptyDir data would be lost and drain.deleteEmptyDirData is not set",
	} {
		if names := left[pods.Protection(protection)]; why != "" && len(names) > 0 {
			text += " Left alone, as " + why + ": " + list(names) + "."
		}
	}
	return text
}

// drainProblem names the first pod whose eviction was refused.
func (d *decision) drainProblem(remaining []*corev1.Pod) Problem {
	left := count(len(remaining), "pod") + " left to go"
	for _, pod := range remaining {
		if refusal, refused := d.seen.Refusals[pod.UID]; refused {
			return Problem{left + "; " + refusal.Reason, refusal.Fix}
		}
	}
	return Problem{Reason: left}
}

package agent

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodeinit/nodeinit/internal/cluster"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/manifests"
	"github.com/nodeinit/nodeinit/internal/observed"
)

type taintWriter struct {
	throttle
	// problem is why the last write failed.
	problem observed.Problem
	// pod is the token's pod at the last write, and prepared the one that a dry run was made with.
	pod, prepared types.UID
}

func newTaintWriter() taintWriter { return taintWriter{throttle: newThrottle()} }

// applyTaints reports whether it learned something that calls for a new decision.
func (a *Agent) applyTaints(ctx context.Context, t Turn) (decideAgain bool) {
	w := &a.taints
	taints, differ := cluster.MergeTaints(t.Seen.Node, t.Taints.OwnKeys, t.Taints.Want)
	if !differ {
		return a.setTaintProblem(nil)
	}
	pod := cluster.TokenPod(t.Seen.Pods)
	if pod == nil && t.Seen.PodSource == (observed.Source{}) {
		return false
	}
	if pod != nil && pod.UID != w.pod {
		w.pod = pod.UID
		w.retryNow()
	}
	if !a.due(w.notBefore) {
		return false
	}

	node, err := a.sources.client.SetTaints(ctx, t.Seen.Node, taints, pod)
	if err == nil {
		a.Log.Info("taints changed", "own", taintKeys(t.Taints.Want))
	}
	if errors.Is(err, cluster.ErrStale) {
		err = nil
		w.afterConflict(a.Now())
	} else {
		w.after(err, a.Now())
	}
	a.wakeBy(w.notBefore)
	if node != nil {
		a.sources.node.Update(node)
	}
	return a.setTaintProblem(err) || node != nil
}

func (a *Agent) setTaintProblem(err error) (changed bool) {
	if problem(err) == a.taints.problem {
		return false
	}
	if err != nil {
		a.Log.Warn("taints are not changed", "err", err)
	}
	a.taints.problem = problem(err)
	a.wake()
	return true
}

// prepareToken gets a token and a connection while the node is held anyway, so that removing the taint is one request.
func (a *Agent) prepareToken(ctx context.Context, t Turn) {
	pod := cluster.TokenPod(t.Seen.Pods)
	// A node's permission for a pod's token follows the binding by a moment; kubelet's first status comes later than that.
	if a.Config.Taint.LiftedBy == config.ByController || t.Report.Phase != manifests.Holding || t.Next.Startup.TaintKey == "" ||
		pod == nil || pod.Status.StartTime == nil || pod.UID == a.taints.prepared {
		return
	}
	a.taints.prepared = pod.UID
	if err := a.sources.client.TryToken(ctx, pod); err != nil {
		a.Log.Warn("the taint may prove impossible to remove", "err", err)
	}
}

func taintKeys(taints []corev1.Taint) []string {
	keys := make([]string, len(taints))
	for i, t := range taints {
		keys[i] = t.Key
	}
	return keys
}

package agent

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/decision/pods"
	"github.com/nodeinit/nodeinit/internal/decision/scheduling"
	"github.com/nodeinit/nodeinit/internal/kube"
)

// watchLag is how long the watch has to bring a version of the Node that a write has conflicted with.
const watchLag = 100 * time.Millisecond

// overdue is how long after its usual end an open cordon window may show that nodeinit was held up.
const overdue = 400 * time.Millisecond

type taintWriter struct {
	throttle
	// problem is why the last write failed, and windowRefused why the last cordon window was denied.
	problem, windowRefused api.Problem
	// pod is the token's pod at the last write, and prepared the one that has had a token.
	pod, prepared types.UID
	// opening says that the last decision asked for a cordon window.
	opening bool
	// staleVersion is one of the Node that must be read again, since a write has met a conflict or may have opened a window. staleAt is when.
	staleVersion string
	staleAt      observed.Instant
}

func newTaintWriter() taintWriter { return taintWriter{throttle: newThrottle()} }

func (w *taintWriter) stale(node *corev1.Node) bool {
	return node != nil && w.staleVersion != "" && node.ResourceVersion == w.staleVersion
}

// applyTaints reports whether it learned something that calls for a new decision.
func (a *Agent) applyTaints(ctx context.Context, t Turn) (decideAgain bool) {
	w := &a.taints
	// What became of a window's first write must not delay its second, nor the release.
	if opening := t.Taints.Cordon == scheduling.SetCordon; opening != w.opening {
		w.opening = opening
		w.retryNow()
	}
	want, differs := t.Taints.Applied(t.Seen.Node)
	stale := w.stale(t.Seen.Node)
	if !differs && !stale {
		return a.setTaintProblem(nil)
	}
	pod := kube.TokenPod(t.Seen.Pods)
	if pod == nil && t.Seen.PodSource == (observed.Source{}) {
		return false
	}
	if pod != nil && pod.UID != w.pod {
		w.pod = pod.UID
		w.retryNow()
	}
	if !a.due(w.notBefore) || stale && !a.due(w.staleAt.Add(watchLag)) {
		return false
	}

	if !stale && a.hasMissedEviction(ctx, t, want) {
		w.afterConflict(a.Now())
		a.wakeBy(w.notBefore)
		return false
	}
	if a.inWindow.Load() {
		// Another attempt may do better than one that hangs.
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, closeWithin)
		defer cancel()
	}
	var node *corev1.Node
	var err error
	if stale {
		if node, err = a.sources.client.Node(ctx); err == nil {
			w.staleVersion = ""
		} else {
			w.after(err, a.Now())
		}
	} else {
		node, err = a.writeTaints(ctx, t, want, pod)
	}
	a.wakeBy(w.notBefore)
	if node != nil {
		a.sources.node.Update(node)
	}
	return a.setTaintProblem(err) || node != nil
}

// hasMissedEviction reads the pods before a window that is overdue is uncordoned. What has delayed nodeinit may have delayed its
// watch, and a drain leaves the Node as it is, so the write would meet no conflict.
func (a *Agent) hasMissedEviction(ctx context.Context, t Turn, want scheduling.Scheduling) bool {
	ends := usualWindowEnd(t.Next.Startup)
	if ends == 0 || a.Now() < ends.Add(overdue) || want.Unschedulable || !t.Seen.Node.Spec.Unschedulable {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, closeWithin)
	defer cancel()
	current, _ := a.sources.client.Pods(ctx) // A failure must not keep the node cordoned.
	return slices.ContainsFunc(current, pods.BeingEvicted) && !slices.ContainsFunc(t.Seen.Pods, pods.BeingEvicted)
}

func (a *Agent) writeTaints(ctx context.Context, t Turn, want scheduling.Scheduling, pod *corev1.Pod) (*corev1.Node, error) {
	w, client := &a.taints, a.sources.client
	if w.opening {
		var cancel context.CancelFunc
		ctx, cancel = a.withinWindow(ctx)
		defer cancel()
	}
	node, err := client.SetScheduling(ctx, t.Seen.Node, want, pod)
	if errors.Is(err, kube.ErrStale) {
		w.staleVersion, w.staleAt = t.Seen.Node.ResourceVersion, a.Now()
		w.afterConflict(a.Now())
		a.wake()
		return nil, nil
	}
	w.after(err, a.Now())
	switch {
	case err == nil:
		a.Log.Info("taints changed", "own", taintKeys(t.Taints.Want), "cordoned", want.Unschedulable)
		if w.prepared = w.pod; w.opening {
			w.windowRefused = api.Problem{}
		}
	case w.opening && kube.WorthRetrying(err):
		// It may have taken effect, though its reply has not come.
		w.staleVersion, w.staleAt = t.Seen.Node.ResourceVersion, a.Now()
	case w.opening && kube.Denial(err) != "" && client.TryToken(ctx, pod) == nil:
		a.Log.Warn("the cordon window is refused", "err", err)
		w.windowRefused = api.Problem{Reason: "the API server denies it: " + kube.Denial(err), Fix: kube.ApplyManifests}
		w.notBefore = usualWindowEnd(t.Next.Startup)
		a.wake()
		return nil, nil
	}
	return node, err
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
	pod := kube.TokenPod(t.Seen.Pods)
	// A node's permission for a pod's token follows the binding by a moment; kubelet's first status comes later than that.
	if a.Config.Taint.LiftedBy == config.ByController || t.Report.Phase != api.Holding || t.Next.Startup.TaintKey == "" ||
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

package agent

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/decision"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/decision/pods"
	"github.com/nodeinit/nodeinit/internal/decision/scheduling"
	"github.com/nodeinit/nodeinit/internal/kube"
)

// taintWriter makes the requests that decision.Taints asks for, and keeps their outcomes for the next decision.
type taintWriter struct {
	throttle
	last     observed.Write
	podsRead observed.PodsRead
	// problem is why the last request failed, and windowRefused why the last cordon window was denied.
	problem, windowRefused api.Problem
	// cordons and tokenPod are what the back-off is about: whether the write opens a window, and the pod that permits it.
	cordons  bool
	tokenPod types.UID
	// tokenFor is the last pod for which a token has been asked.
	tokenFor types.UID
}

// applyTaints reports whether it has learned something that calls for a new decision.
func (a *Agent) applyTaints(ctx context.Context, t Turn) (decideAgain bool) {
	w, pod := &a.taints, pods.ForToken(t.Seen.Pods)
	// A failure to open a window must not delay its closing or the release, and a new pod may succeed where the last one failed.
	if cordons := t.Taints.Cordon == scheduling.SetCordon; cordons != w.cordons {
		w.cordons = cordons
		w.retryNow()
	}
	if pod != nil && pod.UID != w.tokenPod {
		w.tokenPod = pod.UID
		w.retryNow()
	}
	if t.Taints.Settled {
		return a.setTaintProblem(nil)
	}
	if t.Taints.Request == decision.NoRequest || !a.due(w.notBefore) {
		return false
	}

	ctx, cancel := within(ctx, t.Taints.Timeout)
	defer cancel()
	switch t.Taints.Request {
	case decision.ReadNode:
		a.setTaintProblem(a.readNodeAgain(ctx))
	case decision.ReadPods:
		bound, _ := a.cluster.client.Pods(ctx) // A failure must not keep the node cordoned.
		w.podsRead = observed.PodsRead{At: a.Now(), Pods: bound}
	default:
		a.setTaintProblem(a.writeTaints(ctx, t, pod))
	}
	a.wake()
	return true
}

func (a *Agent) readNodeAgain(ctx context.Context) error {
	node, err := a.cluster.client.Node(ctx)
	if err != nil {
		a.taints.after(err, a.Now())
		return err
	}
	a.taints.last = observed.Write{}
	a.cluster.node.Update(node)
	return nil
}

// writeTaints returns only an error that people should be told of.
func (a *Agent) writeTaints(ctx context.Context, t Turn, pod *corev1.Pod) error {
	w, client := &a.taints, a.cluster.client
	want, _ := t.Taints.Applied(t.Seen.Node)
	node, err := client.SetScheduling(ctx, t.Seen.Node, want, pod)
	w.last = observed.Write{At: a.Now(), NodeVersion: t.Seen.Node.ResourceVersion, Cordons: w.cordons, Result: resultOf(err)}
	w.podsRead = observed.PodsRead{}
	if w.last.Result == observed.Conflict {
		w.afterConflict(a.Now())
		return nil
	}
	w.after(err, a.Now())
	switch {
	case err == nil:
		a.Log.Info("taints changed", "own", taintKeys(t.Taints.Want), "cordoned", want.Unschedulable)
		a.cluster.node.Update(node)
		if w.tokenFor = w.tokenPod; w.cordons {
			w.windowRefused = api.Problem{}
		}
	// If an empty patch is accepted, the token works, and it is the cordon that is denied.
	case w.cordons && kube.Denial(err) != "" && client.TryToken(ctx, pod) == nil:
		a.Log.Warn("the cordon window is refused", "err", err)
		w.windowRefused = api.Problem{Reason: "the API server denies it: " + kube.Denial(err), Fix: kube.ApplyManifests}
		return nil
	}
	return err
}

func resultOf(err error) observed.WriteResult {
	switch {
	case err == nil:
		return observed.Written
	case errors.Is(err, kube.ErrStale):
		return observed.Conflict
	case kube.WorthRetrying(err):
		return observed.InDoubt
	}
	return observed.Denied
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
	pod := pods.ForToken(t.Seen.Pods)
	if !t.Reads.Token || pod.UID == a.taints.tokenFor {
		return
	}
	a.taints.tokenFor = pod.UID
	if err := a.cluster.client.TryToken(ctx, pod); err != nil {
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

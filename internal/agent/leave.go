package agent

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/decision/pods"
	"github.com/nodeinit/nodeinit/internal/decision/report"
	"github.com/nodeinit/nodeinit/internal/kube"
)

// Leave restores maxPods, then removes nodeinit's taints, then its Leases and all else
// that it has put on the Node. It reports whether there is a Node.
func (a *Agent) Leave(ctx context.Context) (registered bool, err error) {
	// In observe mode the loop undoes everything, in the order that the promises require.
	a.uninstalling = true
	a.Config.Mode, a.Config.Kubelet.Start, a.Config.Checks, a.Config.RolloutLabels = config.Observe, config.StartNever, nil, nil

	var last *observed.State
	var tainted bool
	err = a.runUntil(ctx, func(t Turn) bool {
		last = t.Seen
		if t.Seen.Node == nil {
			return t.Seen.NodeSource.Current || a.neverJoined()
		}
		differs := t.Taints.Remain(t.Seen.Node)
		tainted = tainted || differs
		return t.Seen.NodeSource.Current && !differs && t.Seen.Kubelet.ReducedMaxPods == 0
	})
	if err != nil {
		if source := last.NodeSource; source.Reason != "" {
			err = errors.New(source.Reason)
		}
		return last.Node != nil, fmt.Errorf("cannot undo nodeinit's changes to the Node: %w", err)
	}
	if last.Node == nil {
		return false, nil
	}
	if tainted && a.Config.Taint.LiftedBy != config.ByController {
		for _, pool := range []api.Pool{api.DrainPool, api.TaintPool} {
			if err := a.cluster.client.GiveBack(ctx, pool, pods.ForToken(last.Pods)); err != nil {
				a.Log.Warn("a Lease is left to expire", "err", err)
			}
		}
	}
	_, err = a.cluster.client.Change(ctx, last.Node.UID, traces(last.Node))
	return true, err
}

func (a *Agent) neverJoined() bool {
	if a.cluster == nil {
		return true
	}
	_, err := os.Stat(a.cluster.identity.kubeconfig)
	return errors.Is(err, fs.ErrNotExist)
}

// traces is the change that removes nodeinit's labels, annotations and conditions. The token's pod goes with the phase label.
func traces(node *corev1.Node) kube.Change {
	change := kube.Change{
		Labels:      map[string]*string{api.PhaseLabel: nil, api.ObservingLabel: nil},
		Annotations: map[string]*string{api.InfoAnnotation: nil, api.StatusAnnotation: nil, api.BootAnnotation: nil, api.OverrideAnnotation: nil},
		// The loop's last turn may have written this one, after the Node was read.
		RemoveConditions: []corev1.NodeConditionType{api.ReadyCondition},
	}
	for _, c := range node.Status.Conditions {
		if report.IsOwn(c) && c.Type != api.ReadyCondition {
			change.RemoveConditions = append(change.RemoveConditions, c.Type)
		}
	}
	return change
}

package agent

import (
	"context"
	"errors"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/nodeinit/nodeinit/internal/cluster"
	"github.com/nodeinit/nodeinit/internal/gate"
)

// lastLook lets checks and pulls, which run beside the loop, see the cluster as the loop last did.
type lastLook struct{ atomic.Pointer[look] }

type look struct {
	gate.Observed
	client  *cluster.Client
	runtime Runtime
}

// Node leaves out a Node that still describes the machine's last boot.
func (l *lastLook) Node(context.Context) (*corev1.Node, error) {
	switch seen := l.Load(); {
	case seen.NodeSource.Reason != "":
		return nil, errors.New(seen.NodeSource.Reason)
	case seen.Node == nil || !seen.NodeSource.Current || seen.Node.Status.NodeInfo.BootID != seen.BootID:
		return nil, errors.New("kubelet has not reported yet")
	default:
		return seen.Node, nil
	}
}

func (l *lastLook) Pods(context.Context) ([]*corev1.Pod, error) {
	switch seen := l.Load(); {
	case seen.PodSource.Reason != "":
		return nil, errors.New(seen.PodSource.Reason)
	case !seen.PodSource.Current:
		return nil, errors.New("the node's pods are not known yet")
	case seen.Node != nil && gate.KubeletSilent(seen.Node):
		// The control plane then marks every pod as not Ready, though they run on.
		return nil, errors.New("kubelet has stopped reporting")
	default:
		return seen.Pods, nil
	}
}

func (l *lastLook) Running(ctx context.Context) (map[string]bool, error) {
	return l.Load().runtime.Running(ctx)
}

func (l *lastLook) CSINode(ctx context.Context) (*storagev1.CSINode, error) {
	if _, err := l.Node(ctx); err != nil {
		return nil, err
	}
	return l.Load().client.CSINode(ctx)
}

func (l *lastLook) Secret(ctx context.Context, key string) (*corev1.Secret, error) {
	return l.Load().client.Secret(ctx, key)
}

package agent

import (
	"context"
	"errors"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/nodeinit/nodeinit/internal/decision/health"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
)

// lastTurn lets checks and pulls, which run beside the loop, see the cluster as the loop last did.
type lastTurn struct{ atomic.Pointer[turnView] }

type turnView struct {
	*observed.State
	cluster *cluster
}

// Node returns an error for a Node that still describes the machine's last boot.
func (l *lastTurn) Node(context.Context) (*corev1.Node, error) {
	switch seen := l.Load(); {
	case seen.NodeSource.Reason != "":
		return nil, errors.New(seen.NodeSource.Reason)
	case !seen.NodeSource.Current || !health.FromThisBoot(seen.State):
		return nil, errors.New("kubelet has not reported yet")
	default:
		return seen.Node, nil
	}
}

func (l *lastTurn) CSINode(ctx context.Context) (*storagev1.CSINode, error) {
	if _, err := l.Node(ctx); err != nil {
		return nil, err
	}
	return l.Load().cluster.client.CSINode(ctx)
}

func (l *lastTurn) Secret(ctx context.Context, key string) (*corev1.Secret, error) {
	return l.Load().cluster.client.Secret(ctx, key)
}

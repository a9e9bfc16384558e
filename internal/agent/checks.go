package agent

import (
	"context"
	"errors"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/nodeinit/nodeinit/internal/decision/health"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/kube"
)

// lastLook lets checks and pulls, which run beside the loop, see the cluster as the loop last did.
type lastLook struct{ atomic.Pointer[look] }

type look struct {
	*observed.State
	client *kube.Client
}

// Node leaves out a Node that still describes the machine's last boot.
func (l *lastLook) Node(context.Context) (*corev1.Node, error) {
	switch seen := l.Load(); {
	case seen.NodeSource.Reason != "":
		return nil, errors.New(seen.NodeSource.Reason)
	case !seen.NodeSource.Current || !health.FromThisBoot(seen.State):
		return nil, errors.New("kubelet has not reported yet")
	default:
		return seen.Node, nil
	}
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

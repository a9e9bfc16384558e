package cluster

import (
	"context"
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// TryToken makes a dry run of an empty patch, which leaves a token and a connection ready for a real one.
func (c *Client) TryToken(ctx context.Context, pod *corev1.Pod) error {
	_, err := c.patchNode(ctx, []byte("{}"), pod, true)
	return err
}

// TryTaint makes a dry run of removing the taint with this key, or of adding it if the node has none.
func (c *Client) TryTaint(ctx context.Context, node *corev1.Node, key string, pod *corev1.Pod) error {
	taints, had := MergeTaints(node, []string{key}, nil)
	if !had {
		taints = append(taints, corev1.Taint{Key: key, Effect: corev1.TaintEffectNoSchedule})
	}
	body, err := json.Marshal(map[string]map[string][]corev1.Taint{"spec": {"taints": taints}})
	if err == nil {
		_, err = c.patchNode(ctx, body, pod, true)
	}
	return err
}

// TryOverreach makes a dry run of setting a label on the node's own Node, which the admission policy must deny.
func (c *Client) TryOverreach(ctx context.Context, pod *corev1.Pod) (denied bool, err error) {
	_, err = c.patchNode(ctx, []byte(`{"metadata": {"labels": {"nodeinit/doctor": "dry-run"}}}`), pod, true)
	if apierrors.IsInvalid(err) || apierrors.IsForbidden(err) {
		return true, nil
	}
	return false, err
}

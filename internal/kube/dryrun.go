package kube

import (
	"cmp"
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/nodeinit/nodeinit/internal/background"
	"github.com/nodeinit/nodeinit/internal/decision/pods"
)

// TryToken makes a dry run of an empty patch, which leaves a token and a connection ready for a real one.
func (c *Client) TryToken(ctx context.Context, pod *corev1.Pod) error {
	_, err := c.patchNode(ctx, []byte("{}"), pod, true)
	return err
}

// TryTaint makes a dry run of removing the taint with this key, or of adding it if the node has none.
func (c *Client) TryTaint(ctx context.Context, node *corev1.Node, key string, pod *corev1.Pod) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	for {
		// Without the version, a taint that someone else has just changed would be denied as if nodeinit had.
		_, err := c.patchScheduling(ctx, node.ResourceVersion, toggled(node, key), pod, true)
		if !apierrors.IsConflict(err) {
			return err
		}
		if node, err = c.Node(ctx); err != nil {
			return err
		}
	}
}

// tokenPodLimit is how long the token's pod may take to reach a node that nodeinit has just labelled.
const tokenPodLimit = 5 * time.Second

// CanChangeTaints makes a dry run of a change to the first taint of the Node that has one of the keys, or else of adding the last.
func (c *Client) CanChangeTaints(ctx context.Context, keys []string) error {
	for deadline := time.Now().Add(tokenPodLimit); ; {
		node, nodeErr := c.Node(ctx)
		bound, podsErr := c.Pods(ctx)
		if err := cmp.Or(nodeErr, podsErr); err != nil {
			return err
		}
		key := keys[len(keys)-1]
		if i := slices.IndexFunc(node.Spec.Taints, func(t corev1.Taint) bool { return slices.Contains(keys, t.Key) }); i >= 0 {
			key = node.Spec.Taints[i].Key
		}
		// A refusal may pass: the token's pod may be on its way.
		err := c.TryTaint(ctx, node, key, pods.ForToken(bound))
		if err == nil || time.Now().After(deadline) || !background.Sleep(ctx, 500*time.Millisecond) {
			return err
		}
	}
}

// TryOverreach makes a dry run of setting a label on the node's own Node, which the admission policy must deny.
func (c *Client) TryOverreach(ctx context.Context, pod *corev1.Pod) (denied bool, err error) {
	_, err = c.patchNode(ctx, []byte(`{"metadata": {"labels": {"nodeinit/doctor": "dry-run"}}}`), pod, true)
	if apierrors.IsInvalid(err) || apierrors.IsForbidden(err) {
		return true, nil
	}
	return false, err
}

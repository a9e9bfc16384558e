package kube

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeinit/nodeinit/internal/api"
)

// whyNoTokenPod explains why the node has no pod of nodeinit's DaemonSet. It goes by the DaemonSet's status,
// since a node can read neither events nor a pod that is not bound to it.
func (c *Client) whyNoTokenPod(ctx context.Context) error {
	const kubectl = "see kubectl -n " + api.Namespace
	const missing = "this node has no pod of DaemonSet " + api.DaemonSet + ", which gives it the permission to change its taints: "
	switch ds, err := c.ownDaemonSet(ctx); {
	case err != nil && !apierrors.IsForbidden(err):
		return err
	case ds == nil:
		return &Error{Reason: missing + noManifests, Fix: ApplyManifests}
	case ds.Spec.Template.Spec.ServiceAccountName != api.Name:
		return &Error{Reason: missing + "the cluster's manifests are for another taint.liftedBy", Fix: forThisNode}
	case ds.Status.DesiredNumberScheduled == 0 || ds.Status.CurrentNumberScheduled < ds.Status.DesiredNumberScheduled:
		return &Error{missing + "the DaemonSet exists, but the pod has not been created, as when a ResourceQuota or an admission policy forbids it",
			kubectl + " describe daemonset " + api.Name, nil}
	}
	return &Error{missing + "the pod has not been scheduled, as when the node is full; it preempts no pod",
		kubectl + " describe pods -l app.kubernetes.io/name=" + api.Name + " --field-selector spec.nodeName=", nil}
}

// TokenRef keeps only what a token is bound to, so that a change of the pod's status is no new input to a worker. It returns nil for nil.
func TokenRef(pod *corev1.Pod) *corev1.Pod {
	if pod == nil {
		return nil
	}
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: pod.Name, UID: pod.UID}}
}

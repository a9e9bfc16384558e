package kube

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/nodeinit/nodeinit/internal/api"
)

const leasesPath = "/apis/coordination.k8s.io/v1/namespaces/" + api.LeaseNamespace + "/leases"

// GiveBack frees the Lease that the node holds in the pool, if it holds one.
func (c *Client) GiveBack(ctx context.Context, kind api.Pool, pod *corev1.Pod) error {
	leases, err := c.listLeases(ctx, kind, pod)
	for _, lease := range pointers(leases) {
		if holder(lease) == c.nodeName {
			err = errors.Join(err, c.patchLease(ctx, lease, pod, 0))
		}
	}
	return err
}

func (c *Client) listLeases(ctx context.Context, kind api.Pool, pod *corev1.Pod) ([]coordinationv1.Lease, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	var list coordinationv1.LeaseList
	// This list must not be stale, or it could hide this node's own Lease. Since Kubernetes 1.31 the watch cache serves consistent lists too.
	err := c.asNodeinit(ctx, pod, http.MethodGet, leasesPath, func(r *rest.Request) error {
		return r.Param("labelSelector", api.PoolLabel+"="+string(kind)).Do(ctx).Into(&list)
	})
	return list.Items, explain("list the Leases", err, ApplyManifests)
}

// patchLease holds a Lease for life, or frees it if that is 0, if it is still as it was read.
func (c *Client) patchLease(ctx context.Context, lease *coordinationv1.Lease, pod *corev1.Pod, life time.Duration) error {
	var patch struct {
		Metadata struct {
			ResourceVersion string `json:"resourceVersion"`
		} `json:"metadata"`
		// A null removes its field.
		Spec struct {
			Holder   *string           `json:"holderIdentity"`
			Seconds  *float64          `json:"leaseDurationSeconds"`
			Acquired *metav1.MicroTime `json:"acquireTime"`
			Renewed  *metav1.MicroTime `json:"renewTime"`
		} `json:"spec"`
	}
	patch.Metadata.ResourceVersion = lease.ResourceVersion
	if spec, now := &patch.Spec, metav1.NowMicro(); life > 0 {
		spec.Holder, spec.Seconds, spec.Acquired, spec.Renewed = &c.nodeName, new(life.Seconds()), &now, &now
		if holder(lease) == c.nodeName {
			spec.Acquired = lease.Spec.AcquireTime
		}
	}
	body, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if lease.ResourceVersion == "" {
		return c.createLease(ctx, lease, pod, life)
	}
	err = c.asNodeinit(ctx, pod, http.MethodPatch, leasesPath+"/"+lease.Name, func(r *rest.Request) error {
		return r.SetHeader("Content-Type", string(types.MergePatchType)).Body(body).Do(ctx).Error()
	})
	return explain("write to Lease "+lease.Name, err, ApplyManifests)
}

// createLease fails with a conflict if another node has been first.
func (c *Client) createLease(ctx context.Context, missing *coordinationv1.Lease, pod *corev1.Pod, life time.Duration) error {
	lease, now := missing.DeepCopy(), metav1.NowMicro()
	lease.Spec = coordinationv1.LeaseSpec{HolderIdentity: &c.nodeName, LeaseDurationSeconds: new(int32(life.Seconds())), AcquireTime: &now, RenewTime: &now}
	err := c.asNodeinit(ctx, pod, http.MethodPost, leasesPath, func(r *rest.Request) error { return r.Body(lease).Do(ctx).Error() })
	if apierrors.IsAlreadyExists(err) {
		return apierrors.NewConflict(coordinationv1.Resource("leases"), lease.Name, err)
	}
	return explain("create Lease "+lease.Name, err, ApplyManifests)
}

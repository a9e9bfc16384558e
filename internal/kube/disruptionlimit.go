package kube

import (
	"context"
	"encoding/json"
	"net/http"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/nodeinit/nodeinit/internal/api"
)

// nodesPerLease makes the disruption limit a fifth of the nodes, as it is for Karpenter's node repair.
const nodesPerLease = 5

// disruptionLimit is how many of a pool's Leases the cluster is large enough to use.
func (c *Client) disruptionLimit(ctx context.Context, size int) (int, error) {
	if size <= 1 {
		return size, nil
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	nodes, err := c.countNodes(ctx, size*nodesPerLease)
	return min(size, max(1, nodes/nodesPerLease)), err
}

// countNodes counts the nodes on which nodeinit acts, and may stop at enough. What it is not permitted to count is 0.
func (c *Client) countNodes(ctx context.Context, enough int) (int, error) {
	if c.secondIdentity == nil {
		ds, err := c.ownDaemonSet(ctx)
		if ds == nil {
			return 0, err
		}
		return int(ds.Status.DesiredNumberScheduled), nil
	}
	// With taint.kubeconfig, the DaemonSet targets no node.
	var list metav1.PartialObjectMetadataList
	err := c.asSecondIdentity(http.MethodGet, "/api/v1/nodes", func(r *rest.Request) error {
		body, err := r.SetHeader("Accept", "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1").
			Param("labelSelector", api.PhaseLabel+",!"+api.ObservingLabel).Param("limit", strconv.Itoa(enough)).Do(ctx).Raw()
		if err != nil {
			return err
		}
		return json.Unmarshal(body, &list)
	})
	if apierrors.IsForbidden(err) {
		return 0, nil
	}
	return len(list.Items), explain("count the nodes", err, ApplyManifests)
}

package cluster

import (
	"context"
	"math/rand/v2"
	"net/http"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
)

// relistEvery is how often a held node looks for changed DaemonSets and for the fleet's override.
const relistEvery = time.Minute

// DaemonSets lists the cluster's DaemonSets once, from the API server's cache.
func (c *Client) DaemonSets(ctx context.Context) ([]*appsv1.DaemonSet, error) {
	ctx, cancel := context.WithTimeout(ctx, 3*requestTimeout)
	defer cancel()
	var list appsv1.DaemonSetList
	err := c.asNode(http.MethodGet, "/apis/apps/v1/daemonsets", func(r *rest.Request) error {
		return r.Param("resourceVersion", fromCache).Do(ctx).Into(&list)
	})
	if err != nil {
		return nil, explain("list DaemonSets", err, ApplyManifests)
	}
	all := make([]*appsv1.DaemonSet, len(list.Items))
	for i := range list.Items {
		all[i] = &list.Items[i]
		delete(all[i].Annotations, corev1.LastAppliedConfigAnnotation)
	}
	return all, nil
}

// PollDaemonSets keeps a view of the DaemonSets until ctx ends, listing them each
// minute and whenever soon is signalled. They are never watched: their status changes
// with each node that joins, so watches would cost the square of the fleet's size.
func (c *Client) PollDaemonSets(ctx context.Context, soon <-chan struct{}, changed func()) *View[*appsv1.DaemonSet] {
	view := newView[*appsv1.DaemonSet](changed)
	go func() {
		var pace pace
		for {
			delay := relistEvery - rand.N(relistEvery/10)
			all, err := c.DaemonSets(ctx)
			if err == nil {
				view.replace(all)
				pace.reset()
			} else {
				view.setCurrent(false, err)
				// Missing rights take a person to mend, and the token's pod is the sign that they have.
				delay = pace.next(err, apierrors.IsForbidden(err))
			}
			select {
			case <-time.After(delay):
			case <-soon:
			case <-ctx.Done():
				return
			}
		}
	}()
	return view
}

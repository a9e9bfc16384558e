package kube

import (
	"context"
	"math/rand/v2"
	"net/http"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/background"
	"github.com/nodeinit/nodeinit/internal/decision/scheduling"
)

const (
	// relistEvery is how often a held node looks for changed DaemonSets and for the fleet's override.
	relistEvery = time.Minute
	// relistPause is the least time between lists, however often one is asked for.
	relistPause = time.Second
)

// DaemonSets lists the cluster's DaemonSets once, from the API server's cache. Each template has its RuntimeClass's node selector too.
func (c *Client) DaemonSets(ctx context.Context) ([]*appsv1.DaemonSet, error) {
	ctx, cancel := context.WithTimeout(ctx, 3*requestTimeout)
	defer cancel()
	var list appsv1.DaemonSetList
	if err := c.listCached(ctx, "/apis/apps/v1/daemonsets", "", &list); err != nil {
		return nil, explain("list DaemonSets", err, ApplyManifests)
	}
	all := pointers(list.Items)
	for _, ds := range all {
		delete(ds.Annotations, corev1.LastAppliedConfigAnnotation)
		// nodeinit's own say when the override was set.
		if scheduling.Key(ds) != api.DaemonSet {
			ds.ManagedFields = nil
		}
	}
	if !slices.ContainsFunc(all, func(ds *appsv1.DaemonSet) bool { return ds.Spec.Template.Spec.RuntimeClassName != nil }) {
		return all, nil
	}
	// A node may always read these. A person who may not still gets a plan.
	var classes nodev1.RuntimeClassList
	if err := c.listCached(ctx, "/apis/node.k8s.io/v1/runtimeclasses", "", &classes); err != nil && !apierrors.IsForbidden(err) {
		return nil, explain("list RuntimeClasses", err, "")
	}
	scheduling.AddRuntimeClasses(all, pointers(classes.Items))
	return all, nil
}

// ownDaemonSet returns nil if there is none. A node may list DaemonSets, but not get one.
func (c *Client) ownDaemonSet(ctx context.Context) (*appsv1.DaemonSet, error) {
	var list appsv1.DaemonSetList
	err := c.listCached(ctx, "/apis/apps/v1/namespaces/"+api.Namespace+"/daemonsets", "metadata.name="+api.Name, &list)
	if err != nil || len(list.Items) == 0 {
		return nil, explain("list DaemonSets", err, ApplyManifests)
	}
	return &list.Items[0], nil
}

func (c *Client) listCached(ctx context.Context, path, selector string, into runtime.Object) error {
	return c.asNode(http.MethodGet, path, func(r *rest.Request) error {
		if selector != "" {
			r.Param("fieldSelector", selector)
		}
		return r.Param("resourceVersion", fromCache).Do(ctx).Into(into)
	})
}

func pointers[T any](items []T) []*T {
	all := make([]*T, len(items))
	for i := range items {
		all[i] = &items[i]
	}
	return all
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
				// Missing permissions take a person to grant, and the token's pod is the sign that they have.
				delay = pace.next(err, apierrors.IsForbidden(err))
			}
			due := time.After(delay)
			// Looking for credentials costs the API server nothing, and the first pulls wait for this list.
			if !noCredentials(err) && !background.Sleep(ctx, min(relistPause, delay)) {
				return
			}
			select {
			case <-due:
			case <-soon:
			case <-ctx.Done():
				return
			}
		}
	}()
	return view
}

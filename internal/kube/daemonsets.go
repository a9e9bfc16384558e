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
		// The managedFields of nodeinit's own DaemonSet say when the fleet's override was set.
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

// A DaemonSetPoller is given a number, and lists the DaemonSets each minute and whenever that number changes. With 0 it stops, and forgets them.
// It never watches: a DaemonSet's status changes with each node that joins, so watches would cost the square of the fleet's size.
type DaemonSetPoller = background.Worker[int, Seen[*appsv1.DaemonSet]]

// StartDaemonSetPoller starts a DaemonSetPoller, which runs until ctx ends.
func (c *Client) StartDaemonSetPoller(ctx context.Context, changed func()) *DaemonSetPoller {
	var pace pace
	var notBefore time.Time
	return background.Start(ctx, changed, func(ctx context.Context, serial int, last Seen[*appsv1.DaemonSet]) (Seen[*appsv1.DaemonSet], time.Duration) {
		if serial == 0 {
			return Seen[*appsv1.DaemonSet]{}, background.Idle
		}
		if early := time.Until(notBefore); early > 0 {
			return last, early
		}
		all, err := c.DaemonSets(ctx)
		pause := relistEvery - rand.N(relistEvery/10)
		if err == nil {
			pace.reset()
			last = Seen[*appsv1.DaemonSet]{Items: slices.SortedFunc(slices.Values(all), byName), Current: true, Listed: time.Now()}
		} else {
			// A 403 is retried slowly. It takes a person to grant the permission, and the agent asks again when the token's pod shows that they have.
			last.Current, last.Err, pause = false, err, pace.next(err, apierrors.IsForbidden(err))
		}
		// Looking for credentials costs the API server nothing, and the first pulls wait for this list.
		if !noCredentials(err) {
			notBefore = time.Now().Add(min(relistPause, pause))
		}
		return last, pause
	})
}

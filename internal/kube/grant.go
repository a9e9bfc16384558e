package kube

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/background"
	"github.com/nodeinit/nodeinit/internal/config"
)

// ErrNoGrant is a clear answer: the cluster lacks something without which the startup taint cannot be removed.
var ErrNoGrant = errors.New("the cluster lacks nodeinit's grant")

const (
	noManifests    = "nodeinit's manifests are not in the cluster"
	forThisNode    = "with this node's config, " + ApplyManifests
	rbacPath       = "/apis/rbac.authorization.k8s.io/v1/"
	listRole       = api.OptionsRole
	controllerRule = "/apis/readiness.node.x-k8s.io/v1alpha1/nodereadinessrules/" + api.Name
)

func noGrant(reason, fix string) error { return &Error{reason, fix, ErrNoGrant} }

// CheckGrant returns nil if the cluster has all that it takes to remove such a taint, and ErrNoGrant if it is known not to.
// Any other error says nothing of that. A bootstrap token is enough to ask.
func (c *Client) CheckGrant(ctx context.Context, taint config.Taint) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	ds, err := c.ownDaemonSet(ctx)
	if apierrors.IsForbidden(err) && c.wouldBePermitted(ctx) {
		return noGrant(noManifests+", or are older than this nodeinit", ApplyManifests)
	} else if err != nil {
		return err
	}

	var binding rbacv1.ClusterRoleBinding
	needed := []neededObject{{"ClusterRole", rbacPath + "clusterroles/" + listRole, nil}, {"ClusterRoleBinding", rbacPath + "clusterrolebindings/" + listRole, nil}}
	switch {
	case taint.LiftedBy == config.ByController:
		return c.need(ctx, append(needed, neededObject{"NodeReadinessRule", controllerRule, nil}))
	case ds == nil:
		return noGrant("the cluster has no DaemonSet "+api.DaemonSet, ApplyManifests)
	// The identity in taint.kubeconfig may have its permission from elsewhere.
	case taint.LiftedBy == config.ByKubeconfig:
		return c.need(ctx, needed)
	case ds.Spec.Template.Spec.ServiceAccountName != api.Name:
		return noGrant("the cluster's manifests are for another taint.liftedBy", forThisNode)
	case ds.Spec.Template.Spec.PriorityClassName == api.Name:
		needed = append(needed, neededObject{"PriorityClass", "/apis/scheduling.k8s.io/v1/priorityclasses/" + api.Name, nil})
	}
	if err := c.need(ctx, append(needed,
		neededObject{"ClusterRoleBinding", rbacPath + "clusterrolebindings/" + api.Name, &binding},
		neededObject{"ClusterRole", rbacPath + "clusterroles/" + api.Name, nil},
		neededObject{"ServiceAccount", "/api/v1/namespaces/" + api.Namespace + "/serviceaccounts/" + api.Name, nil},
	)); err != nil {
		return err
	}
	switch keys, listed := binding.Annotations[api.TaintKeysAnnotation]; {
	case !slices.Contains(binding.Subjects, rbacv1.Subject{Kind: rbacv1.ServiceAccountKind, Namespace: api.Namespace, Name: api.Name}):
		return noGrant("ClusterRoleBinding "+api.Name+" does not name nodeinit's service account", ApplyManifests)
	case listed && !slices.Contains(strings.Fields(keys), taint.Key):
		return noGrant("the cluster's manifests are for another taint.key", forThisNode)
	}
	return nil
}

// A neededObject is read into into, unless that is nil.
type neededObject struct {
	kind, path string
	into       runtime.Object
}

// need reads the objects concurrently, since kubelet's start waits for the answer. A missing object is reported before any other error.
func (c *Client) need(ctx context.Context, objects []neededObject) error {
	errs := make([]error, len(objects))
	var reading sync.WaitGroup
	for i, o := range objects {
		reading.Go(func() {
			errs[i] = c.asNode(http.MethodGet, o.path, func(r *rest.Request) error {
				if o.into == nil {
					return r.Do(ctx).Error()
				}
				return r.Do(ctx).Into(o.into)
			})
		})
	}
	reading.Wait()
	name := func(i int) string { return objects[i].kind + " " + path.Base(objects[i].path) }
	if i := slices.IndexFunc(errs, apierrors.IsNotFound); i >= 0 {
		return noGrant("the cluster has no "+name(i), ApplyManifests)
	}
	if i := slices.IndexFunc(errs, func(err error) bool { return err != nil }); i >= 0 {
		return explain("read "+name(i), errs[i], ApplyManifests)
	}
	return nil
}

// wouldBePermitted reports whether the client is in a group that the manifests permit to list DaemonSets. For
// any other identity, a 403 does not show that the manifests are missing.
func (c *Client) wouldBePermitted(ctx context.Context) bool {
	var review authenticationv1.SelfSubjectReview
	err := c.asNode(http.MethodPost, "/apis/authentication.k8s.io/v1/selfsubjectreviews", func(r *rest.Request) error {
		return r.Body(&review).Do(ctx).Into(&review)
	})
	groups := review.Status.UserInfo.Groups
	return err == nil && (slices.Contains(groups, "system:nodes") || slices.Contains(groups, "system:bootstrappers"))
}

// A GrantQuery asks for the grant to be looked for. Serial tells one query from the next, and is 0 if there is none.
type GrantQuery struct {
	Taint  config.Taint
	Serial int64
}

// A GrantPoller returns the Serial of the last query for which the cluster has had the grant.
type GrantPoller = background.Worker[GrantQuery, int64]

// StartGrantPoller starts a GrantPoller, which runs until ctx ends. A query has no deadline: it takes a person to apply the manifests.
func (c *Client) StartGrantPoller(ctx context.Context, changed func()) *GrantPoller {
	var current int64
	backoff := background.Backoff{First: 10 * time.Second, Longest: 2 * time.Minute}
	return background.Start(ctx, changed, func(ctx context.Context, query GrantQuery, found int64) (int64, time.Duration) {
		switch query.Serial {
		case 0, found:
			return found, background.Idle
		case current:
			if err := c.CheckGrant(ctx, query.Taint); err != nil {
				return found, RetryAfter(err) + backoff.Next()
			}
			return query.Serial, background.Idle
		}
		// A new query follows the hook's own answer, so it begins with a pause.
		current = query.Serial
		backoff.Reset()
		return found, backoff.Next()
	})
}

// CheckGrant asks as a new node would.
func (u User) CheckGrant(ctx context.Context, installed Installation) error {
	taint := config.Taint{Key: installed.Keys()[0], LiftedBy: cmp.Or(installed.LiftedBy, config.ByToken)}
	return u.advise(u.client.CheckGrant(ctx, taint), "read nodeinit's objects")
}

package cluster

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/manifests"
	"github.com/nodeinit/nodeinit/internal/wake"
)

// ErrNoGrant is a clear answer: the cluster lacks something without which the startup taint cannot be removed.
var ErrNoGrant = errors.New("the cluster lacks nodeinit's grant")

const (
	noManifests    = "nodeinit's manifests are not in the cluster"
	forThisNode    = "with this node's config, " + ApplyManifests
	rbacPath       = "/apis/rbac.authorization.k8s.io/v1/"
	controllerRule = "/apis/readiness.node.x-k8s.io/v1alpha1/nodereadinessrules/" + manifests.Name
)

func noGrant(reason, fix string) error { return &Error{reason, fix, ErrNoGrant} }

// CheckGrant returns nil if the cluster has all that it takes to remove such a taint, and ErrNoGrant if it is known not to.
// Any other error says nothing of that. A bootstrap token is enough to ask.
func (c *Client) CheckGrant(ctx context.Context, taint config.Taint) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	switch ds, err := c.ownDaemonSet(ctx); {
	case apierrors.IsForbidden(err) && c.wouldBePermitted(ctx):
		return noGrant(noManifests+", or are older than this nodeinit", ApplyManifests)
	case err != nil:
		return err
	case taint.LiftedBy == config.ByController:
		return c.need(ctx, "NodeReadinessRule", controllerRule, nil)
	case ds == nil:
		return noGrant("the cluster has no DaemonSet "+manifests.DaemonSet, ApplyManifests)
	// The identity in taint.kubeconfig may have its permission from elsewhere.
	case taint.LiftedBy == config.ByKubeconfig:
		return nil
	case ds.Spec.Template.Spec.ServiceAccountName != manifests.Name:
		return noGrant("the cluster's manifests are for another taint.liftedBy", forThisNode)
	}

	var binding rbacv1.ClusterRoleBinding
	if err := c.need(ctx, "ClusterRoleBinding", rbacPath+"clusterrolebindings/"+manifests.Name, &binding); err != nil {
		return err
	}
	switch keys, listed := binding.Annotations[manifests.TaintKeysAnnotation]; {
	case !slices.Contains(binding.Subjects, rbacv1.Subject{Kind: rbacv1.ServiceAccountKind, Namespace: manifests.Namespace, Name: manifests.Name}):
		return noGrant("ClusterRoleBinding "+manifests.Name+" does not name nodeinit's service account", ApplyManifests)
	case listed && !slices.Contains(strings.Fields(keys), taint.Key):
		return noGrant("the cluster's manifests are for another taint.key", forThisNode)
	}
	return c.need(ctx, "ClusterRole", rbacPath+"clusterroles/"+manifests.Name, nil)
}

// need reads an object that has nodeinit's name.
func (c *Client) need(ctx context.Context, kind, path string, into runtime.Object) error {
	err := c.asNode(http.MethodGet, path, func(r *rest.Request) error {
		if into == nil {
			return r.Do(ctx).Error()
		}
		return r.Do(ctx).Into(into)
	})
	if apierrors.IsNotFound(err) {
		return noGrant("the cluster has no "+kind+" "+manifests.Name, ApplyManifests)
	}
	return explain("read "+kind+" "+manifests.Name, err, ApplyManifests)
}

// wouldBePermitted reports whether the client is in a group that the manifests let ask. For any other identity, a 403 is no answer.
func (c *Client) wouldBePermitted(ctx context.Context) bool {
	var review authenticationv1.SelfSubjectReview
	err := c.asNode(http.MethodPost, "/apis/authentication.k8s.io/v1/selfsubjectreviews", func(r *rest.Request) error {
		return r.Body(&review).Do(ctx).Into(&review)
	})
	groups := review.Status.UserInfo.Groups
	return err == nil && (slices.Contains(groups, "system:nodes") || slices.Contains(groups, "system:bootstrappers"))
}

// AwaitGrant asks until the cluster has the grant, or ctx ends. There is no deadline: it takes a person to apply the manifests.
func (c *Client) AwaitGrant(ctx context.Context, taint config.Taint, changed func()) (found *atomic.Bool) {
	found = new(atomic.Bool)
	go func() {
		backoff := Backoff{First: 10 * time.Second, Longest: 2 * time.Minute}
		for err := error(nil); wake.After(ctx, backoff.Next(err)); {
			if err = c.CheckGrant(ctx, taint); err == nil {
				found.Store(true)
				changed()
				return
			}
		}
	}()
	return found
}

// CheckGrant asks as a new node would.
func (u User) CheckGrant(ctx context.Context, installed manifests.Options) error {
	taint := config.Taint{Key: installed.Keys()[0], LiftedBy: cmp.Or(installed.LiftedBy, config.ByToken)}
	return u.advise(u.client.CheckGrant(ctx, taint), "read nodeinit's objects")
}

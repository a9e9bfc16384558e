package kube

import (
	"context"
	"errors"
	"net/http"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/retry"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision/scheduling"
)

// These are dry runs under the identity of a node's nodeinit, so they go through the authorizers and the admission policies as its own requests would.

// ErrNoImpersonation means that the user may not ask in that way.
var ErrNoImpersonation = errors.New("this kubeconfig may not impersonate nodeinit")

// Identity is the one that changes taints.
func (i Installation) Identity() Identity {
	if i.LiftedBy == config.ByKubeconfig {
		return Identity{api.Name, []string{api.LifterGroup}}
	}
	return ServiceAccount(api.Namespace, api.Name)
}

// A Rehearsal is for the token of one node.
type Rehearsal struct {
	User
	As   Identity
	Node string
}

func (r Rehearsal) try(ctx context.Context, verb, path, contentType string, body []byte) error {
	err := r.client.asNode(verb, path, func(request *rest.Request) error {
		return request.SetHeader("Impersonate-User", r.As.User).SetHeader("Impersonate-Group", r.As.Groups...).
			SetHeader("Impersonate-Extra-Authentication.kubernetes.io%2Fnode-name", r.Node).
			SetHeader("Content-Type", contentType).Param("dryRun", metav1.DryRunAll).Body(body).Timeout(requestTimeout).Do(ctx).Error()
	})
	if apierrors.IsForbidden(err) && strings.Contains(err.Error(), "cannot impersonate") {
		return ErrNoImpersonation
	}
	return err
}

// Patch tries a merge patch of a Node.
func (r Rehearsal) Patch(ctx context.Context, node, patch string) error {
	return r.try(ctx, http.MethodPatch, "/api/v1/nodes/"+node, string(types.MergePatchType), []byte(patch))
}

// ToggleTaint tries to remove the taint with this key, or to add it if the Node has none.
func (r Rehearsal) ToggleTaint(ctx context.Context, name, key string) error {
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		node, err := r.User.Node(ctx, name)
		if err != nil {
			return err
		}
		patch, err := schedulingPatch(node.ResourceVersion, toggled(node, key))
		if err != nil {
			return err
		}
		return r.Patch(ctx, name, string(patch))
	})
}

func toggled(node *corev1.Node, key string) scheduling.Scheduling {
	want, had := scheduling.MergeScheduling(node, []string{key}, nil, scheduling.Uncordon)
	if !had {
		want.Taints = append(want.Taints, corev1.Taint{Key: key, Effect: corev1.TaintEffectNoSchedule})
	}
	return want
}

// TakeLease tries to take the pool's first Lease, and to create it if there is none.
func (r Rehearsal) TakeLease(ctx context.Context, pool api.Pool) error {
	spec := `"spec": {"holderIdentity": "` + r.Node + `"}`
	err := r.try(ctx, http.MethodPatch, leasesPath+"/"+pool.Lease(0), string(types.MergePatchType), []byte("{"+spec+"}"))
	if !apierrors.IsNotFound(err) {
		return err
	}
	metadata := `"metadata": {"name": "` + pool.Lease(0) + `", "labels": {"` + api.PoolLabel + `": "` + string(pool) + `"}}`
	return r.try(ctx, http.MethodPost, leasesPath, "application/json", []byte("{"+metadata+", "+spec+"}"))
}

package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/manifests"
)

// Installed reads back the options of the manifests that the cluster has. What it has none of keeps its value in o.
func (u User) Installed(ctx context.Context, o manifests.Options) (manifests.Options, error) {
	var ds appsv1.DaemonSet
	var leases coordinationv1.LeaseList
	var policy struct {
		Spec struct {
			Variables []struct{ Name, Expression string }
		}
	}
	var rule struct {
		Spec struct{ Taint struct{ Key string } }
	}
	err := errors.Join(
		getIfExists(ctx, u, reference("apps/v1", "DaemonSet", manifests.Namespace, manifests.Name), &ds),
		getIfExists(ctx, u, reference("coordination.k8s.io/v1", "Lease", manifests.LeaseNamespace, ""), &leases),
		getIfExists(ctx, u, reference("admissionregistration.k8s.io/v1", policyKind, "", manifests.Name), &policy),
	)
	if pod := ds.Spec.Template.Spec; len(pod.Containers) > 0 {
		o.PauseImage, o.PendingPods = pod.Containers[0].Image, ds.Annotations[manifests.PendingPodsAnnotation] == "true"
		if pod.ServiceAccountName != manifests.Name {
			o.LiftedBy = config.ByKubeconfig
		}
	} else if err == nil {
		err = getIfExists(ctx, u, reference("readiness.node.x-k8s.io/v1alpha1", "NodeReadinessRule", "", manifests.Name), &rule)
	}
	if key := rule.Spec.Taint.Key; key != "" {
		o.LiftedBy, o.TaintKey = config.ByController, key
	}
	for _, variable := range policy.Spec.Variables {
		var keys []string
		if variable.Name == "keys" && json.Unmarshal([]byte(variable.Expression), &keys) == nil && len(keys) > 0 {
			o.TaintKey = keys[0]
		}
	}
	for pool, option := range map[manifests.Pool]*int{manifests.TaintPool: &o.MaxTainted, manifests.DrainPool: &o.MaxDraining} {
		if size, found := poolSize(pool, leases.Items); found {
			*option = size
		}
	}
	return o, u.advise(explain("read nodeinit's objects", err, ""), "administer the cluster")
}

// Granted reports whether the role that changes Nodes is bound.
func (u User) Granted(ctx context.Context) (bool, error) {
	var binding struct{ Kind string }
	err := getIfExists(ctx, u, reference("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "", manifests.Name), &binding)
	return binding.Kind != "", u.advise(explain("read nodeinit's role binding", err, ""), "get ClusterRoleBindings")
}

func getIfExists[T any](ctx context.Context, u User, object *unstructured.Unstructured, into *T) error {
	found, err := u.send(ctx, http.MethodGet, pathOf(object), nil, nil)
	if apierrors.IsNotFound(err) {
		return nil
	} else if err != nil {
		return err
	}
	data, err := found.MarshalJSON()
	return errors.Join(err, json.Unmarshal(data, into))
}

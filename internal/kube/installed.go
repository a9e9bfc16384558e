package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/kube/manifests"
)

// An Installation is what a cluster has of the manifests.
type Installation struct {
	manifests.Options
	Owner Owner
}

// Installed reads the options with which the cluster's manifests were made. If the cluster has no manifests, it returns o.
func (u User) Installed(ctx context.Context, o manifests.Options) (Installation, error) {
	var role rbacv1.ClusterRole
	err := getIfExists(ctx, u, reference("rbac.authorization.k8s.io/v1", "ClusterRole", "", api.OptionsRole), &role)
	if stored, found := role.Annotations[api.OptionsAnnotation]; found {
		err = json.Unmarshal([]byte(stored), &o)
	} else if err == nil && role.Name != "" {
		o, err = u.optionsFromObjects(ctx, o)
	}
	return Installation{o, ownerOf(&role)}, u.advise(explain("read nodeinit's objects", err, ""), "administer the cluster")
}

// poolSize returns how many Leases a pool has. It prefers the manifests' stored options to the
// Lease's annotation, since Argo CD never updates Leases.
func (c *Client) poolSize(ctx context.Context, pool api.Pool, leases []coordinationv1.Lease) (int, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	var role rbacv1.ClusterRole
	var o manifests.Options
	err := c.need(ctx, []neededObject{{"ClusterRole", rbacPath + "clusterroles/" + api.OptionsRole, &role}})
	if json.Unmarshal([]byte(role.Annotations[api.OptionsAnnotation]), &o) == nil {
		return o.Size(pool), nil
	}
	if size, found := poolSize(pool, leases); found {
		return size, nil
	}
	return 0, cmp.Or(err, error(&Error{Reason: "the cluster has no Lease " + api.LeaseNamespace + "/" + pool.Lease(0), Fix: ApplyManifests}))
}

// optionsFromObjects is the migration from manifests that did not store their options.
func (u User) optionsFromObjects(ctx context.Context, o manifests.Options) (manifests.Options, error) {
	var ds appsv1.DaemonSet
	var leases []coordinationv1.Lease
	var policy struct {
		Spec struct {
			Variables []struct{ Name, Expression string }
		}
	}
	var rule struct {
		Spec struct{ Taint struct{ Key string } }
	}
	err := errors.Join(
		getIfExists(ctx, u, reference("apps/v1", "DaemonSet", api.Namespace, api.Name), &ds),
		eachItem(ctx, u, leasesPath, "", func(lease *coordinationv1.Lease) { leases = append(leases, *lease) }),
		getIfExists(ctx, u, reference("admissionregistration.k8s.io/v1", policyKind, "", api.Name), &policy),
	)
	if pod := ds.Spec.Template.Spec; len(pod.Containers) > 0 {
		o.PauseImage = pod.Containers[0].Image
		if pod.ServiceAccountName != api.Name {
			o.LiftedBy = config.ByKubeconfig
		}
	} else if err == nil {
		err = getIfExists(ctx, u, reference("readiness.node.x-k8s.io/v1alpha1", "NodeReadinessRule", "", api.Name), &rule)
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
	for pool, option := range map[api.Pool]*int{api.TaintPool: &o.MaxTainted, api.DrainPool: &o.MaxDraining} {
		if size, found := poolSize(pool, leases); found {
			*option = size
		}
	}
	return o, cmp.Or(err, eachItem(ctx, u, rbacPath+"roles", "app.kubernetes.io/name="+api.Name, func(role *rbacv1.Role) {
		if name, isForConfig := strings.CutPrefix(role.Name, api.Name+"-config-"); isForConfig {
			o.ConfigMaps = append(o.ConfigMaps, role.Namespace+"/"+name)
		}
	}))
}

func getIfExists[T any](ctx context.Context, u User, object *unstructured.Unstructured, into *T) error {
	found, err := u.resourceOf(object).Get(ctx, object.GetName(), metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	} else if err != nil {
		return err
	}
	data, err := found.MarshalJSON()
	return errors.Join(err, json.Unmarshal(data, into))
}

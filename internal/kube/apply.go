package kube

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/background"
	"github.com/nodeinit/nodeinit/internal/decision/scheduling"
)

const (
	policyKind  = "ValidatingAdmissionPolicy"
	bindingKind = policyKind + "Binding"

	// Each API server loads policies once a second, so one denial proves little where there are several.
	denialsNeeded, probeEvery = 8, 200 * time.Millisecond
	probeLimit                = 20 * time.Second
)

// guards maps the kind of an RBAC object to the kind of the admission object that must restrict it. The two have the same name, and
// the admission object owns the RBAC object, so deleting the restriction deletes the permission too.
var guards = map[string]string{"ClusterRole": policyKind, "Role": policyKind, "ClusterRoleBinding": bindingKind, "RoleBinding": bindingKind}

// Apply applies nodeinit's objects in order, and stops at the first error. It binds a role only once the policy
// of that name is seen to deny, and has the garbage collector delete the grant when the policy is deleted.
func (u User) Apply(ctx context.Context, objects []*unstructured.Unstructured, done func(string)) error {
	applied := map[[2]string]*unstructured.Unstructured{}
	for _, object := range objects {
		if existing, err := u.resourceOf(object).Get(ctx, object.GetName(), metav1.GetOptions{}); err == nil && ownerOf(existing).Name != "" {
			applied[[2]string{object.GetKind(), object.GetName()}] = existing
			done(describe(object) + " is left to " + ownerOf(existing).Name)
			continue
		}
		if guard := applied[[2]string{guards[object.GetKind()], object.GetName()}]; guard != nil {
			object.SetOwnerReferences([]metav1.OwnerReference{{APIVersion: guard.GetAPIVersion(), Kind: guard.GetKind(), Name: guard.GetName(), UID: guard.GetUID()}})
			if guard.GetKind() == bindingKind {
				if err := u.awaitDenial(ctx, object.GetNamespace()); err != nil {
					return fmt.Errorf("%s is not applied, since %s %s is not in force: %w", describe(object), policyKind, guard.GetName(), err)
				}
				done(policyKind + " " + guard.GetName() + " is in force")
			}
		}
		result, err := u.resourceOf(object).Apply(ctx, object.GetName(), object, metav1.ApplyOptions{FieldManager: api.Name, Force: true})
		if err != nil {
			return fmt.Errorf("cannot apply %s, nor what comes after it: %w%s", describe(object), err, ruleAdvice(object, err))
		}
		applied[[2]string{object.GetKind(), object.GetName()}] = result
		done(describe(object) + " applied")
	}
	return nil
}

// ruleAdvice returns the fix for a failure to apply node-readiness-controller's rule,
// whose CRD may be missing and whose spec is immutable.
func ruleAdvice(object *unstructured.Unstructured, err error) string {
	switch {
	case object.GetKind() != "NodeReadinessRule":
	case apierrors.IsNotFound(err):
		return "; install node-readiness-controller first"
	case apierrors.IsInvalid(err):
		return "; to replace the rule, run nodeinit manifests --delete with the same config, and then this again"
	}
	return ""
}

// probeDenied makes a dry run of creating an object named ProbeName, which the admission policies forbid to
// everyone. The object is a Lease in the namespace, or a Node if the namespace is empty.
func (u User) probeDenied(ctx context.Context, namespace string) (bool, error) {
	probe := reference("v1", "Node", "", api.ProbeName)
	if namespace != "" {
		probe = reference("coordination.k8s.io/v1", "Lease", namespace, api.ProbeName)
	}
	_, err := u.resourceOf(probe).Create(ctx, probe, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	if denied := apierrors.IsInvalid(err) && strings.Contains(err.Error(), "this policy is in force"); denied || err == nil {
		return denied, nil
	}
	return false, fmt.Errorf("cannot make a dry run of creating %s: %w", describe(probe), err)
}

func (u User) awaitDenial(ctx context.Context, namespace string) error {
	deadline := time.Now().Add(probeLimit)
	for denials := 0; denials < denialsNeeded; {
		switch denied, err := u.probeDenied(ctx, namespace); {
		case denied:
			denials++
		case err != nil:
			return err
		case time.Now().After(deadline):
			return fmt.Errorf("after %s, the API server still accepts what it forbids; check that the admission plugin %s is enabled", probeLimit, policyKind)
		default:
			denials = 0
		}
		if !background.Sleep(ctx, probeEvery) {
			return context.Cause(ctx)
		}
	}
	return nil
}

// Delete deletes the objects in reverse order, and so each grant before its policy. It stops at the first error.
// It refuses while a Node has a taint with one of these keys, which nothing could then remove.
func (u User) Delete(ctx context.Context, objects []*unstructured.Unstructured, keys []string, done func(string)) error {
	nodes, err := u.Nodes(ctx, "")
	if err != nil {
		return err
	}
	for _, node := range nodes {
		if _, tainted := scheduling.MergeTaints(node, keys, nil); tainted {
			return fmt.Errorf("nothing is deleted, since Node %s would keep nodeinit's taint for good; run nodeinit uninstall there, or delete the Node", node.Name)
		}
	}
	for _, object := range slices.Backward(objects) {
		switch err := u.resourceOf(object).Delete(ctx, object.GetName(), metav1.DeleteOptions{}); {
		case err == nil:
			done(describe(object) + " deleted")
		case !apierrors.IsNotFound(err):
			return fmt.Errorf("cannot delete %s, nor what comes after it: %w", describe(object), err)
		}
	}
	return nil
}

// resourceOf returns the client for objects of this kind and namespace. It needs no discovery, since each of nodeinit's kinds has a regular plural.
func (u User) resourceOf(object *unstructured.Unstructured) dynamic.ResourceInterface {
	resource, _ := meta.UnsafeGuessKindToResource(object.GroupVersionKind())
	return u.objects.Resource(resource).Namespace(object.GetNamespace())
}

func reference(apiVersion, kind, namespace, name string) *unstructured.Unstructured {
	object := new(unstructured.Unstructured)
	object.SetAPIVersion(apiVersion)
	object.SetKind(kind)
	object.SetNamespace(namespace)
	object.SetName(name)
	return object
}

func describe(object *unstructured.Unstructured) string {
	return object.GetKind() + " " + strings.TrimPrefix(object.GetNamespace()+"/"+object.GetName(), "/")
}

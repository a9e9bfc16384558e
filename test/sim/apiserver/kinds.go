package apiserver

import (
	appsv1 "k8s.io/api/apps/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
)

// kinds has what the server stores, by resource. Any other resource is not found, as in a cluster that does not serve it.
var kinds = map[string]schema.GroupVersionKind{
	"nodes":               corev1.SchemeGroupVersion.WithKind("Node"),
	"pods":                corev1.SchemeGroupVersion.WithKind("Pod"),
	"events":              corev1.SchemeGroupVersion.WithKind("Event"),
	"configmaps":          corev1.SchemeGroupVersion.WithKind("ConfigMap"),
	"secrets":             corev1.SchemeGroupVersion.WithKind("Secret"),
	"serviceaccounts":     corev1.SchemeGroupVersion.WithKind("ServiceAccount"),
	"daemonsets":          appsv1.SchemeGroupVersion.WithKind("DaemonSet"),
	"leases":              coordinationv1.SchemeGroupVersion.WithKind("Lease"),
	"clusterroles":        rbacv1.SchemeGroupVersion.WithKind("ClusterRole"),
	"clusterrolebindings": rbacv1.SchemeGroupVersion.WithKind("ClusterRoleBinding"),
	"priorityclasses":     schedulingv1.SchemeGroupVersion.WithKind("PriorityClass"),
}

var (
	scheme  = newScheme()
	decoder = serializer.NewCodecFactory(scheme).UniversalDeserializer()
)

func newScheme() *runtime.Scheme {
	s := runtime.NewScheme()
	groups := runtime.NewSchemeBuilder(corev1.AddToScheme, appsv1.AddToScheme, authenticationv1.AddToScheme, coordinationv1.AddToScheme, rbacv1.AddToScheme, schedulingv1.AddToScheme)
	utilruntime.Must(groups.AddToScheme(s))
	return s
}

func resourceOf(kind string) schema.GroupResource {
	plural, _ := meta.UnsafeGuessKindToResource(schema.GroupVersionKind{Kind: kind})
	return plural.GroupResource()
}

func newObject(kind string) Object {
	object, err := scheme.New(kinds[resourceOf(kind).Resource])
	utilruntime.Must(err)
	return object.(Object)
}

// Typed converts the objects of a manifest, and leaves out those of a kind that the server does not store.
func Typed(manifest []*unstructured.Unstructured) (objects []Object, err error) {
	for _, u := range manifest {
		if _, stored := kinds[resourceOf(u.GetKind()).Resource]; !stored {
			continue
		}
		object := newObject(u.GetKind())
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(u.Object, object); err != nil {
			return nil, err
		}
		objects = append(objects, object)
	}
	return objects, nil
}

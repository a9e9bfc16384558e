package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/pager"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/decision/scheduling"
)

// Nodes lists the Nodes that match a label selector, without the fields that make a Node large.
func (u User) Nodes(ctx context.Context, selector string) (all []*corev1.Node, err error) {
	err = eachItem(ctx, u, "/api/v1/nodes", selector, func(node *corev1.Node) {
		// In a cordon window, managedFields say who has cordoned the Node.
		if node.Status.Images = nil; !node.Spec.Unschedulable {
			node.ManagedFields = nil
		}
		all = append(all, node)
	})
	return all, u.advise(explain("list the Nodes", err, ""), "list Nodes")
}

// Node reads a Node by name.
func (u User) Node(ctx context.Context, name string) (*corev1.Node, error) {
	var node corev1.Node
	err := u.client.read(ctx, "Node "+name, "/api/v1/nodes/"+name, "", &node)
	return &node, u.advise(err, "get Nodes")
}

// PodsOn lists the pods that are bound to a node.
func (u User) PodsOn(ctx context.Context, name string) ([]*corev1.Pod, error) {
	bound, err := u.client.podsOn(ctx, name)
	return bound, u.advise(err, "list pods in all namespaces")
}

// Annotate sets a Node's annotation, or removes it if value is nil.
func (u User) Annotate(ctx context.Context, node *corev1.Node, key string, value *string) (*corev1.Node, error) {
	var updated corev1.Node
	err := u.patch(ctx, "/api/v1/nodes/"+node.Name, annotationsPatch(map[string]*string{key: value}), &updated)
	return &updated, u.advise(explain("annotate Node "+node.Name, err, ""), "patch Nodes")
}

// AnnotateDaemonSet sets or removes annotations on nodeinit's own DaemonSet.
func (u User) AnnotateDaemonSet(ctx context.Context, annotations map[string]*string) error {
	err := u.patch(ctx, "/apis/apps/v1/namespaces/"+api.Namespace+"/daemonsets/"+api.Name, annotationsPatch(annotations), new(appsv1.DaemonSet))
	return u.advise(explain("annotate DaemonSet "+api.DaemonSet, err, ""), "patch it")
}

func annotationsPatch(annotations map[string]*string) []byte {
	patch, _ := json.Marshal(map[string]map[string]map[string]*string{"metadata": {"annotations": annotations}}) // Strings always encode.
	return patch
}

// SetScheduling replaces a Node's taints and cordon. It returns ErrStale unless the Node is still as it was read.
func (u User) SetScheduling(ctx context.Context, node *corev1.Node, want scheduling.Scheduling) error {
	patch, err := schedulingPatch(node.ResourceVersion, want)
	if err == nil {
		err = u.patch(ctx, "/api/v1/nodes/"+node.Name, patch, new(corev1.Node))
	}
	if apierrors.IsConflict(err) {
		return ErrStale
	}
	return u.advise(explain("change the taints of Node "+node.Name, err, ""), "patch Nodes")
}

func (u User) patch(ctx context.Context, path string, body []byte, into runtime.Object) error {
	return u.client.asNode(http.MethodPatch, path, func(r *rest.Request) error {
		return r.SetHeader("Content-Type", string(types.MergePatchType)).Body(body).MaxRetries(5).Timeout(3 * requestTimeout).Do(ctx).Into(into)
	})
}

// ConfigMap reads a ConfigMap, given as namespace/name.
func (u User) ConfigMap(ctx context.Context, key string) (*corev1.ConfigMap, error) {
	object, err := u.client.configMap(ctx, key)
	return object, u.advise(err, "get it")
}

// ClusterConfig reads the config from a ConfigMap.
func (u User) ClusterConfig(ctx context.Context, key string) (string, error) {
	return u.client.ClusterConfig(ctx, key)
}

// Deployments lists the Deployments of all namespaces.
func (u User) Deployments(ctx context.Context) (all []appsv1.Deployment, err error) {
	err = eachItem(ctx, u, "/apis/apps/v1/deployments", "", func(d *appsv1.Deployment) { all = append(all, *d) })
	return all, u.advise(explain("list the Deployments", err, ""), "list Deployments in all namespaces")
}

// CronJobs lists the CronJobs of all namespaces.
func (u User) CronJobs(ctx context.Context) (all []batchv1.CronJob, err error) {
	err = eachItem(ctx, u, "/apis/batch/v1/cronjobs", "", func(c *batchv1.CronJob) { all = append(all, *c) })
	return all, u.advise(explain("list the CronJobs", err, ""), "list CronJobs in all namespaces")
}

// EachBoundPod calls use with each pod that has a node, in all namespaces.
func (u User) EachBoundPod(ctx context.Context, use func(*corev1.Pod)) error {
	err := eachItem(ctx, u, "/api/v1/pods", "", func(pod *corev1.Pod) {
		if pod.Spec.NodeName != "" {
			use(pod)
		}
	})
	return u.advise(explain("list the pods", err, ""), "list pods in all namespaces")
}

// Workloads lists the Deployments, StatefulSets, Jobs and CronJobs of a namespace.
func (u User) Workloads(ctx context.Context, namespace string) (specs []*corev1.PodSpec, err error) {
	apps, batch := "/apis/apps/v1/namespaces/"+namespace, "/apis/batch/v1/namespaces/"+namespace
	err = cmp.Or(
		eachItem(ctx, u, apps+"/deployments", "", func(d *appsv1.Deployment) { specs = append(specs, &d.Spec.Template.Spec) }),
		eachItem(ctx, u, apps+"/statefulsets", "", func(s *appsv1.StatefulSet) { specs = append(specs, &s.Spec.Template.Spec) }),
		eachItem(ctx, u, batch+"/cronjobs", "", func(c *batchv1.CronJob) { specs = append(specs, &c.Spec.JobTemplate.Spec.Template.Spec) }),
		eachItem(ctx, u, batch+"/jobs", "", func(j *batchv1.Job) {
			// A Job that has finished starts no other pod, and may have an image that is long out of date.
			if j.Status.CompletionTime == nil {
				specs = append(specs, &j.Spec.Template.Spec)
			}
		}),
	)
	return specs, u.advise(explain("list the workloads of the namespace "+namespace, err, ""), "list Deployments, StatefulSets, Jobs and CronJobs there")
}

// eachItem lists a collection a page at a time. T must be the type of its items.
func eachItem[T Object](ctx context.Context, u User, path, selector string, use func(T)) error {
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (page runtime.Object, err error) {
		err = u.client.asNode(http.MethodGet, path, func(r *rest.Request) error {
			// A busy API server answers 429, and says when to come back.
			page, err = r.SpecificallyVersionedParams(&options, metav1.ParameterCodec, metav1.SchemeGroupVersion).MaxRetries(5).Timeout(3 * requestTimeout).Do(ctx).Get()
			return err
		})
		return page, err
	})
	// A page of pods is megabytes, so only one is read ahead.
	pages.PageBufferSize = 1
	return pages.EachListItemWithAlloc(ctx, metav1.ListOptions{LabelSelector: selector}, func(item runtime.Object) error {
		use(item.(T))
		return nil
	})
}

// PoliciesInForce makes dry runs of what the admission policies forbid to everyone.
func (u User) PoliciesInForce(ctx context.Context) (inForce bool, err error) {
	for _, namespace := range []string{"", api.LeaseNamespace} {
		if inForce, err = u.probeDenied(ctx, namespace); !inForce {
			break
		}
	}
	return inForce, err
}

package kube

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// sliceVersions has each version in which Kubernetes has served ResourceSlices since 1.31, the newest first.
var sliceVersions = []string{"v1", "v1beta2", "v1beta1", "v1alpha3"}

// A ResourceSlice holds the fields that all of sliceVersions share, and that say whose devices are published.
type ResourceSlice struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Driver string `json:"driver"`
		Pool   struct {
			Name       string `json:"name"`
			Generation int64  `json:"generation"`
			Slices     int    `json:"resourceSliceCount"`
		} `json:"pool"`
	} `json:"spec"`
}

// DeepCopyObject implements runtime.Object.
func (s *ResourceSlice) DeepCopyObject() runtime.Object {
	return &ResourceSlice{s.TypeMeta, *s.DeepCopy(), s.Spec}
}

type resourceSliceList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []ResourceSlice `json:"items"`
}

func (l *resourceSliceList) DeepCopyObject() runtime.Object {
	items := slices.Clone(l.Items)
	for i := range items {
		items[i].ObjectMeta = *items[i].DeepCopy()
	}
	return &resourceSliceList{l.TypeMeta, *l.DeepCopy(), items}
}

func addResourceSlices(scheme *runtime.Scheme) error {
	for _, version := range sliceVersions {
		gv := schema.GroupVersion{Group: "resource.k8s.io", Version: version}
		scheme.AddKnownTypeWithName(gv.WithKind("ResourceSlice"), &ResourceSlice{})
		scheme.AddKnownTypeWithName(gv.WithKind("ResourceSliceList"), &resourceSliceList{})
	}
	return nil
}

// WatchResourceSlices keeps a view of the node's ResourceSlices until ctx ends. It is empty in a cluster that serves none.
func (c *Client) WatchResourceSlices(ctx context.Context, changed func()) *View[*ResourceSlice] {
	view := newView[*ResourceSlice](changed)
	go func() {
		for _, version := range sliceVersions {
			if c.sliceWatcher(view, version).run(ctx); ctx.Err() != nil {
				return
			}
		}
		view.replace(nil)
	}()
	return view
}

// ResourceSlices lists the node's ResourceSlices once.
func (c *Client) ResourceSlices(ctx context.Context) ([]*ResourceSlice, error) {
	view := newView[*ResourceSlice](func() {})
	for _, version := range sliceVersions {
		if err := c.sliceWatcher(view, version).list(ctx); !notServed(err) {
			return view.Seen().Items, explain("list the node's ResourceSlices", err, "")
		}
	}
	return nil, nil
}

func (c *Client) sliceWatcher(view *View[*ResourceSlice], version string) *watcher[*ResourceSlice] {
	return &watcher[*ResourceSlice]{
		client: c, view: view, optional: true, version: fromCache,
		what: "the node's ResourceSlices", path: "/apis/resource.k8s.io/" + version + "/resourceslices", selector: "spec.nodeName=" + c.nodeName,
		newList: func() runtime.Object { return &resourceSliceList{} },
	}
}

// Drivers returns each DRA driver that has a ResourceSlice, and whether it has published every slice of its pools.
func Drivers(all []*ResourceSlice) map[string]bool {
	type pool struct {
		driver, name string
		generation   int64
	}
	found := map[pool]int{}
	drivers := map[string]bool{}
	for _, s := range all {
		found[pool{s.Spec.Driver, s.Spec.Pool.Name, s.Spec.Pool.Generation}]++
		drivers[s.Spec.Driver] = true
	}
	for _, s := range all {
		if found[pool{s.Spec.Driver, s.Spec.Pool.Name, s.Spec.Pool.Generation}] < s.Spec.Pool.Slices {
			drivers[s.Spec.Driver] = false
		}
	}
	return drivers
}

package kube

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/resourceversion"
)

// Object is any Kubernetes object.
type Object interface {
	metav1.Object
	runtime.Object
}

// A View is the latest that is known of some objects.
type View[T Object] struct {
	changed func()

	mu      sync.Mutex
	items   map[string]T
	current bool
	err     error
	listed  time.Time
}

// Seen is a View at one moment. Its items are shared and must not be changed.
type Seen[T Object] struct {
	// Listed is when the last list arrived.
	Listed time.Time
	Items  []T
	// Current says that the items are being kept up to date. If not, Err may say why.
	Current bool
	Err     error
}

func newView[T Object](changed func()) *View[T] {
	return &View[T]{changed: changed, items: map[string]T{}}
}

// Seen returns the objects in order of namespace and name.
func (v *View[T]) Seen() Seen[T] {
	v.mu.Lock()
	defer v.mu.Unlock()
	return Seen[T]{Items: slices.SortedFunc(maps.Values(v.items), byName), Current: v.current, Err: v.err, Listed: v.listed}
}

func byName[T Object](a, b T) int {
	return cmp.Or(cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
}

// Update takes a version of an object, unless a later one is known. The reply
// to a write arrives before the watch's events that lead up to it.
func (v *View[T]) Update(item T) {
	v.edit(func() {
		if known, ok := v.items[key(item)]; !ok || !older(item.GetResourceVersion(), known.GetResourceVersion()) {
			v.put(item)
		}
	})
}

func (v *View[T]) remove(item T) {
	v.edit(func() {
		if known, ok := v.items[key(item)]; ok && known.GetUID() == item.GetUID() {
			delete(v.items, key(item))
		}
	})
}

func (v *View[T]) replace(items []T) {
	v.edit(func() {
		v.items = make(map[string]T, len(items))
		for _, item := range items {
			v.put(item)
		}
		v.current, v.err, v.listed = true, nil, time.Now()
	})
}

func (v *View[T]) setCurrent(current bool, err error) {
	v.mu.Lock()
	same := v.current == current && errorText(v.err) == errorText(err)
	v.current, v.err = current, err
	v.mu.Unlock()
	if !same {
		v.changed()
	}
}

// newest returns the latest of a resource version and the items' own.
func (v *View[T]) newest(version string) string {
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, item := range v.items {
		if older(version, item.GetResourceVersion()) {
			version = item.GetResourceVersion()
		}
	}
	return version
}

func (v *View[T]) put(item T) {
	v.items[key(item)] = item
}

func (v *View[T]) edit(change func()) {
	v.mu.Lock()
	change()
	v.mu.Unlock()
	v.changed()
}

func key(item metav1.Object) string { return item.GetNamespace() + "/" + item.GetName() }

func older(a, b string) bool {
	order, err := resourceversion.CompareResourceVersion(a, b)
	return err == nil && order < 0
}

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

// Package apiserver is as much of kube-apiserver as nodeinit uses, in memory.
//
// It has resource versions, preconditions, subresources, selectors and watches. It has no RBAC, admission or defaulting:
// the end-to-end tests cover those.
package apiserver

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/watch"
)

// Object is any Kubernetes object. One that the server returns is shared, and must not be changed.
type Object interface {
	metav1.Object
	runtime.Object
}

// A Write is one version of an object.
type Write struct {
	Type   watch.EventType
	Object Object
	At     time.Time

	key  key
	json []byte
}

type key struct{ kind, namespace, name string }

func keyOf(o Object) key {
	return key{reflect.TypeOf(o).Elem().Name(), o.GetNamespace(), o.GetName()}
}

// Server is one cluster's API server.
type Server struct {
	mu sync.Mutex
	// writes has every version that there has been. Resource version 1 is the first.
	writes []*Write
	latest map[key]*Write
	// compacted is the oldest resource version from which a watch can resume.
	compacted int
	changed   chan struct{}
}

// New returns a server with no objects.
func New() *Server { return &Server{latest: map[key]*Write{}, changed: make(chan struct{})} }

// Writes returns every version of every object, oldest first, and a channel that is closed when there is another.
func (s *Server) Writes() ([]*Write, <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.writes, s.changed
}

// Get returns the object, or nil.
func Get[T Object](s *Server, namespace, name string) (object T) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if w := s.latest[key{reflect.TypeFor[T]().Elem().Name(), namespace, name}]; w != nil {
		return w.Object.(T)
	}
	return object
}

// List returns the objects of one kind, in order of namespace and name.
func List[T Object](s *Server) (objects []T) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, w := range s.latest {
		if object, ok := w.Object.(T); ok {
			objects = append(objects, object)
		}
	}
	slices.SortFunc(objects, func(a, b T) int {
		return cmp.Or(cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
	})
	return objects
}

// Create stores a copy of a new object.
func (s *Server) Create(object Object) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, err := s.create(object.DeepCopyObject().(Object))
	return err
}

// Update changes the latest version of an object in one step, as the named field manager. It does nothing if the object has gone.
func Update[T Object](s *Server, object T, manager string, change func(T)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if old := s.latest[keyOf(object)]; old != nil {
		next := old.Object.DeepCopyObject().(T)
		change(next)
		s.replace(old, next, manager)
	}
}

// Delete removes an object at once.
func (s *Server) Delete(object Object) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if old := s.latest[keyOf(object)]; old != nil {
		s.commit(watch.Deleted, old.Object.DeepCopyObject().(Object))
	}
}

// Evict marks a pod as the Eviction API does. Its kubelet deletes it.
func (s *Server) Evict(pod *corev1.Pod) {
	Update(s, pod, "kube-apiserver", func(pod *corev1.Pod) {
		if pod.DeletionTimestamp == nil {
			pod.DeletionTimestamp = new(metav1.Now())
			pod.Status.Conditions = append(pod.Status.Conditions, corev1.PodCondition{
				Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue, Reason: "EvictionByEvictionAPI", LastTransitionTime: metav1.Now(),
			})
		}
	})
}

func (s *Server) create(object Object) (*Write, error) {
	if k := keyOf(object); s.latest[k] != nil {
		return nil, apierrors.NewAlreadyExists(resourceOf(k.kind), k.name)
	}
	object.SetUID(types.UID(fmt.Sprint("uid-", len(s.writes)+1)))
	object.SetCreationTimestamp(metav1.Now())
	return s.commit(watch.Added, object), nil
}

// replace makes no new version for a write that changes nothing.
func (s *Server) replace(old *Write, next Object, manager string) *Write {
	if node, ok := next.(*corev1.Node); ok {
		noteCordoner(old.Object.(*corev1.Node), node, manager)
	}
	if bytes.Equal(encode(next), old.json) {
		return old
	}
	return s.commit(watch.Modified, next)
}

// noteCordoner keeps managedFields for spec.unschedulable, which is the one field of a Node whose manager nodeinit reads.
func noteCordoner(old, next *corev1.Node, manager string) {
	switch {
	case !next.Spec.Unschedulable:
		next.ManagedFields = nil
	case !old.Spec.Unschedulable:
		next.ManagedFields = []metav1.ManagedFieldsEntry{{
			Manager: manager, Operation: metav1.ManagedFieldsOperationUpdate, FieldsType: "FieldsV1", FieldsV1: metav1.NewFieldsV1(`{"f:spec":{"f:unschedulable":{}}}`),
		}}
	}
}

func (s *Server) commit(kind watch.EventType, object Object) *Write {
	w := &Write{Type: kind, Object: object, At: time.Now(), key: keyOf(object)}
	object.SetResourceVersion(strconv.Itoa(len(s.writes) + 1))
	object.GetObjectKind().SetGroupVersionKind(kinds[resourceOf(w.key.kind).Resource])
	w.json = encode(object)
	s.writes = append(s.writes, w)
	s.latest[w.key] = w
	if kind == watch.Deleted {
		delete(s.latest, w.key)
	}
	s.notify()
	return w
}

func (s *Server) notify() {
	close(s.changed)
	s.changed = make(chan struct{})
}

func encode(value any) []byte {
	data, err := json.Marshal(value)
	utilruntime.Must(err)
	return data
}

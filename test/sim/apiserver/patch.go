package apiserver

import (
	"cmp"
	"encoding/json"
	"errors"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
)

func (s *Server) patch(r request) ([]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	old := s.latest[r.key]
	if old == nil {
		return nil, r.notFound()
	}
	next, err := patched(old, r)
	if err != nil {
		return nil, err
	}
	if next.GetResourceVersion() != old.Object.GetResourceVersion() || next.GetUID() != old.Object.GetUID() {
		return nil, apierrors.NewConflict(r.groupResource(), r.name, errors.New("the object has been modified"))
	}
	if node, ok := next.(*corev1.Node); ok && r.Header.Get("Authorization") == "Bearer "+NodeToken &&
		!slices.Equal(node.Spec.Taints, old.Object.(*corev1.Node).Spec.Taints) {
		return nil, apierrors.NewForbidden(r.groupResource(), r.name, errors.New("a node is not allowed to modify taints"))
	}
	query := r.URL.Query()
	if query.Has("dryRun") {
		return encode(next), nil
	}
	// Without a field manager, the API server takes the user agent's name. Every client here is nodeinit.
	return s.replace(old, next, cmp.Or(query.Get("fieldManager"), "nodeinit")).json, nil
}

func patched(old *Write, r request) (Object, error) {
	var object, patch map[string]any
	if err := errors.Join(json.Unmarshal(old.json, &object), json.Unmarshal(r.body, &patch)); err != nil {
		return nil, err
	}
	// A write to the status ignores the spec, and any other write ignores the status.
	if r.subresource == "status" {
		delete(patch, "spec")
	} else {
		delete(patch, "status")
	}
	next := reflect.New(reflect.TypeOf(old.Object).Elem()).Interface().(Object)
	switch types.PatchType(r.Header.Get("Content-Type")) {
	case types.MergePatchType:
		object = merge(object, patch)
	case types.StrategicMergePatchType:
		var err error
		if object, err = strategicpatch.StrategicMergeMapPatch(object, patch, next); err != nil {
			return nil, err
		}
	default:
		return nil, errors.New("the patch type is not simulated")
	}
	return next, json.Unmarshal(encode(object), next)
}

// merge applies a JSON merge patch, as RFC 7386 defines it.
func merge(object, patch map[string]any) map[string]any {
	if object == nil {
		object = map[string]any{}
	}
	for name, value := range patch {
		switch value := value.(type) {
		case nil:
			delete(object, name)
		case map[string]any:
			inner, _ := object[name].(map[string]any)
			object[name] = merge(inner, value)
		default:
			object[name] = value
		}
	}
	return object
}

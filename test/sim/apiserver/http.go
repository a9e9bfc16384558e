package apiserver

import (
	"errors"
	"io"
	"net/http"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// NodeToken is kubelet's bearer token. As under NodeRestriction, it may not change a Node's taints.
const NodeToken = "node"

// boundToken begins a service account's token, which ends with the name of its pod.
const boundToken = "Bearer bound-to-"

// A request is an HTTP request whose path has been parsed.
type request struct {
	*http.Request
	key
	resource, subresource string
	body                  []byte
}

func parse(r *http.Request) (request, error) {
	// A path is /api/VERSION or /apis/GROUP/VERSION, then [/namespaces/NAMESPACE]/RESOURCE[/NAME[/SUBRESOURCE]].
	parts := strings.Split(strings.Replace(r.URL.Path, "/api/", "/apis//", 1)+"////", "/")[4:]
	parsed := request{Request: r}
	if parts[0] == "namespaces" {
		parsed.namespace, parts = parts[1], parts[2:]
	}
	parsed.resource, parsed.name, parsed.subresource = parts[0], parts[1], parts[2]
	parsed.kind = kinds[parsed.resource].Kind
	if parsed.kind == "" {
		return parsed, parsed.notFound()
	}
	var err error
	parsed.body, err = io.ReadAll(r.Body)
	return parsed, err
}

func (r request) groupResource() schema.GroupResource {
	return schema.GroupResource{Resource: r.resource}
}

func (r request) notFound() error { return apierrors.NewNotFound(r.groupResource(), r.name) }

// ServeHTTP always answers in JSON, which client-go accepts even where it prefers protobuf.
func (s *Server) ServeHTTP(w http.ResponseWriter, httpRequest *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	r, err := parse(httpRequest)
	var reply []byte
	switch {
	case err != nil:
	case !s.authenticates(r):
		err = apierrors.NewUnauthorized("the token's pod has gone")
	case r.URL.Query().Has("watch"):
		err = s.watch(w, r)
	default:
		reply, err = s.answer(r)
	}
	if err != nil {
		Refuse(w, err)
		return
	}
	_, _ = w.Write(reply) // The client may have gone.
}

// Refuse answers with an error's Status.
func Refuse(w http.ResponseWriter, err error) {
	status := statusOf(err)
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(int(status.Code))
	_, _ = w.Write(encode(status)) // The client may have gone.
}

func statusOf(err error) metav1.Status {
	known, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok {
		known = apierrors.NewBadRequest(err.Error())
	}
	status := known.Status()
	status.APIVersion, status.Kind = "v1", "Status"
	return status
}

func (s *Server) authenticates(r request) bool {
	pod, bound := strings.CutPrefix(r.Header.Get("Authorization"), boundToken)
	return !bound || Get[*corev1.Pod](s, metav1.NamespaceSystem, pod) != nil
}

func (s *Server) answer(r request) ([]byte, error) {
	switch {
	case r.Method == http.MethodGet && r.name == "":
		writes, _ := s.Writes()
		return list(writes, r)
	case r.Method == http.MethodGet:
		return s.get(r)
	case r.Method == http.MethodPatch:
		return s.patch(r)
	case r.Method == http.MethodPost && r.subresource == "token":
		return s.token(r)
	case r.Method == http.MethodPost && r.subresource == "eviction":
		return s.eviction(r)
	case r.Method == http.MethodPost && r.name == "":
		return s.post(r)
	}
	return nil, apierrors.NewMethodNotSupported(r.groupResource(), r.Method)
}

func (s *Server) get(r request) ([]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if w := s.latest[r.key]; w != nil {
		return w.json, nil
	}
	return nil, r.notFound()
}

func (s *Server) post(r request) ([]byte, error) {
	object := newObject(r.kind)
	if _, _, err := decoder.Decode(r.body, nil, object); err != nil {
		return nil, err
	}
	object.SetNamespace(r.namespace)
	s.mu.Lock()
	defer s.mu.Unlock()
	w, err := s.create(object)
	if err != nil {
		return nil, err
	}
	return w.json, nil
}

func (s *Server) token(r request) ([]byte, error) {
	var token authenticationv1.TokenRequest
	if _, _, err := decoder.Decode(r.body, nil, &token); err != nil {
		return nil, err
	}
	if token.Spec.BoundObjectRef == nil || Get[*corev1.Pod](s, r.namespace, token.Spec.BoundObjectRef.Name) == nil {
		return nil, apierrors.NewForbidden(r.groupResource(), r.name, errors.New("a node may request a token only for one of its pods"))
	}
	token.Status.Token = strings.TrimPrefix(boundToken, "Bearer ") + token.Spec.BoundObjectRef.Name
	return encode(token), nil
}

func (s *Server) eviction(r request) ([]byte, error) {
	pod := Get[*corev1.Pod](s, r.namespace, r.name)
	if pod == nil {
		return nil, r.notFound()
	}
	s.Evict(pod)
	return []byte(`{"apiVersion": "v1", "kind": "Status", "status": "Success"}`), nil
}

package apiserver

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/watch"
)

// selector returns what a list or a watch asks for.
func (r request) selector() (func(*Write) bool, error) {
	query := r.URL.Query()
	byLabel, labelErr := labels.Parse(query.Get("labelSelector"))
	byField, fieldErr := fields.ParseSelector(query.Get("fieldSelector"))
	return func(w *Write) bool {
		if w.key.kind != r.kind || r.namespace != "" && w.key.namespace != r.namespace {
			return false
		}
		values := fields.Set{"metadata.name": w.key.name}
		if pod, ok := w.Object.(*corev1.Pod); ok {
			values["spec.nodeName"] = pod.Spec.NodeName
		}
		return byField.Matches(values) && byLabel.Matches(labels.Set(w.Object.GetLabels()))
	}, errors.Join(labelErr, fieldErr)
}

// list answers from the state after these writes, in one page.
func list(writes []*Write, r request) ([]byte, error) {
	selects, err := r.selector()
	if err != nil {
		return nil, err
	}
	var items [][]byte
	seen := map[key]bool{}
	for _, w := range slices.Backward(writes) {
		if !seen[w.key] && w.Type != watch.Deleted && selects(w) {
			items = append(items, w.json)
		}
		seen[w.key] = true
	}
	return fmt.Appendf(nil, `{"apiVersion": %q, "kind": "%sList", "metadata": {"resourceVersion": "%d"}, "items": [%s]}`,
		kinds[r.resource].GroupVersion(), r.kind, len(writes), bytes.Join(items, []byte(","))), nil
}

// ListAsOf answers a list as an API server whose cache has got no further than this resource version.
func (s *Server) ListAsOf(version int, w http.ResponseWriter, httpRequest *http.Request) {
	writes, _ := s.Writes()
	r, err := parse(httpRequest)
	var reply []byte
	if err == nil {
		reply, err = list(writes[:version], r)
	}
	if err != nil {
		Refuse(w, err)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(reply) // The client may have gone.
}

// Compact forgets the past. A watch that has yet to send it, or that resumes from it, ends with 410 Gone.
func (s *Server) Compact() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.compacted = len(s.writes)
}

func (s *Server) expired(version int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return version < s.compacted
}

// watch returns an error only before it has begun to answer.
func (s *Server) watch(w http.ResponseWriter, r request) error {
	selects, selectorErr := r.selector()
	sent, versionErr := strconv.Atoi(r.URL.Query().Get("resourceVersion"))
	if err := errors.Join(selectorErr, versionErr); err != nil {
		return err
	}
	send := func(kind watch.EventType, object []byte) {
		fmt.Fprintf(w, `{"type": %q, "object": %s}`+"\n", kind, object)
	}
	for bookmarks := time.Tick(time.Minute); ; {
		if s.expired(sent) {
			send(watch.Error, encode(statusOf(apierrors.NewResourceExpired("too old resource version"))))
			return nil
		}
		writes, changed := s.Writes()
		for _, write := range writes[sent:] {
			if selects(write) {
				send(write.Type, write.json)
			}
		}
		sent = len(writes)
		w.(http.Flusher).Flush()
		select {
		case <-changed:
		case <-bookmarks:
			send(watch.Bookmark, fmt.Appendf(nil, `{"apiVersion": %q, "kind": %q, "metadata": {"resourceVersion": "%d"}}`, kinds[r.resource].GroupVersion(), r.kind, sent))
		case <-r.Context().Done():
			return nil
		}
	}
}

package kube

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/rest"
)

// script is an API server whose every answer the test gives, for the faults that a real one shows only by chance.
type script struct {
	t        *testing.T
	requests chan *http.Request
	answers  chan *http.Response
}

func (s script) RoundTrip(r *http.Request) (*http.Response, error) {
	select {
	case s.requests <- r:
		return <-s.answers, nil
	case <-r.Context().Done():
		return nil, r.Context().Err()
	}
}

// answer checks the next request, and returns what writes the body.
func (s script) answer(watch bool, version string, status int) *io.PipeWriter {
	s.t.Helper()
	r := <-s.requests
	if query := r.URL.Query(); query.Has("watch") != watch || query.Get("resourceVersion") != version || query.Get("fieldSelector") != "metadata.name=n1" {
		s.t.Errorf("got %s, want watch=%t from version %q", r.URL, watch, version)
	}
	body, writer := io.Pipe()
	context.AfterFunc(r.Context(), func() { writer.CloseWithError(r.Context().Err()) })
	s.answers <- &http.Response{StatusCode: status, Header: http.Header{"Content-Type": {"application/json"}}, Body: body}
	return writer
}

func (s script) list(version string, status int, body string) {
	s.t.Helper()
	w := s.answer(false, version, status)
	fmt.Fprint(w, body)
	w.Close()
}

func nodeAt(version string) string {
	return `{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n1", "resourceVersion": "` + version + `"}}`
}

func listAt(version string) string {
	return `{"apiVersion": "v1", "kind": "NodeList", "metadata": {"resourceVersion": "` + version + `"}, "items": [` + nodeAt(version) + `]}`
}

func failure(code int, rest string) string {
	return fmt.Sprintf(`{"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": %d, %s}`, code, rest)
}

func TestAWatchOutlivesEachFault(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := script{t, make(chan *http.Request), make(chan *http.Response)}
		client := New("n1", func() (*rest.Config, error) { return &rest.Config{Host: "http://api.test", Transport: s}, nil }, NewRateLimit())
		view := client.WatchNode(t.Context(), func() {})
		want := func(current bool, version, trouble string) {
			t.Helper()
			synctest.Wait()
			seen, got := view.Seen(), ""
			if len(seen.Items) > 0 {
				got = seen.Items[0].ResourceVersion
			}
			if seen.Current != current || got != version || !strings.Contains(errorText(seen.Err), trouble) || (seen.Err == nil) != (trouble == "") {
				t.Fatalf("the view is at %q, current=%t, with %v", got, seen.Current, seen.Err)
			}
		}
		send := func(w io.Writer, kind, object string) {
			fmt.Fprintf(w, `{"type": %q, "object": %s}`+"\n", kind, object)
		}

		s.list("0", http.StatusForbidden, failure(403, `"reason": "Forbidden"`))
		want(false, "", "not permitted")
		s.list("0", http.StatusOK, listAt("5"))
		stream := s.answer(true, "5", http.StatusOK)
		send(stream, "MODIFIED", nodeAt("6"))
		send(stream, "BOOKMARK", nodeAt("9"))
		want(true, "6", "")

		t.Log("a watch that goes silent is not believed, and is resumed from its bookmark")
		time.Sleep(silence)
		want(false, "6", "")
		stream = s.answer(true, "9", http.StatusOK)
		want(true, "6", "")

		t.Log("a version that has expired takes a list, which must not be older")
		send(stream, "ERROR", failure(410, `"reason": "Expired"`))
		want(false, "6", "")
		s.list("9", http.StatusGatewayTimeout, failure(504, `"reason": "Timeout", "details": {"causes": [{"reason": "ResourceVersionTooLarge"}]}`))

		t.Log("unless etcd has been restored from a backup")
		s.list("", http.StatusOK, listAt("3"))
		stream = s.answer(true, "3", http.StatusOK)
		want(true, "3", "")
		send(stream, "DELETED", nodeAt("4"))
		want(true, "", "")
	})
}

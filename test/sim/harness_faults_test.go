package sim

import (
	"context"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/nodeinit/nodeinit/test/lab/history"
	"github.com/nodeinit/nodeinit/test/sim/apiserver"
)

// The writes of the Node's taints, as steps.
const (
	openWindow = "PATCH window"
	// setTaint leaves the Node with one of nodeinit's taints, as the closing of a window does. removeTaint leaves it with none.
	setTaint    = "PATCH taint"
	removeTaint = "PATCH no taint"
)

// link is the path from one node's nodeinit to the API server. It is guarded by the scenario's lock.
type link struct {
	handle func(call)
	calls  []call
	// stalled has, for each resource whose watches deliver nothing, a channel that is closed when they go on.
	stalled map[string]chan struct{}
}

// A call is one of nodeinit's requests, on its way to the API server.
type call struct {
	*http.Request
	// step says what it is for, as in "PATCH status Uncapping", and nth counts the node's calls for that step, from 1.
	step, body string
	nth        int
	at         time.Time

	w   http.ResponseWriter
	api *apiserver.Server
	cut context.CancelFunc
}

func stepOf(r *http.Request, body string) string {
	last := path.Base(r.URL.Path)
	switch _, phase, labelled := strings.Cut(body, `"`+history.PhaseLabel+`":"`); {
	case r.URL.Query().Has("watch"):
		return "WATCH " + last
	case r.URL.Query().Has("dryRun"):
		return "PATCH dry run"
	case strings.Contains(body, `"`+history.CordonAnnotation+`":"`):
		return openWindow
	case strings.Contains(body, `"taints"`) && strings.Contains(body, `/nodeinit"`):
		return setTaint
	case strings.Contains(body, `"taints"`):
		return removeTaint
	case strings.Contains(r.URL.Path, "/leases/"):
		return r.Method + " lease"
	case labelled:
		phase, _, _ = strings.Cut(phase, `"`)
		return "PATCH status " + phase
	}
	return r.Method + " " + last
}

// ServeHTTP takes nodeinit's requests.
func (n *node) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return
	}
	ctx, cut := context.WithCancel(r.Context())
	defer cut()
	c := call{Request: r.WithContext(ctx), step: stepOf(r, string(body)), body: string(body), at: time.Now(), w: w, api: n.s.api, cut: cut}
	if strings.HasPrefix(c.step, "WATCH") {
		c.w = &watchWriter{w, n, c.Request}
	}
	n.s.mu.Lock()
	c.nth = len(n.link.callsFor(c.step)) + 1
	n.link.calls = append(n.link.calls, c)
	handle, offline := n.link.handle, n.offline
	n.s.mu.Unlock()
	switch {
	case offline:
		hangUp()
	case handle != nil:
		handle(c)
	default:
		c.pass()
	}
}

func (l *link) callsFor(step string) []call {
	return slices.DeleteFunc(slices.Clone(l.calls), func(c call) bool { return c.step != step })
}

// calls returns the requests that nodeinit has made for a step.
func (n *node) calls(step string) []call {
	n.s.mu.Lock()
	defer n.s.mu.Unlock()
	return n.link.callsFor(step)
}

func (c call) pass() { c.sendTo(c.w) }

// apply lets the request take effect, and returns the reply in place of sending it.
func (c call) apply() *httptest.ResponseRecorder {
	reply := httptest.NewRecorder()
	c.sendTo(reply)
	return reply
}

func (c call) sendTo(w http.ResponseWriter) {
	r := c.WithContext(c.Context())
	r.Body = io.NopCloser(strings.NewReader(c.body))
	c.api.ServeHTTP(w, r)
}

// refuse answers with an error. A 429 asks for a pause of retryAfter.
func (c call) refuse(code int, causes ...metav1.StatusCause) {
	status := apierrors.NewGenericServerResponse(code, c.Method, schema.GroupResource{}, "", "", 0, false)
	status.ErrStatus.Message, status.ErrStatus.Details = "the test says no", &metav1.StatusDetails{Causes: causes}
	if code == http.StatusTooManyRequests {
		status.ErrStatus.Details.RetryAfterSeconds = int32(retryAfter.Seconds())
	}
	apiserver.Refuse(c.w, status)
}

const retryAfter = 2 * time.Second

// hangUp closes the connection with no reply.
func hangUp() { panic(http.ErrAbortHandler) }

// onRequest gives each of nodeinit's requests to handle, from now on. With nil, they pass.
func (n *node) onRequest(handle func(call)) { n.s.locked(func() { n.link.handle = handle }) }

// onStep is onRequest for one step. The others pass.
func (n *node) onStep(step string, handle func(call)) {
	n.onRequest(func(c call) {
		if c.step == step {
			handle(c)
		} else {
			c.pass()
		}
	})
}

// A caughtCall waits for the test. nodeinit gets no reply unless the test sends one.
type caughtCall struct {
	call
	answer chan func()
}

// catch lets time pass until nodeinit sends a request for the step, and holds that back.
func (n *node) catch(step string) caughtCall {
	n.s.t.Helper()
	caught := make(chan caughtCall)
	var taken atomic.Bool
	n.onStep(step, func(c call) {
		if taken.Swap(true) {
			c.pass()
			return
		}
		held := caughtCall{c, make(chan func(), 1)}
		caught <- held
		select {
		case answer := <-held.answer:
			answer()
		case <-c.Context().Done():
		}
	})
	select {
	case c := <-caught:
		synctest.Wait()
		return c
	case <-time.After(patience):
		n.s.t.Fatalf("nodeinit has sent no request for %q", step)
		return caughtCall{}
	}
}

// proceed lets the request go on to the API server.
func (c caughtCall) proceed() { c.answer <- c.pass }

// drop closes the connection with no reply.
func (c caughtCall) drop() { c.answer <- hangUp }

// deliver sends a reply that apply has returned.
func (c caughtCall) deliver(reply *httptest.ResponseRecorder) {
	c.answer <- func() {
		maps.Copy(c.w.Header(), reply.Header())
		c.w.WriteHeader(reply.Code)
		_, _ = reply.Body.WriteTo(c.w) // nodeinit may have given up.
	}
}

// stallWatches keeps the node's watches of a resource open and behind, until resume.
func (n *node) stallWatches(resource string) (resume func()) {
	resumed := make(chan struct{})
	n.s.locked(func() {
		if n.link.stalled == nil {
			n.link.stalled = map[string]chan struct{}{}
		}
		n.link.stalled[resource] = resumed
	})
	return func() { close(resumed) }
}

type watchWriter struct {
	http.ResponseWriter
	n       *node
	request *http.Request
}

func (w *watchWriter) Write(data []byte) (int, error) {
	w.n.s.mu.Lock()
	resumed := w.n.link.stalled[path.Base(w.request.URL.Path)]
	w.n.s.mu.Unlock()
	if resumed != nil {
		select {
		case <-resumed:
		case <-w.request.Context().Done():
			hangUp()
		}
	}
	return w.ResponseWriter.Write(data)
}

func (w *watchWriter) Flush() { w.ResponseWriter.(http.Flusher).Flush() }

// setOffline cuts the machine off from the API server, or connects it again.
func (n *node) setOffline(offline bool) {
	n.s.locked(func() {
		n.offline = offline
		for _, c := range n.link.calls {
			c.cut()
		}
	})
}

package e2e

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nodeinit/nodeinit/test/lab"
	"github.com/nodeinit/nodeinit/test/lab/history"
)

// A call is one of nodeinit's requests, on its way to the API server.
type call struct {
	*http.Request
	w    http.ResponseWriter
	next http.Handler
	// step says what it is for, as in "PATCH taints".
	step string
}

func (c call) pass() { c.next.ServeHTTP(c.w, c.Request) }

// apply lets the request take effect, and sends no reply.
func (c call) apply() { c.next.ServeHTTP(httptest.NewRecorder(), c.Request) }

func (c call) refuse(code int) {
	c.w.Header().Set("Content-Type", "application/json")
	c.w.WriteHeader(code)
	reason := map[int]string{401: "Unauthorized", 403: "Forbidden", 409: "Conflict", 422: "Invalid", 429: "TooManyRequests", 500: "InternalError"}[code]
	fmt.Fprintf(c.w, `{"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": %d, "reason": %q, "message": "the test says no", "details": {"retryAfterSeconds": %d}}`,
		code, reason, map[int]int{429: 2}[code])
}

func hangUp() { panic(http.ErrAbortHandler) }

// withAPIFront gives nodeinit's requests to handle. Kubelet's go straight through.
func (s *scenario) withAPIFront(handle func(call)) nodeOption {
	s.t.Helper()
	// It outlives the test, since the recorder may still wait for a status from kubelet.
	ctx, cancel := context.WithCancel(context.Background())
	s.t.Cleanup(cancel)
	requests := new(requestLog)
	kubeconfig, err := s.cluster.FrontAPIServer(ctx, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if !strings.HasPrefix(r.UserAgent(), "nodeinit/") || s.ctx.Err() != nil {
			next.ServeHTTP(w, r)
			return
		}
		requests.add(history.Request{At: time.Now(), Verb: r.Method, URI: r.RequestURI})
		body, _ := io.ReadAll(r.Body) // Half a body is the API server's to refuse.
		r.Body = io.NopCloser(bytes.NewReader(body))
		handle(call{r, w, next, stepOf(r, string(body))})
	})
	must(s.t, err)
	return func(spec *nodeSpec) {
		withFile(lab.BootstrapKubeconfigPath, kubeconfig)(spec)
		spec.fronted = requests
	}
}

func stepOf(r *http.Request, body string) string {
	last := r.URL.Path[strings.LastIndex(r.URL.Path, "/")+1:]
	switch {
	case strings.Contains(body, `"`+history.CordonAnnotation+`":"`):
		return "PATCH window"
	case strings.Contains(r.URL.Path, "/pods/") && r.Method == http.MethodPatch:
		return "PATCH pod"
	case strings.Contains(r.URL.Path, "/namespaces/kube-system/daemonsets"):
		return "GET own DaemonSet"
	case strings.Contains(body, `"taints"`):
		return "PATCH taints"
	}
	return r.Method + " " + last
}

func TestKubeletsCertificateIsReplaced(t *testing.T) {
	s := newScenario(t)
	svc := s.service("cni", unready)
	var first atomic.Pointer[string]
	var revoked atomic.Bool
	n := s.boot(s.withAPIFront(func(c call) {
		if caller := lab.Caller(c.Request); caller != nil {
			serial := caller.SerialNumber.String()
			if first.CompareAndSwap(nil, &serial); revoked.Load() && serial == *first.Load() {
				c.refuse(http.StatusUnauthorized)
				return
			}
		}
		c.pass()
	}))
	svc.wantReady(n, false)
	revoked.Store(true)
	n.run("sh", "-c", "rm /var/lib/kubelet/pki/kubelet-client-* /etc/kubernetes/kubelet.conf && systemctl restart kubelet")
	svc.setReady(n, true)
	n.wantReleased("services are healthy")
}

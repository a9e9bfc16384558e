package e2e

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/test/lab"
	"github.com/nodeinit/nodeinit/test/lab/history"
)

// A call is one of nodeinit's requests, on its way to the API server.
type call struct {
	*http.Request
	w    http.ResponseWriter
	next http.Handler
	// step says what it is for, as in "PATCH status Uncapping".
	step, body string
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
		handle(call{r, w, next, stepOf(r, string(body)), string(body)})
	})
	must(s.t, err)
	return func(spec *nodeSpec) {
		withFile(lab.BootstrapKubeconfigPath, kubeconfig)(spec)
		spec.fronted = requests
	}
}

func stepOf(r *http.Request, body string) string {
	last := r.URL.Path[strings.LastIndex(r.URL.Path, "/")+1:]
	switch _, phase, labelled := strings.Cut(body, `"`+history.PhaseLabel+`":"`); {
	case r.URL.Query().Has("watch"):
		return "WATCH " + last
	case strings.Contains(body, `"`+history.CordonAnnotation+`":"`):
		return "PATCH window"
	case strings.Contains(r.URL.Path, "/pods/") && r.Method == http.MethodPatch:
		return "PATCH pod"
	case strings.Contains(r.URL.Path, "/namespaces/kube-system/daemonsets"):
		return "GET own DaemonSet"
	case strings.Contains(body, `"taints"`):
		return "PATCH taints"
	case labelled:
		phase, _, _ = strings.Cut(phase, `"`)
		return "PATCH status " + phase
	}
	return r.Method + " " + last
}

// tally counts calls by step.
type tally struct {
	mu    sync.Mutex
	times map[string][]time.Time
}

// add returns when the step was called, this time included.
func (t *tally) add(c call) []time.Time {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.times == nil {
		t.times = map[string][]time.Time{}
	}
	t.times[c.step] = append(t.times[c.step], time.Now())
	return slices.Clone(t.times[c.step])
}

func (t *tally) count(step string) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.times[step])
}

func TestAnAPIServerThatMisbehaves(t *testing.T) {
	t.Parallel()
	refuse := func(code int) func(call) { return func(c call) { c.refuse(code) } }
	for name, fault := range map[string]func(call){
		"401": refuse(401), "409": refuse(409), "422": refuse(422), "429": refuse(429),
		"slow": func(c call) { time.Sleep(2 * time.Second); c.pass() },
		"lost replies and cut watches": func(c call) {
			if !strings.HasPrefix(c.step, "WATCH") {
				c.apply()
			}
			hangUp()
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScenario(t)
			s.service("cni")
			crowd := s.crowd(2)
			var calls tally
			n := s.boot(s.withAPIFront(func(c call) {
				times := calls.add(c)
				// Each kind of request meets the fault twice.
				if len(times) <= 2 {
					fault(c)
					return
				}
				if gap := times[2].Sub(times[1]); name == "429" && len(times) == 3 && c.step == "PATCH taints" && gap < 2*time.Second {
					t.Errorf("asked to wait for 2s, it came back after %s", gap)
				}
				c.pass()
			}))
			n.wantReleased("services are healthy")
			crowd.wantRunning()
			must(t, unless(calls.count("PATCH taints") > 0 && n.unit("nodeinit", "NRestarts") == "0", "nodeinit went round the front, or crashed"))
		})
	}
}

// The recorder's budget of requests is the judge.
func TestAPodThatOutlivesItsDaemonSetSetsOffNoLoop(t *testing.T) {
	s := newScenario(t)
	gate := s.service("gate", unready)
	gone := s.service("gone", unready, notAwaited, edited(func(ds *appsv1.DaemonSet) { ds.Spec.Template.Finalizers = []string{"example.com/slow"} }))
	n := s.boot()
	pod := gone.wantReady(n, false)
	s.kubectl("delete", "daemonset", gone.Name)
	s.eventually("the pod's deletion", func() error { return contains(s.kubectl("get", "pod", pod.Name, "-o", "yaml"), "deletionTimestamp") })
	n.run("systemctl", "restart", "nodeinit")
	n.wantStillHeld(2 * time.Second)
	gate.setReady(n, true)
	n.wantReleased("services are healthy")
}

func TestAWatchThatGoesSilent(t *testing.T) {
	s := newScenario(t)
	svc := s.service("cni", unready)
	var calls tally
	n := s.boot(s.withAPIFront(func(c call) {
		if len(calls.add(c)) > 1 || c.step != "WATCH pods" {
			c.pass()
			return
		}
		c.w.Header().Set("Content-Type", "application/json")
		_ = http.NewResponseController(c.w).Flush() // Nothing else is sent either way.
		<-c.Context().Done()
	}))
	svc.setReady(n, true)
	svc.wantReady(n, true)
	time.Sleep(patience / 5) // nodeinit bears a silence for as long as a test waits.
	n.wantReleased("services are healthy")
}

func TestTheAPIServerIsUnreachableForMinutes(t *testing.T) {
	s := newScenario(t)
	svc := s.service("cni", unready)
	n := s.boot(withConfig("daemonSets: {require: [" + svc.ID() + "]}"))
	svc.wantReady(n, false)
	must(t, n.SetNetwork(false))
	svc.setReady(n, true)
	n.wantStatus("cannot reach the API server")
	s.consistently("nodeinit to wait", time.Minute, func() error {
		return unless(hasTaint(n.object(), history.StartupKey) && n.unit("nodeinit", "NRestarts") == "0", "it has released the node, or crashed")
	})
	must(t, n.SetNetwork(true))
	n.wantReleased("services are healthy")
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

func TestOthersEditTaintsAtTheSameTime(t *testing.T) {
	s := newScenario(t)
	n := s.boot()
	n.object()
	var others sync.WaitGroup
	var done atomic.Bool
	var writes atomic.Int32
	defer func() {
		done.Store(true)
		others.Wait()
		n.repeats += int(writes.Load())
	}()
	for i := range 3 {
		others.Go(func() {
			taint := corev1.Taint{Key: fmt.Sprint("example.com/other-", i), Effect: corev1.TaintEffectPreferNoSchedule}
			for on := false; !done.Load(); on = !on {
				if err := n.tryWrite(s.cluster.Client.CoreV1().Nodes().Update, func(object *corev1.Node) {
					if hasTaint(object, taint.Key) != on {
						t.Errorf("%s was lost or brought back: the taints are %v", taint.Key, object.Spec.Taints)
					}
					if object.Spec.Taints = slices.DeleteFunc(object.Spec.Taints, func(t corev1.Taint) bool { return t.Key == taint.Key }); !on {
						object.Spec.Taints = append(object.Spec.Taints, taint)
					}
				}); err != nil {
					t.Error(err)
					return
				}
				writes.Add(1)
				time.Sleep(50 * time.Millisecond)
			}
		})
	}
	n.wantReleased()
	for range 3 {
		n.run(lab.BinaryPath, "hold")
		n.wantStatusTaint("nodeinit/override=hold")
		n.run(lab.BinaryPath, "hold", "--undo")
		n.wantReleased()
	}
}

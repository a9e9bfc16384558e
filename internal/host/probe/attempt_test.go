package probe

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc"
	healthserver "google.golang.org/grpc/health"
	health "google.golang.org/grpc/health/grpc_health_v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/nodeinit/nodeinit/internal/background"
)

func listen(t *testing.T) net.Listener {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

func serve(t *testing.T, handler http.HandlerFunc) net.Listener {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.Listener
}

func portOf(l net.Listener) int { return l.Addr().(*net.TCPAddr).Port }

func at(l net.Listener, handler corev1.ProbeHandler) target {
	return target{&corev1.Probe{ProbeHandler: handler}, "127.0.0.1", portOf(l)}
}

func get(path string) corev1.ProbeHandler {
	return corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: path}}
}

func TestHTTPRequest(t *testing.T) {
	requests := make(chan *http.Request, 1)
	server := serve(t, func(_ http.ResponseWriter, r *http.Request) { requests <- r })
	own := server.Addr().String()
	plain := http.Header{"User-Agent": {userAgent}, "Accept": {"*/*"}, "Connection": {"close"}}
	for _, c := range []struct {
		name, path string
		headers    []corev1.HTTPHeader
		want       string
		wantHeader http.Header
	}{
		{"defaults", "", nil, own + "/", plain},
		{"query", "/ready?full=1&a=b%20c", nil, own + "/ready?full=1&a=b%20c", plain},
		{"no leading slash", "ready", nil, own + "/ready", plain},
		{"path that does not parse", "/100%", nil, own + "/100%25", plain},
		{"path that names a host", "//" + listen(t).Addr().String() + "/ready", nil, own + "/ready", plain},
		{"own headers", "/", []corev1.HTTPHeader{
			{Name: "host", Value: "app.test"}, {Name: "accept", Value: "text/plain"}, {Name: "user-agent", Value: "mine"},
			{Name: "X-Twice", Value: "1"}, {Name: "x-twice", Value: "2"},
		}, "app.test/", http.Header{"User-Agent": {"mine"}, "Accept": {"text/plain"}, "X-Twice": {"1", "2"}, "Connection": {"close"}}},
		{"emptied defaults", "/", []corev1.HTTPHeader{{Name: "Accept"}, {Name: "User-Agent"}}, own + "/", http.Header{"Connection": {"close"}}},
	} {
		t.Run(c.name, func(t *testing.T) {
			handler := get(c.path)
			handler.HTTPGet.HTTPHeaders = c.headers
			if err := attempt(t.Context(), at(server, handler)); err != nil {
				t.Fatal(err)
			}
			r := <-requests
			if got := r.Host + r.RequestURI; got != c.want {
				t.Errorf("asked for %s, want %s", got, c.want)
			}
			if diff := cmp.Diff(c.wantHeader, r.Header); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestHTTPVerdict(t *testing.T) {
	failing := strconv.Itoa(portOf(serve(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusInternalServerError) })))
	server := serve(t, func(w http.ResponseWriter, r *http.Request) {
		kind, text, _ := strings.Cut(r.URL.Path[1:], "/")
		switch n, _ := strconv.Atoi(text); kind {
		case "status":
			w.WriteHeader(n)
		case "hops":
			if n > 0 {
				http.Redirect(w, r, "/hops/"+strconv.Itoa(n-1), http.StatusFound)
			}
		case "to":
			http.Redirect(w, r, "http://"+text+":"+failing, http.StatusFound)
		case "cut":
			w.Header().Set("Content-Length", strconv.Itoa(n+1))
			_, _ = w.Write(make([]byte, n))
		}
	})
	for path, want := range map[string]bool{
		"/status/200": true, "/status/399": true, "/status/400": false, "/status/503": false,
		"/hops/9": true, "/hops/10": false,
		"/to/127.0.0.1": false, "/to/localhost": true, // Another name is not followed.
		"/cut/10239": false, "/cut/10240": true, // What is past the limit is not read.
	} {
		if err := attempt(t.Context(), at(server, get(path))); (err == nil) != want {
			t.Errorf("%s: got %v, want a pass: %t", path, err, want)
		}
	}
}

func TestHTTPSTakesAnyCertificate(t *testing.T) {
	for _, h2 := range []bool{false, true} {
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if h2 != (r.ProtoMajor == 2) {
				w.WriteHeader(http.StatusHTTPVersionNotSupported)
			}
		}))
		server.EnableHTTP2 = h2
		server.StartTLS()
		t.Cleanup(server.Close)
		handler := get("/")
		handler.HTTPGet.Scheme = corev1.URISchemeHTTPS
		if err := attempt(t.Context(), at(server.Listener, handler)); err != nil {
			t.Errorf("HTTP/2 %t: %v", h2, err)
		}
	}
}

func TestTCP(t *testing.T) {
	listener := listen(t)
	tcp := at(listener, corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{}})
	if err := attempt(t.Context(), tcp); err != nil {
		t.Fatal(err)
	}
	conn, err := listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("the server read %v, want a clean close", err)
	}
	// A client's port is ours, so no other program can take it, and nothing listens on it.
	client, err := dial(t.Context(), listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	tcp.port = client.LocalAddr().(*net.TCPAddr).Port
	if attempt(t.Context(), tcp) == nil {
		t.Error("a closed port passed")
	}
}

func TestGRPC(t *testing.T) {
	listener, server, states := listen(t), grpc.NewServer(), healthserver.NewServer()
	states.SetServingStatus("up", health.HealthCheckResponse_SERVING)
	states.SetServingStatus("down", health.HealthCheckResponse_NOT_SERVING)
	health.RegisterHealthServer(server, states)
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()
	for _, c := range []struct {
		service *string
		want    bool
	}{{nil, true}, {new("up"), true}, {new("down"), false}, {new("unknown"), false}} {
		action := &corev1.GRPCAction{Service: c.service}
		if err := attempt(t.Context(), at(listener, corev1.ProbeHandler{GRPC: action})); (err == nil) != c.want {
			t.Errorf("%v: got %v, want a pass: %t", action, err, c.want)
		}
	}
}

func TestGivingUpOnASilentServerClosesTheConnection(t *testing.T) {
	for name, handler := range map[string]corev1.ProbeHandler{
		"http":  get("/"),
		"https": {HTTPGet: &corev1.HTTPGetAction{Scheme: corev1.URISchemeHTTPS}},
		"grpc":  {GRPC: &corev1.GRPCAction{}},
	} {
		t.Run(name, func(t *testing.T) {
			listener, result := listen(t), make(chan error)
			ctx, giveUp := context.WithCancel(t.Context())
			defer giveUp()
			go func() { result <- attempt(ctx, at(listener, handler)) }()
			conn, err := listener.Accept()
			if err != nil {
				t.Fatal(err)
			}
			defer conn.Close()
			giveUp()
			if <-result == nil {
				t.Error("silence passed")
			}
			_, _ = io.Copy(io.Discard, conn) // Returns only once the other end has closed.
		})
	}
}

func TestProberReachesARealServer(t *testing.T) {
	server := serve(t, func(http.ResponseWriter, *http.Request) {})
	handler := get("/")
	handler.HTTPGet.Port = intstr.FromString("web")
	pod := podOf(corev1.Container{
		Name: "app", Ports: []corev1.ContainerPort{{Name: "web", ContainerPort: int32(portOf(server))}},
		ReadinessProbe: &corev1.Probe{ProbeHandler: handler, TimeoutSeconds: 600},
	})
	changes := make(chan struct{}, 1)
	p := New(func() { background.Signal(changes) })
	p.Follow(t.Context(), &node{ip: "127.0.0.1", containers: running("app-1")}, []*corev1.Pod{pod})
	// On a busy machine a poll can run out of time, and nothing is serving until the next.
	var serving []string
	for len(serving) == 0 {
		<-changes
		serving = p.Serving()[pod.UID]
	}
	if diff := cmp.Diff([]string{"app-1"}, serving); diff != "" {
		t.Error(diff)
	}
}

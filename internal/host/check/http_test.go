package check

import (
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// site returns a server that has yet to be started.
func site(t *testing.T) *httptest.Server {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/down":
			http.Error(w, "s3cret", http.StatusServiceUnavailable)
		case "/moved":
			http.Redirect(w, r, "/down", http.StatusFound)
		case "/away":
			http.Redirect(w, r, "http://elsewhere.invalid/down", http.StatusFound)
		case "/plain":
			http.Redirect(w, r, "http://"+r.Host, http.StatusFound)
		case "/loop":
			http.Redirect(w, r, "/loop", http.StatusFound)
		case "/long":
			fmt.Fprint(w, strings.Repeat("x", maxBody), "end")
		case "/hang":
			<-r.Context().Done()
		case "/abort":
			panic(http.ErrAbortHandler)
		default:
			fmt.Fprintf(w, "uri=%s host=%s token=%s", r.RequestURI, r.Host, r.Header.Get("X-Token"))
		}
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	t.Cleanup(server.Close)
	return server
}

func writeCA(t *testing.T, server *httptest.Server) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "ca.pem")
	must(t, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600))
	return path
}

func TestHTTP(t *testing.T) {
	server := site(t)
	server.Start()
	for _, tc := range []struct{ path, keys, want string }{
		{"/", "", "pass"},
		{"/down?token=s3cret", "", "fail: /down answered 503 Service Unavailable, not 200-399"},
		{"/down", "status: [200, 500-503]", "pass"},
		{"/", "status: 204", "fail: answered 200 OK, not 204"},
		{"/", "body: '^uri=/ '", "pass"},
		{"/", "body: ready, headers: {X-Token: s3cret}", "fail: does not match `ready`"},
		{"/", "body: host=a.example token=s3cret, headers: {x-token: s3cret, host: a.example}", "pass"},
		{"/long", "", "pass"},
		{"/long", "body: end", "fail: does not match"},
		{"/moved", "", "fail: answered 503"},
		{"/moved", "status: 302", "pass"},
		{"/loop", "", "fail: redirects without end"},
		{"/abort", "", "fail: closed the connection"},
	} {
		t.Run(tc.path+" "+tc.keys, func(t *testing.T) {
			url := strings.Replace(server.URL, "//", "//user:s3cret@", 1) + tc.path
			if reason := expect(t, build(t, Env{}, "http: {url: %q, %s}", url, tc.keys), tc.want); strings.Contains(reason, "s3cret") {
				t.Errorf("the reason holds a secret: %s", reason)
			}
		})
	}
	expect(t, build(t, Env{}, "timeout: 50ms, http: {url: '%s/hang'}", server.URL), "fail: /hang did not answer within 50ms")
	expect(t, build(t, Env{}, "http: {url: 'https://%s'}", server.Listener.Addr()), "fail: does not speak TLS")
}

func TestHTTPS(t *testing.T) {
	server := site(t)
	server.StartTLS()
	ca := writeCA(t, server)
	must(t, os.WriteFile(ca+".txt", []byte("soon"), 0o600))
	for keys, want := range map[string]string{
		"":                                       "fail: unknown authority",
		"insecureSkipVerify: true":               "pass",
		"caFile: " + ca:                          "pass",
		"serverName: example.com, caFile: " + ca: "pass",
		"serverName: a.invalid, caFile: " + ca:   "fail: not for a.invalid",
		"caFile: " + ca + ".absent":              "unknown: cannot read the caFile",
		"caFile: " + ca + ".txt":                 "unknown: holds no PEM certificate",
	} {
		expect(t, build(t, Env{}, "http: {url: %q, %s}", server.URL, keys), want)
	}
	expect(t, build(t, Env{}, "http: {url: '%s/plain', caFile: %s}", server.URL, ca), "fail: redirects from https to http")
}

func TestHTTPOnASocketAndPastTheProxy(t *testing.T) {
	socket := socketPath(t)
	// Go never uses a proxy for loopback, hence the name. A request meant for a proxy would have the whole URL as its URI.
	c := build(t, Env{}, "http: {url: 'http://app.invalid/ok', socket: %s, body: '^uri=/ok host=app.invalid '}", socket)
	expect(t, c, "fail: the socket "+socket+" does not exist")

	server := site(t)
	must(t, server.Listener.Close())
	server.Listener = listen(t, "unix", socket)
	server.Start()
	expect(t, c, "pass")
	expect(t, build(t, Env{}, "http: {url: 'http://app.invalid/away', socket: %s, status: 200}", socket), "fail: answered 302")
}

func TestTCP(t *testing.T) {
	l := listen(t, "tcp", "127.0.0.1:0")
	expect(t, build(t, Env{}, "tcp: {address: '%s'}", l.Addr()), "pass")

	// A client's port is ours, so no other program can take it, and nothing listens on it.
	conn, err := endpoint{"tcp", l.Addr().String()}.dial(t.Context())
	must(t, err)
	defer conn.Close()
	expect(t, build(t, Env{}, "tcp: {address: '%s'}", conn.LocalAddr()), fmt.Sprintf("fail: cannot connect to %s: connection refused", conn.LocalAddr()))
}

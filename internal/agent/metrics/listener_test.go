package metrics

import (
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/common/expfmt"

	"github.com/nodeinit/nodeinit/internal/config"
)

func startListener(t *testing.T, address string) (*Exporter, journal) {
	j := newJournal()
	e := start(t.Context(), config.Metrics{Listen: address}, slog.New(j), time.Millisecond)
	t.Cleanup(e.Close)
	return e, j
}

func (j journal) address(t *testing.T) (address string) {
	t.Helper()
	j.want(t, slog.LevelInfo).Attrs(func(a slog.Attr) bool { address = a.Value.String(); return false })
	return address
}

func request(t *testing.T, method, url string) (code int, header http.Header, body []byte) {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), method, url, nil)
	if err != nil {
		t.Fatal(err)
	}
	resp, err := (&http.Client{Transport: &http.Transport{}, Timeout: time.Minute}).Do(req)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	if body, err = io.ReadAll(resp.Body); err != nil {
		t.Fatal(err)
	}
	return resp.StatusCode, resp.Header, body
}

func TestListener(t *testing.T) {
	e, log := startListener(t, "127.0.0.1:0")
	address := log.address(t)
	url := "http://" + address
	if code, _, _ := request(t, http.MethodGet, url+"/metrics"); code != http.StatusServiceUnavailable {
		t.Errorf("before the first status: got %d, want 503", code)
	}

	e.Update(held())
	e.Update(released())
	beat := unix(e.snapshot().beat)
	code, header, body := request(t, http.MethodGet, url+"/metrics")
	if code != http.StatusOK || expfmt.ResponseFormat(header).FormatType() != expfmt.TypeTextPlain {
		t.Fatalf("got %d with %v", code, header)
	}
	if got := samples(t, body); got[isReleased] != 1 || got[heartbeat] != beat {
		t.Errorf("want the last status and the loop's beat, %v; got\n%s", beat, body)
	}

	for _, c := range []struct {
		method, path string
		want         int
	}{
		{http.MethodGet, "/", http.StatusNotFound},
		{http.MethodGet, "/metrics/more", http.StatusNotFound},
		{http.MethodGet, "/debug/pprof/", http.StatusNotFound},
		{http.MethodPost, "/metrics", http.StatusMethodNotAllowed},
	} {
		if code, _, _ := request(t, c.method, url+c.path); code != c.want {
			t.Errorf("%s %s: got %d, want %d", c.method, c.path, code, c.want)
		}
	}

	e.Close()
	next, err := net.Listen("tcp", address)
	if err != nil {
		t.Fatalf("the address is not free after Close: %v", err)
	}
	_ = next.Close()
	if len(log) > 0 {
		t.Errorf("a clean run logged %q", (<-log).Message)
	}
}

func TestPortInUse(t *testing.T) {
	other, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	e, log := startListener(t, other.Addr().String())
	e.Update(held())
	log.want(t, slog.LevelWarn)
	time.Sleep(50 * time.Millisecond) // Time for more failures, none of which may be logged.

	_ = other.Close()
	if code, _, _ := request(t, http.MethodGet, "http://"+log.address(t)+"/metrics"); code != http.StatusOK {
		t.Errorf("once the port is free: got %d, want 200", code)
	}
}

// pipeListener accepts one end of a net.Pipe. Unlike a socket, a pipe lets synctest's clock advance.
type pipeListener chan net.Conn

func (l pipeListener) Accept() (net.Conn, error) {
	if conn, open := <-l; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (l pipeListener) Close() error   { close(l); return nil }
func (l pipeListener) Addr() net.Addr { return &net.TCPAddr{} }

func TestSilentClientIsDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e, listener := &Exporter{log: slog.New(slog.DiscardHandler)}, make(pipeListener)
		go func() { _ = e.serve(t.Context(), listener) }() // It ends with the test.
		conn, accepted := net.Pipe()
		defer conn.Close()
		listener <- accepted
		if err := conn.SetDeadline(time.Now().Add(time.Minute)); err != nil {
			t.Fatal(err)
		}
		if _, err := io.ReadAll(conn); errors.Is(err, os.ErrDeadlineExceeded) {
			t.Error("the connection is still open after a minute")
		}
	})
}

package check

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/input"
)

const writerArgument = "disk-write"

func TestMain(m *testing.M) {
	if len(os.Args) == 3 && os.Args[1] == writerArgument {
		if err := ServeDiskWrites(os.Args[2], os.Stdin, os.Stdout); err != nil {
			os.Exit(1)
		}
		return
	}
	// Go reads these variables once, so every test runs behind a proxy that refuses.
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) }))
	defer proxy.Close()
	for name, value := range map[string]string{"HTTP_PROXY": proxy.URL, "HTTPS_PROXY": proxy.URL, "NO_PROXY": "", "no_proxy": ""} {
		_ = os.Setenv(name, value)
	}
	m.Run()
}

// parse reads a check's keys as a user writes them. Unless they give a timeout, it is one that no test should meet.
func parse(t *testing.T, keys string, args ...any) config.Check {
	t.Helper()
	text := "apiVersion: nodeinit/v1\nkind: Config\nchecks: [{<<: {name: c, timeout: 1m}, " + fmt.Sprintf(keys, args...) + "}]"
	cfg, err := config.Parse("c.yaml", []byte(text))
	must(t, err)
	return cfg.Checks[0]
}

func build(t *testing.T, env Env, keys string, args ...any) Checker {
	t.Helper()
	c := New(parse(t, keys, args...), env)
	t.Cleanup(func() { must(t, c.(io.Closer).Close()) })
	return c
}

// expect makes one attempt. want is "pass", or "fail: " or "unknown: " and then a piece of the reason, which is returned.
func expect(t *testing.T, c Checker, want string) string {
	t.Helper()
	verdict, reason := "pass", ""
	if err := c.Check(t.Context()); Unknown(err) {
		verdict, reason = "unknown", err.Error()
	} else if err != nil {
		verdict, reason = "fail", err.Error()
	}
	if wanted, piece, _ := strings.Cut(want, ": "); verdict != wanted || !strings.Contains(reason, piece) {
		t.Errorf("got %s: %s\nwant %s", verdict, reason, want)
	}
	return reason
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func listen(t *testing.T, network, address string) net.Listener {
	t.Helper()
	l, err := net.Listen(network, address)
	must(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

// socketPath does without t.TempDir, whose names can be too long for a socket.
func socketPath(t *testing.T) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "check")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return filepath.Join(dir, "s.sock")
}

// stuck ignores its context, as a thread in the kernel does.
type stuck struct {
	attempts atomic.Int32
	thaw     chan struct{}
}

func (s *stuck) attempt(context.Context) error {
	s.attempts.Add(1)
	<-s.thaw
	return nil
}

func (*stuck) late(timeout time.Duration) error { return hung("/data", timeout) }

func TestAStuckAttemptIsNeitherAwaitedNorRepeated(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		frozen := &stuck{thaw: make(chan struct{})}
		c := &bounded{kind: frozen, timeout: 3 * time.Second, turn: make(chan struct{}, 1)}
		began := time.Now()
		for range 3 {
			expect(t, c, "fail: did not answer within 3s")
		}
		must(t, c.Close())
		if took, n := time.Since(began), frozen.attempts.Load(); took >= 10*time.Second || n != 1 {
			t.Errorf("three calls took %s and began %d attempts; want 9s and 1", took, n)
		}

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if err := c.Check(ctx); !Unknown(err) {
			t.Errorf("the caller's own deadline gave %v, want an unknown", err)
		}
		close(frozen.thaw)
		expect(t, c, "pass")
	})
}

func TestWhatIsLackingMakesACheckUnknown(t *testing.T) {
	for keys, want := range map[string]string{
		"systemd: {unit: a.service}": "cannot ask systemd",
		"disk: {path: /data}":        "no program was named",
	} {
		expect(t, build(t, Env{}, "%s", keys), "unknown: "+want)
	}
}

func TestOneLine(t *testing.T) {
	for text, want := range map[string]string{
		" a\r\n\tb ":  "a b",
		"\x1b[31mred": "red",
		"a\xffb":      "a?b",
		"0123456789":  "0123456789",
		"012345éééé":  "012345...",
	} {
		if got := input.Line(text, 10); got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}

func TestAQuoteChangesOnlyWithItsWords(t *testing.T) {
	var q quoter
	for _, step := range [][2]string{{"", ""}, {"down for 1s", ": down for 1s"}, {"down for 12s", ": down for 1s"}, {"gone", ": gone"}, {"", ""}} {
		if got := q.quote(step[0]); got != step[1] {
			t.Errorf("%q: got %q, want %q", step[0], got, step[1])
		}
	}
}

func TestAnEmptyFile(t *testing.T) {
	dir := t.TempDir()
	must(t, os.WriteFile(dir+"/a.conflist", nil, 0o600))
	expect(t, build(t, Env{}, "file: {path: %s/a.conflist}", dir), "pass")
	expect(t, build(t, Env{}, "file: {path: %s, notEmpty: true}", dir), "pass")
	for _, name := range []string{"a.conflist", "*.conflist"} {
		expect(t, build(t, Env{}, "file: {path: %q, notEmpty: true}", dir+"/"+name), "fail: a.conflist is empty")
	}
	must(t, os.WriteFile(dir+"/b.conflist", []byte("{}"), 0o600))
	expect(t, build(t, Env{}, "file: {path: %q, notEmpty: true}", dir+"/*.conflist"), "pass")
}

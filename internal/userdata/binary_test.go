package userdata

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
)

func TestABadBinaryIsRefused(t *testing.T) {
	for _, c := range []struct{ url, sum, want string }{
		{"files.example/nodeinit", someBinary.SHA256, "https://HOST/PATH"},
		{"--output=/etc/passwd", someBinary.SHA256, "https://HOST/PATH"},
		{"s3://bucket/nodeinit", someBinary.SHA256, "https://HOST/PATH"},
		{"https:///nodeinit", someBinary.SHA256, "https://HOST/PATH"},
		{"https://files.example/%zz?hunter2", someBinary.SHA256, "https://HOST/PATH"},
		{"https://files.example/a b", someBinary.SHA256, "percent-encode"},
		{"https://files.example/a\n  - [reboot]", someBinary.SHA256, "percent-encode"},
		{"https://files.example/é", someBinary.SHA256, "percent-encode"},
		{"https://me:hunter2@files.example/nodeinit", someBinary.SHA256, "user and password"},
		{someBinary.URL, "abcd", "64 hexadecimal"},
		{someBinary.URL, strings.Repeat("g", 64), "64 hexadecimal"},
	} {
		_, err := Render(Options{Binary: &Binary{URL: c.url, SHA256: c.sum}})
		if err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q, %q: got %v, want %q", c.url, c.sum, err, c.want)
		}
	}
}

func TestFetch(t *testing.T) {
	if _, err := exec.LookPath("curl"); err != nil {
		t.Skip(err)
	}
	const program, query = "the program", `a='$(false)';b="${x}"&c={1,2}[1-3]\` + "`false`"
	noSleep := t.TempDir()
	must(t, os.WriteFile(filepath.Join(noSleep, "sleep"), []byte("#!/bin/sh\n"), 0o755))

	for _, c := range []struct {
		name, served       string
		failures, requests int32
		complaint          string
	}{
		{"at once", program, 0, 1, ""},
		{"at the last try", program, 3, 4, ""},
		{"never", program, 99, 4, "cannot download"},
		{"another program", "another", 0, 1, "wanted SHA-256"},
	} {
		t.Run(c.name, func(t *testing.T) {
			var requests atomic.Int32
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if r.URL.RawQuery != query {
					t.Errorf("the query is %q", r.URL.RawQuery)
				}
				switch n := requests.Add(1); {
				case n > c.failures:
				case n%2 == 0:
					w.WriteHeader(http.StatusServiceUnavailable)
				default:
					w.Header().Set("Content-Length", "1000") // The download is cut short.
				}
				_, _ = io.WriteString(w, c.served)
			}))
			defer server.Close()

			binary := Binary{URL: server.URL + "/?" + query, SHA256: fmt.Sprintf("%X", sha256.Sum256([]byte(program)))}
			argv := render(t, Options{Binary: &binary}).Commands[0]
			path := filepath.Join(t.TempDir(), "bin/nodeinit")
			argv[len(argv)-1] = path
			cmd := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
			cmd.Env = []string{"PATH=" + noSleep + ":" + os.Getenv("PATH")}
			out, err := cmd.CombinedOutput()
			if (err == nil) != (c.complaint == "") || !strings.Contains(string(out), c.complaint) || requests.Load() != c.requests {
				t.Errorf("got %v after %d requests: %s", err, requests.Load(), out)
			}

			left, err := os.ReadDir(filepath.Dir(path))
			must(t, err)
			if c.complaint != "" {
				if len(left) != 0 {
					t.Errorf("it left %v", left)
				}
				return
			}
			content, err := os.ReadFile(path)
			must(t, err)
			if info, err := os.Stat(path); err != nil || info.Mode() != 0o755 || string(content) != program || len(left) != 1 {
				t.Errorf("it left %v, with %q: %v, %v", left, content, info, err)
			}
		})
	}
}

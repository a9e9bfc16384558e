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
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
)

func TestABadBinaryIsRefused(t *testing.T) {
	for _, c := range []struct{ url, sum, want string }{
		{"files.example/nodeinit", someBinaries[0].SHA256, "https://HOST/PATH"},
		{"--output=/etc/passwd", someBinaries[0].SHA256, "https://HOST/PATH"},
		{"s3://bucket/nodeinit", someBinaries[0].SHA256, "https://HOST/PATH"},
		{"https:///nodeinit", someBinaries[0].SHA256, "https://HOST/PATH"},
		{"https://files.example/%zz?hunter2", someBinaries[0].SHA256, "https://HOST/PATH"},
		{"https://files.example/a b", someBinaries[0].SHA256, "percent-encode"},
		{"https://files.example/a\n  - [reboot]", someBinaries[0].SHA256, "percent-encode"},
		{"https://files.example/é", someBinaries[0].SHA256, "percent-encode"},
		{"https://me:hunter2@files.example/nodeinit", someBinaries[0].SHA256, "user and password"},
		{someBinaries[0].URL, "abcd", "64 hexadecimal"},
		{someBinaries[0].URL, strings.Repeat("g", 64), "64 hexadecimal"},
	} {
		_, err := Render(Options{Format: Shell, Binaries: []Binary{{URL: c.url, SHA256: c.sum}}})
		if err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q, %q: got %v, want %q", c.url, c.sum, err, c.want)
		}
	}
}

func TestFetch(t *testing.T) {
	if _, err := exec.LookPath("curl"); err != nil {
		t.Skip(err)
	}
	const program, query = "#!/bin/sh\n", `a='$(false)';b="${x}"&c={1,2}[1-3]\` + "`false`"

	for _, c := range []struct {
		name, served       string
		failures, requests int32
		complaint          string
	}{
		{"at once", program, 0, 1, ""},
		{"at the last try", program, 14, 15, ""},
		{"never", program, 99, 15, "cannot download"},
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

			own := Binary{runtime.GOARCH, server.URL + "/?" + query, fmt.Sprintf("%X", sha256.Sum256([]byte(program)))}
			other := Binary{map[string]string{"amd64": "arm64", "arm64": "amd64"}[runtime.GOARCH], server.URL + "/?other", own.SHA256}
			path := filepath.Join(t.TempDir(), "a b/nodeinit")
			out := runBelow(t, t.TempDir(), string(render(t, Options{Format: Shell, Binaries: []Binary{other, own}, Path: path})))
			if strings.Contains(out, "cannot") != (c.complaint != "") || !strings.Contains(out, c.complaint) || requests.Load() != c.requests {
				t.Errorf("after %d requests: %s", requests.Load(), out)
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

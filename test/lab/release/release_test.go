package release

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"
)

func TestDownload(t *testing.T) {
	sum := fmt.Sprintf("%x", sha256.Sum256([]byte("program")))
	for name, tc := range map[string]struct {
		served  map[string]string
		wantErr string
	}{
		"a bare checksum":        {served: map[string]string{"kubelet": "program", "kubelet.sha256": sum}},
		"a checksum with a name": {served: map[string]string{"kubelet": "program", "kubelet.sha256": sum + "  kubelet\n"}},
		"other content":          {served: map[string]string{"kubelet": "progra", "kubelet.sha256": sum}, wantErr: "SHA-256"},
		"an empty checksum":      {served: map[string]string{"kubelet": "program", "kubelet.sha256": ""}, wantErr: "SHA-256"},
		"no checksum":            {served: map[string]string{"kubelet": "program"}, wantErr: "no checksum: 404"},
		"no program":             {served: map[string]string{"kubelet.sha256": sum}, wantErr: "404"},
	} {
		t.Run(name, func(t *testing.T) {
			files := fstest.MapFS{}
			for path, content := range tc.served {
				files[path] = &fstest.MapFile{Data: []byte(content)}
			}
			server := httptest.NewServer(http.FileServerFS(files))
			defer server.Close()
			dir := t.TempDir()
			err := Download(t.Context(), server.URL, dir, []string{"kubelet"})
			if tc.wantErr != "" {
				if left, _ := os.ReadDir(dir); err == nil || !strings.Contains(err.Error(), tc.wantErr) || len(left) > 0 {
					t.Fatalf("got the error %v and the files %v, want %q and none", err, left, tc.wantErr)
				}
				return
			}
			if err != nil {
				t.Fatal(err)
			}
			if info, err := os.Stat(filepath.Join(dir, "kubelet")); err != nil || info.Size() != int64(len("program")) || info.Mode()&0o100 == 0 {
				t.Errorf("got %v, %v, want the whole program, executable", info, err)
			}
		})
	}
}

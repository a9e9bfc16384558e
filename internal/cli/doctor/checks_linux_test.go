package doctor

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/host"
	"github.com/nodeinit/nodeinit/internal/host/kubelet"
)

func TestChecksArePickedByTheNodesLabels(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/api/v1/nodes/joined" {
			http.NotFound(w, r)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, `{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "joined", "labels": {"pool": "gpu"}}}`)
	}))
	defer server.Close()
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	if err := os.WriteFile(kubeconfig, fmt.Appendf(nil, `current-context: a
clusters: [{name: a, cluster: {server: %q}}]
contexts: [{name: a, context: {cluster: a}}]`, server.URL), 0o600); err != nil {
		t.Fatal(err)
	}

	all := []config.Check{{Name: "any"}, {Name: "gpu", NodeSelector: map[string]string{"pool": "gpu"}}}
	for name, c := range map[string]struct {
		settings kubelet.Settings
		want     []string
	}{
		"no labels":        {kubelet.Settings{}, []string{"any"}},
		"no Node yet":      {kubelet.Settings{NodeName: "new", Kubeconfig: kubeconfig}, []string{"any"}},
		"kubelet's labels": {kubelet.Settings{NodeName: "new", Kubeconfig: kubeconfig, Labels: all[1].NodeSelector}, []string{"any", "gpu"}},
		"the Node's":       {kubelet.Settings{NodeName: "joined", Kubeconfig: kubeconfig}, []string{"any", "gpu"}},
	} {
		var got []string
		var notes strings.Builder
		m := host.Machine{Note: func(format string, args ...any) { fmt.Fprintf(&notes, format, args...) }}
		for _, picked := range checksFor(t.Context(), m, kubelet.Process{Settings: c.settings}, config.Config{Checks: all}) {
			got = append(got, picked.Name)
		}
		if !slices.Equal(got, c.want) || strings.Contains(notes.String(), "Left out gpu") == slices.Contains(got, "gpu") {
			t.Errorf("%s: got %q with %q, want %q", name, got, &notes, c.want)
		}
	}
}

package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/kubelet"
)

func TestCheckCommand(t *testing.T) {
	there := writeFile(t, "there", "")
	for checks, want := range map[string]result{
		"": {0, "There is no check to run.\n", ""},
		"{name: a, timeout: 1m, file: {path: %s}}":      {0, "ok       a\n", ""},
		"{name: a, timeout: 1m, file: {path: %s.gone}}": {1, "failing  a: " + there + ".gone does not exist\n", ""},
	} {
		cfg := writeFile(t, "c.yaml", configHead+"checks: ["+strings.ReplaceAll(checks, "%s", there)+"]")
		if got := nodeinit(t, "check", "--config", cfg); got != want {
			t.Errorf("%s: got %+v, want %+v", checks, got, want)
		}
	}
}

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
	kubeconfig := writeFile(t, "kubeconfig", fmt.Sprintf(`current-context: a
clusters: [{name: a, cluster: {server: %q}}]
contexts: [{name: a, context: {cluster: a}}]`, server.URL))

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
		for _, picked := range checksFor(t.Context(), kubelet.Process{Settings: c.settings}, all, &notes) {
			got = append(got, picked.Name)
		}
		if !slices.Equal(got, c.want) || strings.Contains(notes.String(), "Left out gpu") == slices.Contains(got, "gpu") {
			t.Errorf("%s: got %q with %q, want %q", name, got, &notes, c.want)
		}
	}
}

package metrics

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/nodeinit/nodeinit/internal/api"
)

const (
	page      = "../../../docs/reference/metrics.md"
	alerts    = "../../../docs/reference/alerts.yaml"
	dashboard = "../../../docs/reference/dashboard.json"
)

func find(t *testing.T, path, pattern string) [][]string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	found := regexp.MustCompile(pattern).FindAllStringSubmatch(string(text), -1)
	if len(found) == 0 {
		t.Fatalf("%s has nothing like %s", path, pattern)
	}
	return found
}

func everyMetric() []byte { return render(snapshot{new(held()), at(60)}) }

func TestThePageListsEveryMetricWithItsLabel(t *testing.T) {
	exported, listed := map[string]string{}, map[string]string{}
	for name, family := range families(t, everyMetric()) {
		exported[name] = ""
		for _, label := range family.GetMetric()[0].GetLabel() {
			exported[name] += label.GetName()
		}
	}
	for _, row := range find(t, page, "(?m)^\\| `(nodeinit_\\w+)` \\| (?:`(\\w+)` )?\\|") {
		listed[row[1]] = row[2]
	}
	if diff := cmp.Diff(exported, listed); diff != "" {
		t.Errorf("-exported +listed:\n%s", diff)
	}
}

func TestDocsNameOnlyWhatExists(t *testing.T) {
	exported := families(t, everyMetric())
	for _, path := range []string{page, alerts, dashboard} {
		for _, name := range find(t, path, `nodeinit_\w+`) {
			if exported[name[0]] == nil {
				t.Errorf("%s names the metric %s, which does not exist", path, name[0])
			}
		}
		for _, selector := range find(t, path, `phase[=!]~?\\?"([^"\\]*)`) {
			for phase := range strings.SplitSeq(selector[1], "|") {
				if !slices.Contains(api.Phases(), api.Phase(phase)) {
					t.Errorf("%s names the phase %s, which does not exist", path, phase)
				}
			}
		}
	}
	for _, alert := range find(t, alerts, `alert: (\w+)`) {
		find(t, page, "`"+alert[1]+"`")
	}
}

func TestPromtool(t *testing.T) {
	if _, err := exec.LookPath("promtool"); err != nil && os.Getenv("CI") != "true" {
		t.Skip("promtool is not on the PATH; Debian's package prometheus has it")
	}
	// Only as rules can promtool parse the dashboard's queries.
	queries, rules := filepath.Join(t.TempDir(), "queries.yaml"), "groups:\n- name: dashboard\n  rules:\n"
	for i, query := range find(t, dashboard, `"expr": ("(?:[^"\\]|\\.)*")`) {
		rules += fmt.Sprintf("  - {record: query%d, expr: %s}\n", i, query[1])
	}
	if err := os.WriteFile(queries, []byte(rules), 0o644); err != nil {
		t.Fatal(err)
	}
	for _, args := range [][]string{
		{"check", "metrics"},
		{"check", "rules", alerts, queries},
		{"test", "rules", "testdata/alerts_test.yaml"},
	} {
		command := exec.CommandContext(t.Context(), "promtool", args...)
		command.Stdin = bytes.NewReader(everyMetric())
		if output, err := command.CombinedOutput(); err != nil {
			t.Errorf("promtool %s: %v\n%s", strings.Join(args, " "), err, output)
		}
	}
}

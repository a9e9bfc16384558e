package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/nodeinit/nodeinit/internal/cli/plan"
	"github.com/nodeinit/nodeinit/internal/config"
)

const plannedSets = `{"apiVersion": "apps/v1", "kind": "DaemonSetList", "items": [
{"metadata": {"namespace": "a", "name": "logs"}, "spec": {"template": {"spec": {"containers": [{"name": "c", "image": "logs:1"}]}}}},
{"metadata": {"namespace": "a", "name": "gpu"}, "spec": {"template": {"spec": {"nodeSelector": {"pool": "gpu"},
 "tolerations": [{"operator": "Exists"}], "containers": [{"name": "c", "image": "r.example/gpu:1"}]}}}}]}`

func TestPlanJSON(t *testing.T) {
	sets, cfg := writeFile(t, "sets.json", plannedSets), writeFile(t, "c.yaml", configHead)
	got := nodeinit(t, "plan", "--config", cfg, "-f", sets, "--labels", "pool=gpu,b=", "-o", "json")
	want := `{"daemonSets":[{"namespace":"a","name":"gpu","lands":true,"toleratesTaint":true,"getsPod":"toleration","images":["r.example/gpu:1"]},` +
		`{"namespace":"a","name":"logs","lands":true,"toleratesTaint":false,"getsPod":"cordonWindow","images":["logs:1"]}],` +
		`"images":["r.example/gpu:1","docker.io/library/logs:1"],"maxPods":5}`
	if strings.Join(strings.Fields(got.stdout), "") != want || got.status != 0 || got.stderr != "" {
		t.Errorf("got %+v", got)
	}
}

func TestPlanCommandLine(t *testing.T) {
	sets := writeFile(t, "sets.json", plannedSets)
	cfg := writeFile(t, "c.yaml", configHead+"images: {manifests: ["+sets+"]}\n")
	own := writeFile(t, "own.yaml", nodeinit(t, "manifests", "--config", cfg).stdout)
	odd := writeFile(t, "odd.json", strings.Replace(plannedSets, `"logs"`, `"a\u001b[2J b"`, 1))
	for _, c := range []struct {
		args           []string
		status         int
		stdout, stderr string
	}{
		{nil, 0, "a/gpu   needs pool=gpu", ""},
		{nil, 0, "waited for; gets its pod in the cordon window", ""},
		{[]string{"--labels", "karpenter.sh/nodepool=a"}, 0, "There is no cordon window: Karpenter", "a/logs has no toleration"},
		{[]string{"--labels", "karpenter.sh/nodepool=a", "-o", "json"}, 0, `"getsPod": "afterRelease"`, "kustomization.yaml"},
		{[]string{"-f", sets, "-f", own}, 0, "nodeinit's own, never waited for", ""},
		{[]string{"-f", sets, "-f", own}, 0, "held: 4 ", ""},
		{[]string{"-f", odd, "--labels", "karpenter.sh/nodepool=a"}, 0, "To give a/a b its tolerations", ""},
		{[]string{"--taints", "d=x:NoSchedule"}, 0, "a/logs   does not tolerate d=x:NoSchedule", ""},
		{[]string{"-f", t.TempDir(), "-o", "json"}, 0, `"daemonSets": []`, "there is no DaemonSet"},
		{[]string{"-f", sets + ".typo"}, 2, "", "no such file"},
		{[]string{"-f", sets, "--context", "a"}, 2, "", "cannot go with"},
		{[]string{"--labels", "pool"}, 2, "", "write key=value"},
		{[]string{"--labels", "a=b c"}, 2, "", "a value is"},
		{[]string{"--labels", "a=b", "--labels", "a=c"}, 2, "", "give it once"},
		{[]string{"--taints", "a=b"}, 2, "", "with the effect"},
		{[]string{"--taints", ":NoSchedule"}, 2, "", "a key is"},
		{[]string{"-o", "xml"}, 2, "", "text, json, yaml or config"},
	} {
		got := nodeinit(t, append([]string{"plan", "--config", cfg}, c.args...)...)
		if got.status != c.status || !strings.Contains(got.stdout, c.stdout) || !strings.Contains(got.stderr, c.stderr) ||
			strings.Contains(got.stdout+got.stderr, "\x1b") {
			t.Errorf("%q: got %+v, want status %d, %q and %q", c.args, got, c.status, c.stdout, c.stderr)
		}
	}
}

func TestPlanAsConfig(t *testing.T) {
	sets := writeFile(t, "sets.json", plannedSets)
	const logs, reduced = "    - docker.io/library/logs:1\n", "maxPods:\n  startup: 4\n"
	for given, want := range map[string]string{
		"":                              "images:\n  pull:\n" + logs + reduced,
		"images:\r\n":                   "images:\n  pull:\n" + logs + reduced,
		"maxPods: {startup: none}\n":    "maxPods: {startup: none}\nimages:\n  pull:\n" + logs,
		"taint: {key: example.com/a}\n": "taint: {key: example.com/a}\nimages:\n  pull:\n" + logs,
		"# Ours.\nmaxPods: {startup: 9}\nimages:\n  pull:\n  - a/b:1 # Big.\n": "# Ours.\n" + reduced + "images:\n  pull:\n    - docker.io/a/b:1 # Big.\n" + logs,
	} {
		// The second round plans from the first one's result.
		text := configHead + given
		for range 2 {
			text = nodeinit(t, "plan", "--config", writeFile(t, "c.yaml", text), "-f", sets, "-o", "config").stdout
			if diff := cmp.Diff(configHead+want, text); diff != "" {
				t.Errorf("%q: %s", given, diff)
			}
		}
	}

	aliased := writeFile(t, "c.yaml", configHead+"images: {pull: &list [poweroff]}\ndeadline: {run: *list}\n")
	got := nodeinit(t, "plan", "--config", aliased, "-f", sets, "-o", "config")
	cfg, err := config.Parse("out.yaml", []byte(got.stdout))
	if err != nil || len(cfg.Images.Pull) != 2 || !slices.Equal(cfg.Deadline.Run, []string{"poweroff"}) {
		t.Errorf("an edit reached through an alias: %+v, %v", got, err)
	}
}

func TestPlanKeepsTheCommentsOfAPipedConfig(t *testing.T) {
	const given = configHead + "# For now.\nmode: observe\n"
	cmd := process(t, "plan", "--config", "/dev/stdin", "-f", writeFile(t, "sets.json", plannedSets), "-o", "config")
	cmd.Stdin = strings.NewReader(given)
	if out, err := cmd.Output(); err != nil || !strings.HasPrefix(string(out), given+"images:\n") {
		t.Errorf("got %q, %v", out, err)
	}
}

func TestPlanFromACluster(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/open/apis/apps/v1/daemonsets" || !strings.HasPrefix(r.UserAgent(), "nodeinit/") {
			http.Error(w, "no", http.StatusForbidden)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, plannedSets)
	}))
	defer server.Close()
	kubeconfig := writeFile(t, "kubeconfig", fmt.Sprintf(`current-context: open
clusters: [{name: open, cluster: {server: "%s/open"}}, {name: shut, cluster: {server: "%[1]s"}}]
contexts: [{name: open, context: {cluster: open}}, {name: shut, context: {cluster: shut}}]`, server.URL))
	cfg := writeFile(t, "c.yaml", configHead)
	for _, c := range []struct {
		env    string
		args   []string
		status int
		stderr string
	}{
		{kubeconfig, nil, 0, ""},
		{kubeconfig + ".gone", []string{"--kubeconfig", kubeconfig}, 0, ""},
		{kubeconfig, []string{"--context", "shut"}, 1, "may list DaemonSets"},
		{kubeconfig, []string{"--context", "typo"}, 2, `no context "typo"`},
		{kubeconfig, []string{"--kubeconfig", kubeconfig + ".gone"}, 2, "no such file"},
		{kubeconfig + ".gone", nil, 2, "there is no kubeconfig"},
	} {
		t.Setenv("KUBECONFIG", c.env)
		got := nodeinit(t, append([]string{"plan", "--config", cfg, "-o", "json"}, c.args...)...)
		var forecast plan.Forecast
		if got.status != c.status || !strings.Contains(got.stderr, c.stderr) ||
			(c.status == 0 && (json.Unmarshal([]byte(got.stdout), &forecast) != nil || len(forecast.DaemonSets) != 2)) {
			t.Errorf("%q: got %+v", c.args, got)
		}
	}
}

func TestPlanPrunesAndIsStrictOnRequest(t *testing.T) {
	manifest := writeFile(t, "ds.yaml", `{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: a}, spec: {template: {spec: {containers: [{name: a, image: "r.example/a:2"}]}}}}`)
	config := writeFile(t, "config.yaml", configHead+"images: {pull: [r.example/a:1, {image: r.example/workload:1, keep: true}, r.example/a:2]}\ndaemonSets: {require: [no/such]}\n")
	plan := func(more ...string) result {
		return nodeinit(t, append([]string{"plan", "--config", config, "-f", manifest, "-o", "config"}, more...)...)
	}
	if got := plan(); got.status != 0 || !strings.Contains(got.stdout, "a:1") {
		t.Errorf("got %+v", got)
	}
	if got := plan("--prune", "--strict"); got.status != 1 || strings.Contains(got.stdout, "a:1") || !strings.Contains(got.stdout, "a:2") || !strings.Contains(got.stdout, "workload:1") {
		t.Errorf("got %+v", got)
	}
	if got := nodeinit(t, "validate", "--cluster-config", writeFile(t, "planned.yaml", plan("--cluster-config").stdout)); got.status != 0 {
		t.Errorf("for the cluster, got %+v", got)
	}
	if got := nodeinit(t, "plan", "--strict", "-f", manifest); got.status != 0 {
		t.Errorf("with no warning, got %+v", got)
	}
}

func TestPlanListsWorkloadsImagesWithTheirSelectors(t *testing.T) {
	sets, cfg := writeFile(t, "sets.json", plannedSets), writeFile(t, "c.yaml", configHead)
	workloads := writeFile(t, "workloads.yaml", `apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec: {template: {spec: {nodeSelector: {pool: db}, containers: [{name: a, image: "db:1"}, {name: b, image: "logs:1"}]}}}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: report}
spec: {jobTemplate: {spec: {template: {spec: {containers: [{name: a, image: "report:1"}],
  affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [
    {key: pool, operator: In, values: [batch]}, {key: spot, operator: Exists}]}]}}}}}}}}
`)
	want := []config.Image{
		{Image: "docker.io/library/logs:1"}, {Image: "docker.io/library/db:1", NodeSelector: map[string]string{"pool": "db"}},
		{Image: "docker.io/library/report:1", NodeSelector: map[string]string{"pool": "batch"}},
	}
	// A second run changes nothing.
	for range 2 {
		got := nodeinit(t, "plan", "--config", cfg, "-f", sets, "--workloads", workloads, "--prune", "-o", "config")
		planned, err := config.Parse("planned", []byte(got.stdout))
		if diff := cmp.Diff(want, planned.Images.Pull); err != nil || diff != "" || !strings.Contains(got.stderr, "report:1 is listed for more nodes") {
			t.Fatalf("got %+v, %v: %s", got, err, diff)
		}
		cfg = writeFile(t, "planned.yaml", got.stdout)
	}
}

package e2e

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	gocmp "github.com/google/go-cmp/cmp"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/kube/manifests"
	"github.com/nodeinit/nodeinit/test/lab"
	"github.com/nodeinit/nodeinit/test/lab/history"
)

// helm returns a way to run the real Helm, and the path of nodeinit's chart.
func (s *scenario) helm() (run func(args ...string) (string, error), chart string) {
	s.t.Helper()
	program, err := exec.LookPath("helm")
	if err != nil && os.Getenv("CI") != "true" {
		s.t.Skip("helm is not on the PATH")
	}
	files, chartErr := manifests.Chart("1.0.0", os.DirFS("../../docs/reference"))
	must(s.t, errors.Join(err, chartErr))
	chart = s.t.TempDir()
	for name, content := range files {
		must(s.t, errors.Join(os.MkdirAll(filepath.Dir(filepath.Join(chart, name)), 0o755), os.WriteFile(filepath.Join(chart, name), content, 0o644)))
	}
	return func(args ...string) (string, error) {
		return s.cluster.Run(s.ctx, "", program, append(args, "--namespace=kube-system")...)
	}, chart
}

// objectsOf reads a stream as kubectl does, with the items of a List in its place. It fails for an object that is there twice.
func (s *scenario) objectsOf(text string) map[string]*unstructured.Unstructured {
	s.t.Helper()
	found := map[string]*unstructured.Unstructured{}
	add := func(item runtime.Object) error {
		object := item.(*unstructured.Unstructured)
		key := object.GetKind() + " " + object.GetNamespace() + "/" + object.GetName()
		defer func() { found[key] = object }()
		return unless(found[key] == nil, "%s is there twice", key)
	}
	for document := range strings.SplitSeq(text, "\n---\n") {
		switch object := new(unstructured.Unstructured); {
		case yaml.Unmarshal([]byte(document), object) != nil || object.GetKind() == "":
		case object.IsList():
			must(s.t, object.EachListItem(add))
		default:
			must(s.t, add(object))
		}
	}
	return found
}

func TestTheChartHasTheObjectsOfManifests(t *testing.T) {
	s := newScenario(t)
	helm, chart := s.helm()
	objects := func(text string) map[string]*unstructured.Unstructured {
		found := s.objectsOf(text)
		maps.DeleteFunc(found, func(key string, _ *unstructured.Unstructured) bool {
			return strings.HasSuffix(key, "/nodeinit-uninstall")
		})
		return found
	}
	for _, c := range []struct{ values, config, flags string }{
		{values: "{}"},
		{values: "pendingPods: true", flags: "--pending-pods"},
		{"{taint: {key: a.example/b, liftedBy: kubeconfig}, maxTainted: 2, maxDraining: 0, pauseImage: r.example/p:1, otherConfigMaps: [a/b.c]}",
			"taint: {key: a.example/b, liftedBy: kubeconfig, kubeconfig: /k}\nconfigFrom: {configMap: a/b.c}", "--max-tainted=2 --max-draining=0 --pause-image=r.example/p:1"},
		{values: "taint: {liftedBy: controller}", config: "taint: {liftedBy: controller}"},
	} {
		got, err := helm("template", "nodeinit", chart, "--kube-version=1.31.0", "--values", s.configFile(c.values))
		must(t, err)
		want := objects(s.manifests(append(strings.Fields(c.flags), "--config", s.configFile(configText(c.config)))...))
		if diff := gocmp.Diff(want, objects(got)); diff != "" || len(want) < 5 {
			t.Errorf("%s: -manifests +chart:\n%s", c.values, diff)
		}
	}
	template := func(args ...string) (string, error) {
		return helm(append([]string{"template", "nodeinit", chart, "--kube-version=1.31.0"}, args...)...)
	}
	for _, value := range []string{"taint.key=node.kubernetes.io/unschedulable", `taint.key=a"b`, "maxTainted=501", "maxTaints=1"} {
		_, err := template("--set", value)
		must(t, unless(err != nil, "the chart takes %s", value))
	}

	t.Log("Helm refuses a bad config, as keys and as text")
	for body, good := range map[string]bool{
		"mode: observe\nmetrics: {listen: ':9977'}\nimages: {pull: [a, {image: b, nodeSelector: {pool: gpu}}], pendingLimit: {size: 2Gi}}": true,
		"deadline: {optional: 90s}\nchecks: [{name: a, systemd: {unit: a.service}, whenFailing: taint, failureThreshold: 2}]":              true,
		"daemonsets: {require: [a/b]}": false, "deadline: {optional: 90}": false, "mode: watch": false, "taint: {key: a.example/b}": false,
		"checks: [{name: a, exec: {command: [reboot]}}]": false, "checks: [{systemd: {unit: a.service}}]": false, "images: {pull: a}": false,
	} {
		_, asKeys := template("--values", s.configFile("config:\n  "+strings.ReplaceAll(body, "\n", "\n  ")))
		_, asText := template("--set-file", "config="+s.configFile("\ufeff# A comment\r\n---\r\n"+strings.ReplaceAll(configText(body), "\n", "\r\n")))
		must(t, unless((asKeys == nil) == good && (asText == nil) == good, "%s: as keys %v, and as text %v", body, asKeys, asText))
	}

	monitoring, err := template("--set=prometheusRule.enabled=true,dashboard.enabled=true")
	must(t, err)
	found := s.objectsOf(monitoring)
	must(t, errors.Join(
		contains(fmt.Sprint(found["PrometheusRule kube-system/nodeinit"]), "NodeinitNodeHeldTooLong"),
		contains(fmt.Sprint(found["ConfigMap kube-system/nodeinit-dashboard"]), "grafana_dashboard", "nodeinit_phase"),
	))
}

// wantGrantsOnlyUnderPolicies replays the auditee's writes. A binding grants nothing without its role.
func (s *scenario) wantGrantsOnlyUnderPolicies() {
	s.t.Helper()
	events, err := s.cluster.Audit(lab.AuditFilter{})
	must(s.t, err)
	exists, granted := map[string]bool{}, 0
	for _, e := range events {
		if e.User.Username == lab.Auditee && slices.Contains([]string{"create", "patch", "delete"}, e.Verb) && e.Status.Code/100 == 2 && !strings.Contains(e.RequestURI, "dryRun") {
			exists[e.ObjectRef.Resource+" "+e.ObjectRef.Name] = e.Verb != "delete"
		}
		for role, name := range map[string]string{"clusterrole": " nodeinit", "role": " nodeinit-leases"} {
			if exists[role+"s"+name] && exists[role+"bindings"+name] {
				granted++
				must(s.t, unless(exists["validatingadmissionpolicies"+name] && exists["validatingadmissionpolicybindings"+name], "after %+v, there is %v", e, exists))
			}
		}
	}
	must(s.t, unless(granted > 0, "the audit log shows no grant"))
}

func (s *scenario) wantNothingOfNodeinit() {
	s.t.Helper()
	const kinds = "clusterroles,clusterrolebindings,roles,rolebindings,daemonsets,serviceaccounts,configmaps,priorityclasses,validatingadmissionpolicies,validatingadmissionpolicybindings"
	s.eventually("nodeinit's objects to go", func() error {
		left := s.kubectl("get", kinds, "--all-namespaces", "--selector=app.kubernetes.io/name=nodeinit", "--output=name")
		return unless(left == "", "there are still:\n%s", left)
	})
}

// No step here touches a node's shell, except to break it.
func TestAPoolFromInstallToUninstallWithOnlyHelm(t *testing.T) {
	s := newScenario(t, withoutManifests)
	try, chart := s.helm()
	kubeconfig, err := s.cluster.AuditeeKubeconfig(s.ctx)
	must(t, err)
	helm := func(args ...string) {
		t.Helper()
		_, err := try(append(args, "--kubeconfig", kubeconfig)...)
		must(t, err)
	}
	upgrade := func(config string, more ...string) {
		t.Helper()
		helm(append([]string{"upgrade", "--install", "--wait", "nodeinit", chart, "--values", s.configFile("pauseImage: " + lab.PauseImage + "\nconfig: " + config)}, more...)...)
	}
	svc := s.service("cni", unready)
	const file = "configFrom: {configMap: kube-system/nodeinit}"

	t.Log("a pool that observes")
	upgrade("{mode: observe}")
	first := s.boot(withConfig(file), waive("it only observes", history.NoGap, history.NoEarlyRelease))
	must(t, unless(!hasTaint(first.wantReady(), history.StartupKey), "it has the taint"))
	svc.setReady(first, true)
	first.wantCause("ObservingReleased", api.CauseHealthy)

	t.Log("enforces, though one node's file says otherwise")
	upgrade("{mode: enforce, metrics: {listen: '127.0.0.1:9977'}}")
	s.fromLaptop(0, "reload --all", first.Name+" has the config")
	s.eventually("the metrics", func() error {
		return contains(first.exec("curl", "--silent", "127.0.0.1:9977/metrics").Stdout, "nodeinit_phase")
	})
	second := s.boot(withConfig("mode: observe\n" + file))
	second.wantHeld(svc.ID())
	s.fromLaptop(0, "doctor", "belong to Helm release kube-system/nodeinit", "can change its taint", "can take a Lease")
	s.fromLaptop(1, "manifests --apply", "helm upgrade nodeinit")

	t.Log("an upgrade and a rollback while a node is held")
	upgrade("{mode: enforce}", "--set=pauseImage="+lab.AppImage)
	helm("rollback", "--wait", "nodeinit")
	svc.setReady(second, true)
	second.wantReleased("services are healthy")

	t.Log("a config that only nodeinit can tell is bad holds a new node, and leaves the others as they were")
	upgrade("{stableFor: 1h, deadline: {optional: 1s, required: 2s}}")
	s.fromLaptop(1, "reload "+second.Name, "keeps the config", "stableFor")
	third := s.boot(withConfig(file + "\nmode: observe\ndeadline: {optional: 1s}"))
	svc.setReady(third, true)
	third.wantHeld("cluster config", "stableFor")
	third.wantWarning("ClusterConfigIgnored", "has no good config")
	third.wantStillHeld(3 * time.Second)
	s.fromLaptop(1, "nodes --stuck", "Waiting for cluster config: 1 node", third.Name)
	s.fromLaptop(1, "doctor", "stableFor")
	helm("rollback", "nodeinit")
	s.fromLaptop(0, "reload --all")
	third.wantReleased("services are healthy")

	t.Log("a check that fails, a release in spite of it, and the config's revert")
	second.recorder.NoteFault(aCheck, noticing)
	upgrade("{mode: enforce, checks: [{name: typo, file: {path: /typo}, whenFailing: taint, failureThreshold: 1}]}")
	s.fromLaptop(0, "reload "+second.Name)
	second.wantEvent("ConfigChanged", "kube-system/nodeinit")
	second.wantStatusTaint("typo")
	second.recorder.NoteFix(aCheck) // The release sets the check aside.
	s.fromLaptop(0, "release "+second.Name)
	s.eventually("the note", func() error { return contains(s.nodeinit("nodes", second.Name), "Open", "check typo fails") })
	must(t, contains(s.nodeinit("status", second.Name, "-o", "yaml"), "name: typo", "state: Open"))
	second.recorder.NoteFault(aCheck, noticing)
	upgrade("{mode: enforce, checks: [{name: other, file: {path: /typo}, whenFailing: taint, failureThreshold: 1}]}")
	s.fromLaptop(0, "reload "+second.Name)
	second.wantStatusTaint("other")
	second.recorder.NoteFix(aCheck) // The revert removes the check.
	upgrade("{mode: enforce}")
	s.fromLaptop(0, "reload "+second.Name)
	second.wantOpen()

	t.Log("a dead agent's node can be held, and then stops the uninstall")
	third.run("systemctl", "stop", "nodeinit")
	s.fromLaptop(0, "hold "+third.Name, "its taint was set from here")
	must(t, contains(s.nodeinit("nodes", third.Name), "Tainted", "has the override hold"))
	_, err = try("uninstall", "nodeinit", "--kubeconfig", kubeconfig)
	must(t, contains(fmt.Sprint(err), "Node "+third.Name+" would keep nodeinit's taint"))
	s.fromLaptop(0, "hold --undo "+third.Name, "its taint was removed from here")
	helm("uninstall", "nodeinit")
	s.wantNothingOfNodeinit()
	s.wantGrantsOnlyUnderPolicies()
}

func TestTheRenderedChartUnderOtherTools(t *testing.T) {
	t.Parallel()
	for name, prepare := range map[string]func(s *scenario, rendered string) string{
		"kubectl": func(_ *scenario, rendered string) string { return rendered },
		"Kustomize": func(s *scenario, rendered string) string {
			dir := s.t.TempDir()
			must(s.t, errors.Join(os.WriteFile(dir+"/all.yaml", []byte(rendered), 0o644), os.WriteFile(dir+"/kustomization.yaml", []byte("resources: [all.yaml]"), 0o644)))
			return s.kubectl("kustomize", dir)
		},
		// It leaves out Leases and pre-delete hooks, and goes by sync waves, with namespaces first in each.
		"the rules of Argo CD": func(s *scenario, rendered string) (synced string) {
			wave := func(o *unstructured.Unstructured) string {
				return cmp.Or(o.GetAnnotations()["argocd.argoproj.io/sync-wave"], "0") + fmt.Sprint(o.GetKind() != "Namespace")
			}
			for _, object := range slices.SortedFunc(maps.Values(s.objectsOf(rendered)), func(a, b *unstructured.Unstructured) int { return cmp.Compare(wave(a), wave(b)) }) {
				must(s.t, unless(strings.HasPrefix(wave(object), "-1") == (strings.HasPrefix(object.GetKind(), "Validating") && object.GetName() != "nodeinit-uninstall"), "%s has the wrong wave", object.GetName()))
				if object.GetKind() != "Lease" && object.GetAnnotations()["helm.sh/hook"] == "" {
					document, err := yaml.Marshal(object)
					must(s.t, err)
					synced += "---\n" + string(document)
				}
			}
			return synced
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScenario(t, withoutManifests)
			helm, chart := s.helm()
			apply := func(values string) {
				rendered, err := helm("template", "nodeinit", chart, "--kube-version=1.31.0", "--set=pauseImage="+lab.PauseImage, "--set="+values)
				must(t, errors.Join(err, s.cluster.Apply(s.ctx, prepare(s, rendered))))
			}
			apply("maxTainted=2")
			svc := s.service("cni", unready)
			n := s.boot(withFile("/ok", ""), withConfig("checks: [{name: ok, file: {path: /ok}, whenFailing: taint, interval: 1s, failureThreshold: 1}]"))
			n.wantHeld(svc.ID())
			apply("maxTainted=1")
			s.fromLaptop(0, "doctor", "can change its taint", "can take a Lease")
			svc.setReady(n, true)
			n.wantReleased("services are healthy")
			n.breakCheck("rm", "/ok")
			n.wantStatusTaint("check ok")

			t.Log("a node can create no Lease beyond its pool, and doctor finds a grant that has no subject or no policy")
			leases := n.tokenClient().CoordinationV1().Leases(api.LeaseNamespace)
			for _, name := range []string{"nodeinit-taint-2", "nodeinit-taint-00", "other"} {
				lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{api.PoolLabel: "taint"}}, Spec: coordinationv1.LeaseSpec{HolderIdentity: &n.Name}}
				_, err := leases.Create(s.ctx, lease, metav1.CreateOptions{})
				must(t, contains(fmt.Sprint(err), "only the Leases of its pools"))
			}
			s.kubectl("delete", "validatingadmissionpolicybinding", "nodeinit")
			s.eventually("doctor", func() error {
				out, _ := s.cluster.Nodeinit(s.ctx, "doctor")
				return contains(out, "can change any Node")
			})
			s.kubectl("patch", "clusterrolebinding", "nodeinit", "--type=json", `--patch=[{"op": "remove", "path": "/subjects"}]`)
			s.fromLaptop(1, "doctor", "does not name nodeinit's service account")
		})
	}
}

func TestHelmTakesOverWhatAnEarlierReleaseApplied(t *testing.T) {
	s := newScenario(t, withoutManifests)
	helm, chart := s.helm()
	releases, err := lab.Releases()
	must(t, err)
	earlier := releases[len(releases)-1]
	_, err = s.cluster.Run(s.ctx, "", earlier, "manifests", "--apply", "--pause-image", lab.PauseImage, "--config", s.configFile(configText("configFrom: {configMap: default/other}")))
	must(t, err)
	binary, err := os.ReadFile(earlier)
	must(t, err)
	svc := s.service("cni", unready)
	n := s.boot(withConfig("daemonSets: {readiness: kubelet}"), func(spec *nodeSpec) { spec.Files[lab.BinaryPath] = lab.File{Content: string(binary), Mode: 0o755} })
	n.wantHeld(svc.ID())

	_, err = helm("upgrade", "--install", "--wait", "--take-ownership", "--force-conflicts", "nodeinit", chart, "--set=pauseImage="+lab.PauseImage, "--set=otherConfigMaps={default/other}")
	must(t, err)
	svc.setReady(n, true)
	n.wantReleased("services are healthy")
	_, err = helm("uninstall", "nodeinit")
	must(t, err)
	s.wantNothingOfNodeinit()
}

func TestDeleteNeedsNoConfigToLeaveNothing(t *testing.T) {
	s := newScenario(t, withoutManifests)
	s.manifests("--apply", "--config", s.configFile(configText("configFrom: {configMap: default/other}")))
	s.kubectl("--namespace=default", "create", "configmap", "other", "--from-literal=config.yaml="+configText("daemonSets: {require: [kube-system/cillium]}"))
	s.fromLaptop(1, "doctor", "ConfigMap default/other requires DaemonSet kube-system/cillium")
	plan := "plan --strict --config " + s.configFile(configText("configFrom: {configMap: default/other}"))
	s.fromLaptop(1, plan, "ConfigMap default/other", "kube-system/cillium is required")
	s.fromLaptop(0, plan+" --accept cillium")
	s.manifests("--delete")
	s.wantNothingOfNodeinit()
}

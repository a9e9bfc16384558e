package e2e

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/cli/doctor"
	"github.com/nodeinit/nodeinit/test/lab"
	"github.com/nodeinit/nodeinit/test/lab/history"
)

// wantFinding waits until doctor says this of a subject, with each text in its detail or fix, and returns its exit status.
func (n *node) wantFinding(name string, level doctor.Level, texts ...string) (code int) {
	n.s.t.Helper()
	n.s.eventually("doctor on "+name, func() error {
		var report doctor.Report
		n.repeats++
		result := n.nodeinit("doctor", "-o", "json")
		must(n.s.t, json.Unmarshal([]byte(result.Stdout), &report))
		code = result.Code
		return unless(slices.ContainsFunc(report.Findings, func(f doctor.Finding) bool {
			return f.Name == name && f.Level == level && contains(f.Detail+" "+f.Fix, texts...) == nil
		}), "it says:\n%s", report.Text())
	})
	return code
}

func TestDoctor(t *testing.T) {
	s := newScenario(t, withoutManifests)
	fluentd := s.service("fluentd", intolerant)
	n := s.boot(withUserData(idleUserData), waive("the cluster has no grant", history.NoGap))
	n.awaitBoot()
	must(t, unless(n.wantFinding("hook", doctor.Problem, "nodeinit install --start") == 1, "a problem does not fail"))
	n.run(lab.BinaryPath, "install", "--start")
	n.wantFinding("taint permission", doctor.Problem, "nodeinit manifests --apply")

	must(t, s.cluster.ApplyManifests(s.ctx))
	taints := n.settledTaints()
	n.wantFinding("taint permission", doctor.OK)
	n.wantFinding("tolerations", doctor.OK)
	s.kubectl("annotate", "daemonset", fluentd.Name, "meta.helm.sh/release-name=logs", "meta.helm.sh/release-namespace=ops")
	n.writeConfig(noWindow)
	must(t, unless(n.wantFinding("tolerations", doctor.Warning, fluentd.ID(), "Helm release ops/logs", "{tolerations: [{key: "+history.StartupKey) == 0, "a warning fails"))

	n.writeConfig("taint: {key: example.com/starting}\nmaxPods: {startup: 1}")
	n.wantFinding("taint permission", doctor.Problem, "with this node's config")
	n.wantFinding("autoscaler", doctor.Warning, "--startup-taint=example.com/starting")
	n.wantFinding("maxPods", doctor.Warning, "maxPods.startup: 4")
	n.writeConfig("cheks: []")
	n.wantFinding("config", doctor.Problem, "cheks")
	s.kubectl("delete", "validatingadmissionpolicybinding", "nodeinit")
	n.wantFinding("taint permission", doctor.Problem, "not in force")
	n.writeFile("/var/lib/kubelet/config.json", "{")
	n.wantFinding("registry credentials", doctor.Problem, "config.json")
	n.run("systemctl", "stop", "containerd")
	n.wantFinding("containerd", doctor.Problem, "systemctl status containerd")

	after := n.object()
	must(t, unless(slices.Equal(after.Spec.Taints, taints) && after.Labels["nodeinit/doctor"] == "", "doctor changed the Node: %v", after))
}

func TestAPersonAtTheTerminal(t *testing.T) {
	s := newScenario(t)
	svc, image := s.service("cni", unready), s.image("listed", 0)
	n := s.boot(withUserData(idleUserData), withConfig("images: {pull: ["+image+"]}"))
	n.awaitBoot()
	everything := func() string {
		return n.images() + n.unit("kubelet", "ActiveState") + n.run("find", "/run/systemd/system") +
			n.run("find", "/run", "/var/lib", "-maxdepth", "1", "-name", "nodeinit", "-exec", "ls", "-R", "{}", "+")
	}
	before := everything()
	must(t, contains(n.run(lab.BinaryPath, "run", "--dry-run"), "install itself", image, "start kubelet, adding: --register-with-taints="+history.StartupKey, "--max-pods=16"))
	must(t, unless(everything() == before, "the dry run changed %s to %s", before, everything()))

	byHand := n.start(lab.BinaryPath, "run")
	svc.wantReady(n, false)
	must(t, contains(n.run(lab.BinaryPath, "run", "--dry-run"), "wait for DaemonSet "+svc.ID()))
	must(t, byHand.Signal(syscall.SIGINT))
	stopped := byHand.Wait()
	must(t, unless(stopped.Code == 1, "got %+v", stopped))
	must(t, contains(stopped.Stderr, "phase Holding, with maxPods reduced to 16, waiting for DaemonSet", "The service takes over"))

	onTerminal := func(env ...string) *lab.Command {
		command := n.start(slices.Concat([]string{"env", "TERM=xterm"}, env, []string{"script", "--quiet", "--return", "--command", "nodeinit status --watch", "/dev/null"})...)
		s.eventually("the view", func() error { out, _ := command.Output(); return contains(out, "DaemonSet "+svc.ID()) })
		return command
	}
	live, plain := onTerminal(), onTerminal("NO_COLOR=1")
	s.eventually("the wait for the service to be the longest by far", func() error {
		status, _ := n.status()
		waited := map[string]float64{}
		for _, span := range status.Timeline {
			if span.Kind == "wait" {
				waited[span.Name] += cmp.Or(span.End, time.Since(status.BootTime).Seconds()) - span.Start
			}
		}
		ours := waited["DaemonSet "+svc.ID()]
		delete(waited, "DaemonSet "+svc.ID())
		return unless(ours > 15+slices.Max(append(slices.Collect(maps.Values(waited)), 0)), "it is %.0f s, beside %v", ours, waited)
	})
	svc.setReady(n, true)
	must(t, contains(live.Wait().Stdout, "\x1b[A", "Waiting for:", "Timeline, from the kernel's start to the release", "The longest wait was for DaemonSet "+svc.ID()))
	lines := plain.Wait()
	must(t, unless(lines.Code == 0 && !strings.Contains(lines.Stdout, "\x1b") && strings.Contains(lines.Stdout, "phase Released"), "got %+v", lines))
}

func TestALongHoldIsWrittenToTheConsole(t *testing.T) {
	s := newScenario(t)
	n := s.boot(withUserData(idleUserData), withConfig("deadline: {optional: 10s}"))
	n.awaitBoot()
	n.run("sh", "-c", "rm -f /dev/console $0 && touch /dev/console && nodeinit install --start", lab.BootstrapKubeconfigPath)
	s.eventually("the console", func() error {
		return contains(n.readFile("/dev/console"), "this node is not released", "join the node to its cluster")
	})
}

func TestPodsThatAreNotReadyAreExplained(t *testing.T) {
	s := newScenario(t)
	container := func(edit func(*corev1.PodSpec, *corev1.Container)) serviceOption {
		return edited(func(ds *appsv1.DaemonSet) { edit(&ds.Spec.Template.Spec, &ds.Spec.Template.Spec.Containers[0]) })
	}
	s.service("typo", container(func(_ *corev1.PodSpec, c *corev1.Container) { c.Image = lab.RegistryHost + "/typo:1" }))
	s.service("crash", container(func(_ *corev1.PodSpec, c *corev1.Container) { c.Args = []string{"-exit=3"} }))
	s.service("env", container(func(_ *corev1.PodSpec, c *corev1.Container) {
		c.EnvFrom = []corev1.EnvFromSource{{SecretRef: &corev1.SecretEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: "keys"}}}}
	}))
	n := s.boot(withConfig("deadline: {optional: 10m}"))
	n.wantStatus("cannot pull the image "+lab.RegistryHost+"/typo:1", "exit code 3", `secret "keys" not found`)
}

package e2e

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/decision/startup"
	"github.com/nodeinit/nodeinit/test/lab"
	"github.com/nodeinit/nodeinit/test/lab/history"
	"github.com/nodeinit/nodeinit/test/lab/registry"
)

// status returns what nodeinit status says, and its exit status.
func (n *node) status() (status api.Status, code int) {
	n.s.t.Helper()
	result := n.nodeinit("status", "-o", "json")
	must(n.s.t, json.Unmarshal([]byte(result.Stdout), &status))
	return status, result.Code
}

// wantStatus waits until nodeinit status prints each text.
func (n *node) wantStatus(texts ...string) {
	n.s.t.Helper()
	n.s.eventually("nodeinit status", func() error { return contains(n.nodeinit("status").Stdout, texts...) })
}

func (n *node) unit(name, property string) string {
	n.s.t.Helper()
	return strings.TrimSpace(n.run("systemctl", "show", "--value", "--property", property, name))
}

func (n *node) wantCapacity(pods int) {
	n.s.t.Helper()
	n.wantNode("to show its capacity", func(object *corev1.Node) error {
		return unless(capacity(object) == pods, "it has room for %d pods, not %d", capacity(object), pods)
	})
}

func TestServicesFirstThenWorkloads(t *testing.T) {
	s := newScenario(t)
	s.services(6)
	last := s.service("last", unready)
	crowd := s.crowd(30)
	n := s.boot()

	held := n.wantHeld("DaemonSet "+last.ID(), "has not passed its probe")
	must(t, unless(capacity(held) == startup.DefaultStartupMaxPods && held.Labels["nodeinit/phase"] == "Holding", "the held Node is %v", held))
	crowd.wantPending()
	status, code := n.status()
	named := slices.ContainsFunc(status.Waiting, func(w api.Wait) bool {
		return w.Name == "DaemonSet "+last.ID() && w.Reason != "" && w.Fix != "" && time.Since(w.Since).Abs() < patience
	})
	must(t, unless(code == 1 && status.Phase == "Holding" && named, "status gave %d and %+v", code, status))
	must(t, contains(n.unit("nodeinit", "StatusText"), "Holding: waiting for DaemonSet"))

	last.setReady(n, true)
	released := n.wantReleased("services are healthy")
	must(t, unless(released.Labels["nodeinit/phase"] == "Released", "the labels are %v", released.Labels))
	must(t, contains(released.Annotations["nodeinit/info"], "version=", "config="))
	crowd.wantRunning()
	status, code = n.status()
	must(t, unless(code == 0 && len(status.Waiting) == 0 && len(status.Timeline) > 7, "status gave %d and %+v", code, status))
	must(t, contains(s.kubectl("describe", "node", n.Name), "NodeinitReady", "maxPods reduced to 16", "Released after"))
	must(t, unless(n.unit("nodeinit", "NRestarts") == "0", "nodeinit was restarted"))

	t.Log("a rerun and a kubelet restart leave the full node alone")
	n.run("systemctl", "restart", "nodeinit", "kubelet")
	must(t, unless(n.nodeinit("run", "--once").Code == 0, "run --once failed"))
	s.consistently("the node to stay open", 3*time.Second, func() error { return n.isOpen(n.object()) })

	t.Log("and so does a reboot")
	last.setReady(n, false)
	n.reboot()
	n.wantNode("to have the status taint", func(object *corev1.Node) error {
		return unless(hasTaint(object, history.StatusKey) && capacity(object) == lab.VendorMaxPods, "it has %v", object.Spec.Taints)
	})
	last.setReady(n, true)
	n.wantReleased()
	crowd.wantRunning()
}

func TestEnabledInTheImage(t *testing.T) {
	s := newScenario(t)
	svc := s.service("cni", unready)
	// The image builder's step, then a boot in which systemd starts both and nothing runs from user data.
	n := s.boot(withUserData("#cloud-config\nruncmd:\n  - [nodeinit, install]\n  - [systemctl, enable, kubelet]\n  - [touch, /built]\n"))
	s.eventually("the image to be built", func() error { return unless(n.exec("test", "-e", "/built").Code == 0, "no /built") })
	n.reboot()
	must(t, unless(capacity(n.wantHeld("DaemonSet "+svc.ID())) == startup.DefaultStartupMaxPods, "maxPods is not reduced"))
	n.awaitBoot()
	must(t, unless(!strings.Contains(n.run("journalctl", "-b"), "ordering cycle"), "systemd found an ordering cycle"))
	svc.setReady(n, true)
	n.wantReleased()
}

func TestRunByHand(t *testing.T) {
	s := newScenario(t)
	svc := s.service("cni", unready)
	n := s.boot(withUserData(idleUserData))
	n.awaitBoot()
	first := n.start(lab.BinaryPath, "run", "--once")
	n.wantHeld("DaemonSet " + svc.ID())
	s.eventually("the service to stand by", func() error { return contains(n.unit("nodeinit", "StatusText"), "Standing by") })
	second := n.start(lab.BinaryPath, "run", "--once")
	s.eventually("the second to follow", func() error { out, _ := second.Output(); return contains(out, "waiting for DaemonSet") })
	refused := n.nodeinit("uninstall")
	must(t, unless(refused.Code == 1 && strings.Contains(refused.Stderr, "stop it first"), "uninstall gave %+v", refused))
	must(t, unless(n.unit("nodeinit", "ActiveState") != "inactive", "the refused uninstall left the service stopped"))

	svc.setReady(n, true)
	for _, command := range []*lab.Command{first, second} {
		result := command.Wait()
		must(t, unless(result.Code == 0 && strings.Contains(result.Stdout+result.Stderr, "Released after"), "got %+v", result))
	}
	n.wantReleased()
	s.eventually("the service to take over", func() error { return contains(n.unit("nodeinit", "StatusText"), "Released after") })
}

func TestPrePull(t *testing.T) {
	s := newScenario(t)
	listed := []string{s.image("listed-1", 1<<20), s.image("listed-2", 1<<20)}
	// With no toleration it gets no pod while the node is held, so only nodeinit can have pulled its images.
	later := s.service("later", intolerant, notAwaited, withInitContainer)
	gate := s.service("gate", unready)
	s.registry(registry.Rule{Repository: "listed", Delay: 700 * time.Millisecond})
	n := s.boot(withConfig(noWindow + "images: {pull: [" + strings.Join(listed, ", ") + ", " + lab.RegistryHost + "/missing:1]}"))

	n.wantHeld(gate.ID())
	for _, image := range append(listed, later.Image, later.InitImage) {
		n.wantStatus("pulled   " + image)
		must(t, contains(n.run("ctr", "-n", "k8s.io", "images", "ls", "-q"), image))
	}
	a, b := n.pulls(listed[0]), n.pulls(listed[1])
	must(t, unless(a[0].Start.Before(b[len(b)-1].Start) && b[0].Start.Before(a[len(a)-1].Start), "the pulls did not overlap"))

	before := len(n.pulls(later.Image))
	gate.setReady(n, true)
	n.wantReleased()
	later.wantReady(n, true)
	must(t, unless(len(n.pulls(later.Image)) == before, "kubelet pulled the image again"))
}

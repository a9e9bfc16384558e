package e2e

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/decision/startup"
	"github.com/nodeinit/nodeinit/test/lab"
	"github.com/nodeinit/nodeinit/test/lab/history"
)

// upgrade replaces the binary as a package manager does, and tells systemd.
func (n *node) upgrade() {
	n.s.t.Helper()
	before := n.unit("nodeinit", "MainPID")
	n.run("sh", "-c", `cp "$0" "$0.new" && mv "$0.new" "$0" && "$0" install --start`, lab.BinaryPath)
	n.s.eventually("the new nodeinit", func() error {
		pid := n.unit("nodeinit", "MainPID")
		return unless(pid != before && pid != "0", "its process is %s", pid)
	})
}

// TestRollout follows docs/how-to/rollout.md, there and back.
func TestRollout(t *testing.T) {
	s := newScenario(t, withoutManifests)
	svc, crowd := s.service("cni", unready), s.crowd(3)
	old := s.boot(withUserData(lab.PlainUserData), waive("it is older than nodeinit", history.NoGap, history.NoEarlyRelease))
	svc.setReady(old, true)
	svc.wantReady(old, true)
	crowd.wantRunning()
	fingerprint := func() string {
		return old.unit("kubelet", "MainPID") + s.kubectl("get", "pods", "--field-selector", "spec.nodeName="+old.Name, "-o", "jsonpath={.items[*].metadata.resourceVersion}")
	}
	before := fingerprint()

	t.Log("in: the manifests, observe, enforce, an upgrade")
	s.manifests("--apply", "--pause-image", lab.PauseImage)
	old.writeConfig("mode: observe")
	old.run(lab.BinaryPath, "install", "--start")
	old.wantReleased("Only observing", "Adopted")
	old.writeConfig("mode: enforce")
	old.run("systemctl", "reload", "nodeinit")
	old.upgrade()
	old.wantStatus("Phase: Released")

	n := s.boot(withConfig("daemonSets: {require: ["+svc.ID()+"]}"), waive("the fleet's override releases it", history.NoEarlyRelease))
	must(t, unless(capacity(n.wantHeld(svc.ID())) == startup.DefaultStartupMaxPods, "maxPods is not reduced"))

	t.Log("out: the override, uninstall, the manifests")
	s.kubectl("--namespace=kube-system", "annotate", "daemonset", "nodeinit", "nodeinit/override=release")
	n.wantReleased("by the override on DaemonSet", "without waiting for")
	n.wantWarning("Released", "by the override on DaemonSet", svc.ID())
	for _, n := range s.nodes {
		n.run(lab.BinaryPath, "uninstall")
	}
	s.manifests("--delete")
	for _, n := range s.nodes {
		must(t, n.isOpen(n.object()))
	}
	must(t, unless(fingerprint() == before, "kubelet or a pod noticed: %s became %s", before, fingerprint()))
	for _, entry := range old.recorder.History() {
		must(t, unless(entry.Node == nil || !strings.Contains(strings.Join(entry.Node.Taints, " "), "nodeinit"), "the working node was tainted"))
	}
}

func TestAnUpgradeInMidBoot(t *testing.T) {
	s := newScenario(t)
	svc, crowd := s.service("cni", unready), s.crowd(4)
	n := s.boot(withSmallCap(""))
	n.awaitBoot()
	n.upgrade()
	svc.wantReady(n, false)
	n.upgrade()
	crowd.wantPending()
	svc.setReady(n, true)
	n.upgrade()
	n.wantReleased("services are healthy")
	crowd.wantRunning()
}

func TestHoldAndRelease(t *testing.T) {
	s := newScenario(t)
	svc, broken := s.service("cni", unready), s.service("broken", unready, notAwaited)
	n := s.boot(withConfig("daemonSets: {require: [" + broken.ID() + "]}"))
	n.wantHeld()
	n.run(lab.BinaryPath, "hold")
	svc.setReady(n, true)
	broken.setReady(n, true)
	broken.wantReady(n, true)
	n.wantStillHeld(2 * time.Second)
	n.wantHeld("nodeinit/override=hold")

	broken.setReady(n, false)
	broken.wantReady(n, false)
	n.wantStatus("DaemonSet "+broken.ID(), "has not passed its probe")
	svc.wantReady(n, true)
	must(t, contains(n.run(lab.BinaryPath, "release"), "will be released"))
	n.wantReleased("by the override on the Node, without waiting for", broken.ID())
	n.wantNode("to lose the annotation", func(object *corev1.Node) error {
		return unless(object.Annotations["nodeinit/override"] == "", "it has %v", object.Annotations)
	})

	s.kubectl("annotate", "node", n.Name, "nodeinit/override=hold")
	n.wantStatusTaint("nodeinit/override=hold")
	s.kubectl("annotate", "node", n.Name, "nodeinit/override-")
	n.wantReleased("without waiting for")
}

package e2e

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/cli/doctor"
	"github.com/nodeinit/nodeinit/test/lab"
	"github.com/nodeinit/nodeinit/test/lab/history"
)

var notHeld = waive("nothing could remove the taint", history.NoGap, history.NoEarlyRelease)

// wantNotHeld requires a Node that was never tainted or reduced, and that says why.
func (n *node) wantNotHeld(why string) {
	n.s.t.Helper()
	n.wantWarning("OnlyObserving", why, "nodeinit manifests --apply")
	n.wantReleased(why)
	for _, entry := range n.recorder.History() {
		if entry.Node != nil {
			must(n.s.t, unless(entry.Node.Capacity == lab.VendorMaxPods && contains(fmt.Sprint(entry.Node.Taints), "nodeinit") != nil, "the Node was %+v", entry.Node))
		}
	}
	n.s.fromLaptop(1, "nodes --stuck", "Waiting for manifests", n.Name, why)
	n.wantFinding("taint permission", doctor.Problem, why)
}

func TestNodesWithoutTheGrantTakeWorkloads(t *testing.T) {
	s := newScenario(t, withoutManifests)
	svc, crowd := s.service("cni", unready), s.crowd(1)
	const none = "manifests are not in the cluster"
	bootstrapped := s.boot(notHeld)
	bootstrapped.wantNotHeld(none)
	crowd.wantRunning()
	s.fromLaptop(1, "doctor", "a new node is not held", "only observes on 1 of 1")

	t.Log("with an exec plugin")
	s.boot(notHeld, s.withExecPlugin("exec")).wantNotHeld(none)

	t.Log("with kubeadm join")
	joined := s.bootForKubeadm(notHeld)
	join, err := s.cluster.PrepareKubeadmJoin(s.ctx, joined.readFile(lab.KubeletConfigPath))
	must(t, err)
	joined.run(lab.BinaryPath, "install", "--start")
	joined.run(join...)
	joined.wantNotHeld(none)

	t.Log("when the manifests come, a node stops observing")
	s.manifests("--apply")
	bootstrapped.run("systemctl", "restart", "nodeinit") // Its pauses begin afresh.
	bootstrapped.wantNode("to enforce", func(object *corev1.Node) error {
		return unless(object.Labels["nodeinit/observing"] == "", "it observes")
	})
	bootstrapped.run(lab.BinaryPath, "hold")
	bootstrapped.wantStatusTaint()
	for _, n := range s.nodes {
		must(t, n.PowerOff())
	}

	t.Log("a new node is held, until the grant has gone")
	held := s.boot(s.withExecPlugin("held"))
	held.wantHeldThenReleased(svc)
	s.kubectl("delete", "validatingadmissionpolicy", "nodeinit")
	s.eventually("the role to go with its policy", func() error { return unless(!s.mayPatchNodes(), "it is there") })
	s.boot(notHeld).wantNotHeld("no ClusterRole nodeinit")
}

func TestAnAPIServerThatDoesNotAnswerTheHook(t *testing.T) {
	s := newScenario(t)
	svc := s.service("cni", unready)
	n := s.boot(s.withAPIFront(func(c call) {
		if c.step == "GET own DaemonSet" {
			<-c.Context().Done()
		} else {
			c.pass()
		}
	}))
	n.wantHeld(svc.ID())
	n.wantStatus("maxPods is not reduced", "did not say in time")
	svc.setReady(n, true)
	n.wantReleased("services are healthy")
}

package e2e

import (
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/test/lab"
	"github.com/nodeinit/nodeinit/test/lab/history"
)

const noWindow = "daemonSets: {cordonWindow: never}\n"

// bootIntoWindow returns with a window open, and nodeinit stopped until resume.
func (s *scenario) bootIntoWindow(options ...nodeOption) (n *node, resume func()) {
	opened := make(chan struct{})
	n = s.machine(append(options, s.withAPIFront(func(c call) {
		select {
		case <-opened:
			c.pass()
			return
		default:
		}
		if c.step != "PATCH window" {
			c.pass()
			return
		}
		// The write may meet a conflict.
		if c.apply(); n.object().Spec.Unschedulable {
			if _, err := n.Output(s.ctx, "systemctl", "kill", "--signal=STOP", "nodeinit"); err != nil {
				s.t.Error(err)
			}
			close(opened)
		}
		hangUp()
	}))...)
	n.powerOn()
	select {
	case <-opened:
	case <-time.After(patience):
		s.t.Fatal("no cordon window opened")
	}
	return n, func() { n.run("systemctl", "kill", "--signal=CONT", "nodeinit") }
}

func (n *node) wantClosedWindow(cordoned bool) {
	n.s.t.Helper()
	n.wantNode("to have no cordon window", func(object *corev1.Node) error {
		soft := slices.ContainsFunc(object.Spec.Taints, func(t corev1.Taint) bool { return t.Effect == corev1.TaintEffectPreferNoSchedule })
		return unless(object.Spec.Unschedulable == cordoned && !soft && object.Annotations[history.CordonAnnotation] == "", "it has %+v", object.Spec)
	})
}

func TestEveryDaemonSetStartsFirst(t *testing.T) {
	s := newScenario(t)
	s.service("cni")
	logs := s.service("logs", intolerant, unready)
	s.service("gpu", edited(func(ds *appsv1.DaemonSet) {
		ds.Spec.Template.Spec.Tolerations = []corev1.Toleration{{Key: "nvidia.com/gpu", Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoSchedule}}
	}))
	crowd := s.crowd(4)
	n := s.boot(withConfig("daemonSets: {require: [" + logs.ID() + "]}\nmaxPods: {startup: 2}"))
	first := logs.wantReady(n, false)
	n.wantHeld(logs.ID(), "has not passed its probe")
	n.wantEvent("CapRaised", "need 4 pods")
	n.wantClosedWindow(false)
	crowd.wantPending()
	must(t, contains(n.nodeinit("plan", "--labels", poolLabel+"="+s.name).Stdout, "required; gets its pod in the cordon window"))

	t.Log("a DaemonSet that is rolled, and one that is created, get another window")
	late := s.service("late", intolerant)
	s.kubectl("rollout", "restart", "daemonset", logs.Name)
	late.wantReady(n, true)
	s.eventually("the pod to be replaced", func() error { return unless(logs.wantReady(n, false).UID != first.UID, "it is not") })
	crowd.wantPending()

	logs.setReady(n, true)
	must(t, unless(!n.wantReleased("services are healthy").Spec.Unschedulable, "it is cordoned"))
	crowd.wantRunning()
	n.wantNoEvent("DaemonSetNotTolerant", time.Second)
}

// nodeinit knows of these by what a real API server writes: an evicted pod's condition, and managedFields.
func TestOthersCordonsOutlastAWindow(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		meanwhile func(*node)
		sign      string
	}{
		"kubectl drain": {func(n *node) {
			n.s.apply(`{apiVersion: v1, kind: Pod, metadata: {namespace: $NAMESPACE, name: app, finalizers: [example.com/slow]},
  spec: {nodeName: ` + n.Name + `, tolerations: [{operator: Exists}], hostNetwork: true, containers: [{name: app, image: ` + lab.AppImage + `}]}}`)
			n.s.eventually("the pod to run", func() error { return contains(n.s.kubectl("get", "pod", "app"), "Running") })
			_, err := n.s.cluster.Kubectl(n.s.ctx, "drain", n.Name, "--ignore-daemonsets", "--force", "--timeout=3s")
			must(n.s.t, unless(err != nil && strings.Contains(err.Error(), "timeout"), "the drain ended with %v", err))
		}, "/app has been evicted"},
		"a cordon of its own": {func(n *node) {
			n.recorder.Waive(history.NoEarlyRelease, "the operator opens the node")
			n.s.kubectl("uncordon", n.Name)
			n.s.kubectl("cordon", n.Name)
		}, "kubectl has cordoned it too"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScenario(t)
			logs := s.service("logs", intolerant)
			n, resume := s.bootIntoWindow()
			logs.wantReady(n, true)
			c.meanwhile(n)
			resume()
			n.wantWarning("CordonKept", c.sign, "kubectl uncordon "+n.Name)
			n.wantReleased()
			n.wantClosedWindow(true)
		})
	}
}

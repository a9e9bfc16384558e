package decision_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
)

func TestANodeWithNoGrantObservesUntilThatComes(t *testing.T) {
	w := newWorld(t, "ns/cni")
	w.seen.DaemonSetSource = observed.Source{Problem: api.Problem{Reason: "forbidden"}}
	w.seen.Kubelet.Record.Grant = observed.Grant{Asked: 1, Missing: api.Problem{Reason: "there are no manifests", Fix: "apply them"}}
	w.settle()
	w.wantPhase(api.Released, "Only observing", "there are no manifests (apply them)")
	w.wantEvents("Adopted", "OnlyObserving")
	w.annotate(api.OverrideHold)
	w.settle()
	w.wantNode(configuredPods)

	w.seen.GrantFound = true
	w.settle()
	w.seen.GrantFound = false // nodeinit has restarted.
	w.settle()
	if w.wantNode(configuredPods, status); w.want.Observing || w.restarts > 0 {
		t.Errorf("it observes, or has restarted kubelet %d times", w.restarts)
	}
}

func TestANetworkThatWaitsForTheRelease(t *testing.T) {
	for name, c := range map[string]struct {
		edit func(*world)
		want api.Phase
	}{
		"Ready nowhere":   {func(*world) {}, api.Released},
		"Ready elsewhere": {func(w *world) { w.seen.DaemonSets[0].Status.NumberReady = 1 }, api.Holding},
		"required":        {func(w *world) { w.cfg.DaemonSets.Require = []string{"ns/cni"} }, api.Holding},
		"still pulling": {func(w *world) {
			w.pod("ns/cni").Status.ContainerStatuses[0].State = corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ImagePullBackOff"}}
		}, api.Holding},
		"late, beside one that is broken everywhere": {func(w *world) {
			w.seen.DaemonSets[0].Status.NumberReady = 1
			w.runPod("ns/csi", false)
		}, api.Holding},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, "ns/cni", "ns/csi")
			w.seen.DaemonSets[0].Spec.Template.Spec.HostNetwork, w.notReady = true, true
			w.cfg.Deadline.Run = []string{"poweroff"}
			w.boot().pass(time.Minute)
			w.runPod("ns/cni", false)
			c.edit(w)
			w.settle()
			w.pass(w.cfg.Deadline.Optional - time.Second)
			w.settle()
			w.wantPhase(api.Holding)
			w.pass(time.Second)
			w.settle()
			if w.wantPhase(c.want); c.want == api.Released {
				w.wantPhase(c.want, "Gave up on Node, DaemonSet ns/cni, DaemonSet ns/csi")
			}
		})
	}
}

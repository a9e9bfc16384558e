package decision_test

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/config"
)

// ramping is a node whose first wave is open.
func ramping(t *testing.T) *world {
	w := newWorld(t, "ns/cni")
	w.cfg.MaxPods.Ramp, w.cfg.DaemonSets.Require = []int{20, 50, 500}, []string{"ns/cni"}
	w.boot().runAllPods()
	w.settle()
	w.wantWave(20, corev1.TaintEffectPreferNoSchedule)
	return w
}

func (w *world) wantWave(pods int, effect corev1.TaintEffect) {
	w.t.Helper()
	if w.wantNode(pods, startupKey); w.seen.Node.Spec.Taints[0].Effect != effect {
		w.t.Fatalf("the taints are %v, want the effect %s", w.seen.Node.Spec.Taints, effect)
	}
}

func (w *world) fill(ready bool) {
	for len(w.seen.Pods) < w.capacity() {
		w.addWorkload(w.id("app"))
	}
	for _, pod := range w.seen.Pods {
		if ready && pod.Namespace == "work" {
			pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
		}
	}
	w.settle()
}

func TestTheRamp(t *testing.T) {
	t.Run("goes on when a wave is Ready, or has timed out", func(t *testing.T) {
		w := ramping(t)
		w.fill(false)
		w.wantPhase(api.Ramping, "the wave to 20 pods: has 18 pods still starting")
		w.fill(true)
		w.wantWave(50, corev1.TaintEffectPreferNoSchedule)
		w.fill(false)
		w.pass(w.cfg.MaxPods.RampTimeout)
		w.settle()
		w.wantPhase(api.Released)
		w.wantNode(configuredPods)
	})
	t.Run("admits no pod while maxPods rises", func(t *testing.T) {
		w := ramping(t)
		for _, pods := range []int{20, 50} {
			w.fill(false)
			w.pass(w.cfg.MaxPods.RampTimeout)
			w.turn()
			w.wantWave(pods, corev1.TaintEffectNoSchedule)
			w.settle()
		}
		w.wantPhase(api.Released)
	})
	t.Run("ends when a wave does not fill", func(t *testing.T) {
		w := ramping(t)
		w.now = w.want.WakeAt
		w.settle()
		if w.wantNode(configuredPods); w.restarts != 2 {
			t.Errorf("%d restarts", w.restarts)
		}
	})
	t.Run("shuts while a service fails, and ends at the deadline", func(t *testing.T) {
		w := ramping(t)
		w.cfg.Deadline.Run = []string{"poweroff"}
		clear(w.seen.Running)
		w.fill(true)
		w.wantWave(20, corev1.TaintEffectNoSchedule)
		w.pass(w.cfg.Deadline.Required)
		w.settle()
		w.wantWave(configuredPods, corev1.TaintEffectNoSchedule)
		w.runAllPods()
		w.settle()
		if w.wantNode(configuredPods); w.commands > 0 {
			t.Error("deadline.run ran under workloads")
		}
	})
	t.Run("is not ended by a pod that finishes", func(t *testing.T) {
		w := ramping(t)
		w.fill(false)
		w.seen.Pods = w.seen.Pods[:len(w.seen.Pods)-1]
		w.pass(20 * time.Second)
		w.settle()
		w.wantWave(20, corev1.TaintEffectPreferNoSchedule)
	})
	t.Run("leaves no soft taint after a reboot, whatever the config then says", func(t *testing.T) {
		w := ramping(t)
		w.reboot()
		w.cfg = config.Default()
		w.settle()
		w.wantWave(configuredPods, corev1.TaintEffectNoSchedule)
	})
	t.Run("is skipped with a device plugin", func(t *testing.T) {
		w := newWorld(t, "ns/cni")
		w.cfg.MaxPods.Ramp = []int{20}
		w.boot().runAllPods()
		w.edit(func(node *corev1.Node) { node.Status.Allocatable["example.com/gpu"] = resource.MustParse("1") })
		w.settle()
		w.wantWave(configuredPods, corev1.TaintEffectNoSchedule)
		w.wantEvents("Holding", "RampSkipped")
	})
}

func TestRolloutLabelsSpreadOverAFleet(t *testing.T) {
	const nodes, spread = 1000, 10 * time.Minute
	for _, pattern := range []string{"node-%d", "ip-10-0-%d-7.ec2.internal", "aks-pool-31415926-vmss%06x"} {
		var tenths [10]int
		for i := range nodes {
			w := newWorld(t)
			w.seen.Kubelet.NodeName = fmt.Sprintf(pattern, i)
			w.seen.Kubelet.Running = true
			w.report()
			w.cfg.RolloutLabels = []config.RolloutLabel{{Key: "logging", Value: "true", Spread: spread}}
			start := w.now
			at := w.decide().Pending[0].At
			tenths[10*at.Sub(start)/(spread+time.Second)]++
			// decide keeps nothing but what a restart would.
			if w.now = at.Add(-2 * time.Millisecond); len(w.decide().Labels) != 0 || w.decide().Labels["logging"] != "true" {
				t.Fatalf("%s does not set its label at %d", w.seen.Node.Name, at)
			}
		}
		for _, n := range tenths {
			if n > nodes*15/100 {
				t.Errorf("%s: the tenths hold %v", pattern, tenths)
			}
		}
	}
}

func TestANewNodeWaitsForItsRolloutLabels(t *testing.T) {
	w := newWorld(t, "ns/logs")
	w.seen.DaemonSets[0].Spec.Template.Spec.NodeSelector = map[string]string{"logging": "true"}
	w.cfg.RolloutLabels = []config.RolloutLabel{{Key: "logging", Value: "true", Spread: time.Hour}}
	if w.boot().wantPhase(api.Holding, "DaemonSet ns/logs"); w.want.Labels["logging"] != "true" {
		t.Errorf("the labels are %v", w.want.Labels)
	}
}

func TestStartJitterSpreadsTheFirstPulls(t *testing.T) {
	var halves [2]int
	for i := range 200 {
		w := newWorld(t)
		w.cfg.Images.StartJitter, w.seen.BootID = time.Minute, fmt.Sprint(i)
		if w.decide().Pulls.Start {
			t.Fatal("the pulls start at once")
		}
		halves[w.want.WakeAt.Sub(w.now)/(30*time.Second)]++
		if w.now = w.want.WakeAt; !w.decide().Pulls.Start {
			t.Fatal("the pulls do not start")
		}
	}
	if min(halves[0], halves[1]) < 80 {
		t.Errorf("the halves of the minute hold %v", halves)
	}
}

package decision_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/state"
)

// loseBoot is a restart of nodeinit with /run full.
func (w *world) loseBoot() {
	w.saved, w.seen.Kubelet.Record = state.Saved{State: w.saved.AfterReboot()}, observed.HookRecord{}
	clear(w.seen.Checks)
}

func TestALossOfThisBootsState(t *testing.T) {
	t.Run("is no reboot", func(t *testing.T) {
		w := newWorld(t, "ns/cni").release()
		w.runPod("ns/cni", false)
		w.loseBoot()
		w.turn()
		w.wantNode(configuredPods)
		w.reboot()
		w.turn()
		w.wantNode(configuredPods, status)
	})
	t.Run("frees no failing node", func(t *testing.T) {
		w := working(t, config.TaintNode)
		w.seen.TaintLease = held
		w.attempt("a", failed, failed, failed)
		w.loseBoot()
		w.attempt("a", failed)
		w.wantNode(configuredPods, status)
	})
	t.Run("taints no node for a check that it was released without", func(t *testing.T) {
		w := newWorld(t)
		w.addCheck("a", config.TaintNode).Optional = true
		w.seen.TaintLease = held
		w.boot().attempt("a", failed)
		w.pass(w.cfg.Deadline.Optional)
		w.attempt("a", failed)
		w.loseBoot()
		w.attempt("a", failed, failed, failed, failed)
		w.wantNode(configuredPods)
		w.attempt("a", passed, failed, failed, failed)
		w.wantNode(configuredPods, status)
	})
	t.Run("does not make a reduced maxPods pass for full capacity", func(t *testing.T) {
		w := newWorld(t, "ns/cni").boot()
		w.runAllPods()
		w.pass(time.Minute)
		w.loseBoot()
		w.startKubelet()
		w.turn()
		w.wantNode(16, startupKey)

		t.Log("what the new kubelet reports counts, even if it is less than nodeinit worked out")
		w.report()
		w.seen.Kubelet.Capacity++
		w.turn()
		w.wantNode(configuredPods)
	})
}

func TestEnforcingAdoptsANodeThatWasOpenWhileObserved(t *testing.T) {
	for name, history := range map[string]func(*world){
		"a new node":     func(w *world) { w.boot() },
		"a rebooted one": func(w *world) { w.boot().attempt("a", passed, passed); w.reboot() },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.cfg.Mode, w.cfg.Deadline.Run = config.Observe, []string{"poweroff"}
			w.addCheck("a", config.TaintNode)
			w.seen.TaintLease = held
			history(w)
			w.attempt("a", failed)
			w.cfg.Mode = config.Enforce
			for range 4 {
				w.pass(time.Hour)
				w.attempt("a", failed)
			}
			w.wantPhase(api.Released, "Adopted")
			if w.wantNode(configuredPods); w.commands != 0 {
				t.Error("deadline.run ran")
			}
		})
	}
}

func TestANewMachineStaysHeldThroughAReboot(t *testing.T) {
	w := working(t, config.Report)
	w.reboot()
	w.saved, w.podsOnDisk, w.seen.Pods = state.Saved{}, 0, nil
	w.settle()
	w.runAllPods()
	w.reboot()
	w.attempt("a", failed)
	w.wantNode(configuredPods, status)
	w.runAllPods()
	w.attempt("a", passed, passed)
	w.wantNode(configuredPods)
}

func TestATaintForMaintenanceHidesNoService(t *testing.T) {
	const maintenance = "example.com/maintenance"
	w := newWorld(t, "ns/cni")
	w.seen.DaemonSets[0].Spec.Template.Spec.Tolerations = []corev1.Toleration{{Key: startupKey, Operator: "Exists"}, {Key: status, Operator: "Exists"}}
	w.release().setTaint(maintenance, true)
	w.reboot()
	w.settle()
	w.runPod("ns/cni", false)
	w.settle()
	w.wantNode(configuredPods, maintenance, status)
}

func TestAFullMaxPodsIsRestoredForAPodThatOnlyACheckNeeds(t *testing.T) {
	w := newWorld(t, "ns/csi")
	w.cfg.DaemonSets.Discover = false
	w.addCheck("csi", config.Report)
	w.boot().attempt("csi", failed)
	for len(w.seen.Pods) < w.capacity() {
		w.addWorkload(w.id("tolerant"))
	}
	w.settle()
	w.wantNode(configuredPods, startupKey)
}

func TestASteppedClockHoldsNoNodeThatWasNeverReduced(t *testing.T) {
	w := newWorld(t, "ns/cni")
	w.cfg.MaxPods.Startup = config.NoReduction
	w.boot().runAllPods()
	w.seen.Kubelet.Capacity++
	w.seen.BootTime = w.seen.BootTime.Add(time.Minute)
	w.turn()
	w.wantNode(configuredPods)
}

package gate_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/gate"
)

// loseBoot is a restart of nodeinit with /run full.
func (w *world) loseBoot() {
	w.saved.Boot, w.seen.Kubelet.Record = gate.Boot{}, gate.Record{}
	clear(w.seen.Checks)
}

func TestALossOfThisBootsState(t *testing.T) {
	t.Run("is no reboot", func(t *testing.T) {
		w := newWorld(t, "ns/cni").release()
		w.runPod("ns/cni", false)
		w.loseBoot()
		w.turn()
		w.wantNode(vendorPods)
		w.reboot()
		w.turn()
		w.wantNode(vendorPods, status)
	})
	t.Run("frees no failing node", func(t *testing.T) {
		w := working(t, config.TaintNode)
		w.seen.TaintLease = held
		w.attempt("a", failed, failed, failed)
		w.loseBoot()
		w.attempt("a", failed)
		w.wantNode(vendorPods, status)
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
		w.wantNode(vendorPods)
		w.attempt("a", passed, failed, failed, failed)
		w.wantNode(vendorPods, status)
	})
	t.Run("does not make the cap pass for full capacity", func(t *testing.T) {
		w := newWorld(t, "ns/cni").boot()
		w.runAllPods()
		w.pass(time.Minute)
		w.loseBoot()
		w.startKubelet()
		w.turn()
		w.wantNode(16, startup)

		t.Log("what the new kubelet reports counts, even if it is less than nodeinit worked out")
		w.report()
		w.seen.Kubelet.Capacity++
		w.turn()
		w.wantNode(vendorPods)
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
			w.wantPhase(gate.Released, "Adopted")
			if w.wantNode(vendorPods); w.commands != 0 {
				t.Error("deadline.run ran")
			}
		})
	}
}

func TestANewMachineStaysHeldThroughAReboot(t *testing.T) {
	w := working(t, config.Report)
	w.reboot()
	w.saved, w.podsOnDisk, w.seen.Pods = gate.Saved{}, 0, nil
	w.settle()
	w.runAllPods()
	w.reboot()
	w.attempt("a", failed)
	w.wantNode(vendorPods, status)
	w.runAllPods()
	w.attempt("a", passed, passed)
	w.wantNode(vendorPods)
}

func TestATaintForMaintenanceHidesNoService(t *testing.T) {
	const maintenance = "example.com/maintenance"
	w := newWorld(t, "ns/cni")
	w.seen.DaemonSets[0].Spec.Template.Spec.Tolerations = []corev1.Toleration{{Key: startup, Operator: "Exists"}, {Key: status, Operator: "Exists"}}
	w.release().setTaint(maintenance, true)
	w.reboot()
	w.settle()
	w.runPod("ns/cni", false)
	w.settle()
	w.wantNode(vendorPods, maintenance, status)
}

func TestAFullCapIsDroppedForAPodThatOnlyACheckNeeds(t *testing.T) {
	w := newWorld(t, "ns/csi")
	w.cfg.DaemonSets.Discover = false
	w.addCheck("csi", config.Report)
	w.boot().attempt("csi", failed)
	for len(w.seen.Pods) < w.capacity() {
		w.addWorkload(w.id("tolerant"))
	}
	w.settle()
	w.wantNode(vendorPods, startup)
}

func TestASteppedClockHoldsNoNodeThatWasNeverCapped(t *testing.T) {
	w := newWorld(t, "ns/cni")
	w.cfg.MaxPods.Startup = config.CapNone
	w.boot().runAllPods()
	w.seen.Kubelet.Capacity++
	w.seen.BootTime = w.seen.BootTime.Add(time.Minute)
	w.turn()
	w.wantNode(vendorPods)
}

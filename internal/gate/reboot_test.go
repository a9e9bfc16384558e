package gate_test

import (
	"testing"
	"time"

	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/gate"
)

func TestACheckThatFailsAfterAReboot(t *testing.T) {
	for name, c := range map[string]struct {
		whenFailing config.WhenFailing
		lease       gate.Lease
		taints      []string
		evictions   []string
	}{
		"report":              {config.Report, held, nil, nil},
		"taint":               {config.TaintNode, held, []string{status}, nil},
		"taint, with no news": {config.TaintNode, gate.Lease{}, []string{status}, nil},
		"taint, at the limit": {config.TaintNode, gate.Lease{Full: true}, nil, nil},
		"drain":               {config.DrainNode, held, []string{status}, []string{"app"}},
	} {
		t.Run(name, func(t *testing.T) {
			w := working(t, c.whenFailing)
			w.addWorkload("app")
			w.seen.TaintLease, w.seen.DrainLease = c.lease, held
			w.reboot()
			w.attempt("a", failed, failed, failed)
			w.wantNode(vendorPods, status)
			w.wantEvictions()
			w.pass(w.cfg.Deadline.Optional)
			w.turn()
			w.wantNode(vendorPods, c.taints...)
			w.attempt("a", failed)
			w.wantPhase(gate.Degraded, "check a: is down")
			w.wantEvictions(c.evictions...)
			w.attempt("a", passed)
			w.wantPhase(gate.Released)
			w.wantNode(vendorPods)
		})
	}
}

func TestARebootKeepsACheckSetAside(t *testing.T) {
	w := working(t, config.TaintNode)
	w.seen.TaintLease = held
	w.annotate(gate.OverrideRelease)
	for range 3 {
		w.tally("a", failed)
	}
	w.settle()
	w.reboot()
	w.attempt("a", failed)
	w.pass(w.cfg.Deadline.Optional)
	w.attempt("a", failed, failed, failed)
	w.wantPhase(gate.Released)
}

func TestARequiredDaemonSetNeedsALeaseAfterAReboot(t *testing.T) {
	w := newWorld(t, "ns/cni")
	w.cfg.DaemonSets.Require = []string{"ns/cni"}
	w.release().reboot()
	w.settle()
	w.pass(w.cfg.Deadline.Optional)
	w.seen.TaintLease = held
	w.settle()
	w.wantPhase(gate.Degraded, "check ns/cni")
	w.wantNode(vendorPods, status)
	w.seen.TaintLease = gate.Lease{Full: true}
	w.settle()
	w.wantNode(vendorPods)
	w.pass(time.Minute)
	w.attempt("ns/cni", passed)
	if w.wantPhase(gate.Released); len(w.want.Schedule.Checks) > 0 {
		t.Errorf("it still runs %v", w.want.Schedule.Checks)
	}
}

func TestAnEditedCheckDrainsOnlyOnceItHasPassed(t *testing.T) {
	w := working(t, config.DrainNode)
	w.addWorkload("app")
	w.seen.TaintLease, w.seen.DrainLease = held, held
	w.cfg.Checks[0].File = &config.FileCheck{Path: "/typo"}
	w.attempt("a", failed, failed, failed, failed)
	w.wantPhase(gate.Degraded, "has never passed here")
	w.wantEvictions()
}

func TestKubeletAfterAReboot(t *testing.T) {
	for name, c := range map[string]struct {
		firstBoot func(*world)
		want      bool
	}{
		"started by nodeinit": {func(w *world) { w.boot() }, true},
		"never started":       {func(w *world) { w.seen.Kubelet.Provisioner = "cloud-init"; w.turn() }, true},
		"started by another":  {func(w *world) { w.startKubelet(); w.boot() }, false},
		"enabled since":       {func(w *world) { w.boot().seen.Kubelet.Enabled = true; w.turn() }, false},
		"by an older version": {func(w *world) { w.saved = gate.Saved{NodeName: "n1", NodeUID: "1", Released: true} }, true},
	} {
		w := newWorld(t)
		c.firstBoot(w)
		w.reboot()
		w.seen.Kubelet.Enabled, w.seen.Kubelet.Provisioner = false, ""
		if got := w.decide().StartKubelet; got != c.want {
			t.Errorf("%s: StartKubelet is %t", name, got)
		}
	}
}

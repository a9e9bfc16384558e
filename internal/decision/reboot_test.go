package decision_test

import (
	"testing"
	"time"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/decision/startup"
)

func TestACheckThatFailsAfterAReboot(t *testing.T) {
	for name, c := range map[string]struct {
		whenFailing config.WhenFailing
		lease       observed.Lease
		taints      []string
		evictions   []string
	}{
		"report":              {config.Report, held, nil, nil},
		"taint":               {config.TaintNode, held, []string{status}, nil},
		"taint, with no news": {config.TaintNode, observed.Lease{}, []string{status}, nil},
		"taint, at the limit": {config.TaintNode, observed.Lease{Full: true}, nil, nil},
		"drain":               {config.DrainNode, held, []string{status}, []string{"app"}},
	} {
		t.Run(name, func(t *testing.T) {
			w := working(t, c.whenFailing)
			w.addWorkload("app")
			w.seen.TaintLease, w.seen.DrainLease = c.lease, held
			w.reboot()
			w.attempt("a", failed, failed, failed)
			w.wantNode(configuredPods, status)
			w.wantEvictions()
			w.pass(w.cfg.Deadline.Optional)
			w.turn()
			w.wantNode(configuredPods, c.taints...)
			w.attempt("a", failed)
			w.wantPhase(api.Degraded, "check a: is down")
			w.wantEvictions(c.evictions...)
			w.attempt("a", passed)
			w.wantPhase(api.Released)
			w.wantNode(configuredPods)
		})
	}
}

func TestARebootKeepsACheckSetAside(t *testing.T) {
	w := working(t, config.TaintNode)
	w.seen.TaintLease = held
	w.annotate(api.OverrideRelease)
	for range 3 {
		w.tally("a", failed)
	}
	w.settle()
	w.reboot()
	w.attempt("a", failed)
	w.pass(w.cfg.Deadline.Optional)
	w.attempt("a", failed, failed, failed)
	w.wantPhase(api.Released)
}

// rebootedWithoutItsCNI has ended its hold, and has a Lease to stay tainted.
func rebootedWithoutItsCNI(t *testing.T) *world {
	w := newWorld(t, "ns/cni")
	w.cfg.DaemonSets.Require = []string{"ns/cni"}
	w.release().reboot()
	w.settle()
	w.pass(w.cfg.Deadline.Optional)
	w.seen.TaintLease = held
	w.settle()
	w.wantPhase(api.Degraded, "check ns/cni")
	return w
}

func TestARequiredDaemonSetNeedsALeaseAfterAReboot(t *testing.T) {
	w := rebootedWithoutItsCNI(t)
	w.wantNode(configuredPods, status)
	w.seen.TaintLease = observed.Lease{Full: true}
	w.settle()
	w.wantNode(configuredPods)
	w.pass(time.Minute)
	w.runAllPods()
	w.settle()
	w.pass(10 * time.Second)
	w.settle()
	if w.wantPhase(api.Released); len(w.want.Checks) > 0 {
		t.Errorf("it still has %v", w.want.Checks)
	}
}

func TestANewHoldForgetsADaemonSetThatIsGone(t *testing.T) {
	w := rebootedWithoutItsCNI(t)
	w.seen.DaemonSets[0].Spec.Template.Spec.NodeSelector = map[string]string{"pool": "other"}
	w.seen.Pods = nil
	w.setTaint(startupKey, true)
	w.settle()
	w.pass(10 * time.Second)
	w.settle()
	w.wantPhase(api.Released)
	w.wantNode(configuredPods)
}

func TestAPassUnderAnotherNodeNameAllowsNoDrain(t *testing.T) {
	w := working(t, config.DrainNode)
	w.reboot()
	w.seen.Kubelet.NodeName, w.seen.Node = "n2", nil
	w.startKubelet()
	w.report()
	w.attempt("a", failed)
	if w.saved.Remediation.Checks["a"].HasPassed {
		t.Error("n2 has inherited the pass of n1")
	}
}

func TestAnEditedCheckDrainsOnlyOnceItHasPassed(t *testing.T) {
	w := working(t, config.DrainNode)
	w.addWorkload("app")
	w.seen.TaintLease, w.seen.DrainLease = held, held
	w.cfg.Checks[0].File = &config.FileCheck{Path: "/typo"}
	w.attempt("a", failed, failed, failed, failed)
	w.wantPhase(api.Degraded, "has never passed here")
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
		"by an older version": {func(w *world) {
			w.saved.Startup.Machine = startup.Machine{NodeName: "n1", NodeUID: "1", ReleasedIn: "a boot"}
		}, true},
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

package decision_test

import (
	"testing"
	"time"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
)

func TestTheTaintOfANodeThatHasRebooted(t *testing.T) {
	const hard, soft = status + ":NoSchedule", status + ":PreferNoSchedule"
	failing := func(whenFailing config.WhenFailing) func(*world) {
		return func(w *world) {
			w.addCheck("a", whenFailing)
			w.attempt("a", failed, failed, failed)
		}
	}
	for name, c := range map[string]struct {
		then func(*world)
		want string
	}{
		"with workloads":         {func(*world) {}, soft},
		"with none":              {func(w *world) { w.seen.Pods = w.seen.Pods[:2] }, hard},
		"with one that is going": {func(w *world) { w.evict(w.pod("work/app")) }, hard},
		"whose pods are unknown": {func(w *world) {
			w.seen.Pods, w.seen.PodSource = nil, observed.Source{Problem: api.Problem{Reason: "refused"}}
		}, soft},
		"on hold":                  {func(w *world) { w.annotate(api.OverrideHold) }, hard},
		"with a check to report":   {failing(config.Report), soft},
		"with a check that taints": {failing(config.TaintNode), soft},
		"with such a check that still fails at the deadline": {func(w *world) {
			failing(config.TaintNode)(w)
			w.seen.TaintLease = held
			w.settle()
			w.pass(w.cfg.Deadline.Optional)
		}, hard},
		"as a new machine": {func(w *world) { w.saved, w.podsOnDisk = lostState(), 0 }, soft},
		"without a required DaemonSet, past the deadline": {func(w *world) {
			w.cfg.DaemonSets.Require, w.seen.TaintLease = []string{"ns/cni"}, held
			w.settle()
			w.pass(w.cfg.Deadline.Optional)
			w.settle()
			w.wantPhase(api.Degraded, "prefer other nodes", "check ns/cni")
		}, soft},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, "ns/cni").release()
			w.addWorkload("app")
			w.reboot()
			c.then(w)
			w.settle()
			w.wantScheduling(false, c.want)
		})
	}
}

func TestAWorkingNodeWaitsForNoWindow(t *testing.T) {
	w := newWorld(t, "ns/cni").release()
	w.addWorkload("app")
	w.addDaemonSet("ns/logs").Spec.Template.Spec.Tolerations = nil
	w.reboot()
	for range 5 {
		w.settle()
		w.wantScheduling(false, status+":PreferNoSchedule")
		w.pass(2 * time.Second)
	}
	w.runPod("ns/cni", true)
	w.settle()
	w.wantPhase(api.Released, "services are healthy")
}

func TestAStartupTaintThatReturnsEvictsNothing(t *testing.T) {
	w := newWorld(t, "ns/cni").release()
	w.addWorkload("app")
	w.runPod("ns/cni", false)
	w.setTaint(startupKey, true)
	w.settle()
	w.wantScheduling(false, softened)
	w.runPod("ns/cni", true)
	w.settle()
	w.wantScheduling(false)
}

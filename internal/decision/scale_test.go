package decision_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/decision"
	"github.com/nodeinit/nodeinit/internal/decision/report"
	"github.com/nodeinit/nodeinit/internal/decision/scheduling"
)

// BenchmarkDaemonSets times one decision on a node where every DaemonSet runs, which is the worst case.
func BenchmarkDaemonSets(b *testing.B) {
	runPods := func(w *world, ready bool) {
		for _, ds := range w.seen.DaemonSets {
			w.runPod(scheduling.Key(ds), ready)
			w.pod(scheduling.Key(ds)).Spec = ds.Spec.Template.Spec
		}
	}
	for _, stage := range []struct {
		name  string
		phase api.Phase
		reach func(*world)
	}{
		{"no pods", api.Holding, func(*world) {}},
		{"unready pods", api.Holding, func(w *world) { runPods(w, false) }},
		{"long released", api.Released, func(w *world) { runPods(w, true); w.settle(); w.pass(time.Hour) }},
	} {
		for _, n := range []int{200, 2000} {
			b.Run(fmt.Sprint(stage.name, "/", n), func(b *testing.B) {
				var keys []string
				for i := range n {
					keys = append(keys, fmt.Sprint("fleet/agent-", i*7919%n)) // Not in order.
				}
				w := newWorld(b, keys...)
				w.seen.Kubelet.Capacity = 2 * n
				stage.reach(w.boot())
				w.settle()
				w.wantPhase(stage.phase)
				b.ReportAllocs()
				for b.Loop() {
					report.Changes(w.cfg, &w.seen, decision.Make(w.cfg, &w.seen, w.saved.State, w.now), w.saved.Report)
				}
			})
		}
	}
}

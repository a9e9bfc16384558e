package remediation

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision/health"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/decision/scheduling"
)

// Each case takes one thing away from a node that would evict its pod.
func TestHowFarAFailureGoes(t *testing.T) {
	type given struct {
		seen    observed.State
		check   health.CheckVerdict
		history History
		Input
	}
	for name, c := range map[string]struct {
		change               func(*given)
		fails, taints, evict bool
	}{
		"nothing":             {func(*given) {}, true, true, true},
		"whenFailing: taint":  {func(in *given) { in.check.Config.WhenFailing = config.TaintNode }, true, true, false},
		"whenFailing: report": {func(in *given) { in.check.Config.WhenFailing = config.Report }, true, false, false},
		"it is unknown now":   {func(in *given) { in.check.Outcome = observed.Unknown }, true, true, false},
		"it has never passed": {func(in *given) { in.history.HasPassed = false }, true, true, false},
		"it has been edited":  {func(in *given) { in.history.Target = "another" }, true, true, false},
		"it is excused":       {func(in *given) { in.history.Excused = true }, false, false, false},
		"an override":         {func(in *given) { in.ExcuseFailing = true }, false, false, false},
		"the node is held":    {func(in *given) { in.Released = false }, false, false, false},
		"only observing":      {func(in *given) { in.Observing = true }, true, false, false},
		"no Lease to taint":   {func(in *given) { in.seen.TaintLease = observed.Lease{Full: true} }, true, false, false},
		"no Lease to drain":   {func(in *given) { in.seen.DrainLease = observed.Lease{Full: true} }, true, true, false},
		"a short Lease":       {func(in *given) { in.seen.TaintLease.Lasting = false }, true, true, false},
		"no taint yet":        {func(in *given) { in.seen.Node.Spec.Taints = nil }, true, true, false},
		"a stale list":        {func(in *given) { in.seen.PodSource.Current = false }, true, true, false},
		"its pod is kept off": {func(in *given) { in.history.Intolerant = true }, true, false, false},
	} {
		held, current := observed.Lease{Held: true, Lasting: true}, observed.Source{Current: true}
		in := given{history: History{HasPassed: true}, Input: Input{Released: true}, seen: observed.State{
			Node:       &corev1.Node{Spec: corev1.NodeSpec{Taints: []corev1.Taint{scheduling.StatusTaint()}}},
			Pods:       []*corev1.Pod{{ObjectMeta: metav1.ObjectMeta{OwnerReferences: []metav1.OwnerReference{{Kind: "Job", Controller: new(true)}}}}},
			TaintLease: held, DrainLease: held, NodeSource: current, PodSource: current,
		}}
		in.check.Outcome, in.check.State.Failing, in.check.Config = observed.Fail, true, config.Check{Name: "a", WhenFailing: config.DrainNode}
		c.change(&in)
		got, _ := Step(config.Default(), &in.seen, []health.CheckVerdict{in.check}, in.Input, State{Checks: map[string]History{"a": in.history}}, &observed.Clock{Now: 1})
		if (len(got.Failures) > 0) != c.fails || got.StatusTaint != c.taints || (len(got.Evict) > 0) != c.evict {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

package remediation

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision/health"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/decision/plan"
)

// Each case takes one thing away from a node that would evict its pod.
func TestHowFarAFailureGoes(t *testing.T) {
	type input struct {
		seen    observed.State
		check   health.CheckVerdict
		history History
		Input
	}
	for name, c := range map[string]struct {
		change               func(*input)
		fails, taints, evict bool
	}{
		"nothing":             {func(*input) {}, true, true, true},
		"whenFailing: taint":  {func(in *input) { in.check.Config.WhenFailing = config.TaintNode }, true, true, false},
		"whenFailing: report": {func(in *input) { in.check.Config.WhenFailing = config.Report }, true, false, false},
		"it is unknown now":   {func(in *input) { in.check.Outcome = observed.Unknown }, true, true, false},
		"it has never passed": {func(in *input) { in.history.HasPassed = false }, true, true, false},
		"it has been edited":  {func(in *input) { in.history.Target = "another" }, true, true, false},
		"it is excused":       {func(in *input) { in.history.Excused = true }, false, false, false},
		"an override":         {func(in *input) { in.ExcuseFailing = true }, false, false, false},
		"the node is held":    {func(in *input) { in.Released = false }, false, false, false},
		"only observing":      {func(in *input) { in.Observing = true }, true, false, false},
		"no Lease to taint":   {func(in *input) { in.seen.TaintLease = observed.Lease{Full: true} }, true, false, false},
		"no Lease to drain":   {func(in *input) { in.seen.DrainLease = observed.Lease{Full: true} }, true, true, false},
		"a short Lease":       {func(in *input) { in.seen.TaintLease.Lasting = false }, true, true, false},
		"no taint yet":        {func(in *input) { in.seen.Node.Spec.Taints = nil }, true, true, false},
		"a stale list":        {func(in *input) { in.seen.PodSource.Current = false }, true, true, false},
		"its pod is kept off": {func(in *input) { in.history.Intolerant = true }, true, false, false},
	} {
		held, current := observed.Lease{Held: true, Lasting: true}, observed.Source{Current: true}
		in := input{history: History{HasPassed: true}, Input: Input{Released: true}, seen: observed.State{
			Node:       &corev1.Node{Spec: corev1.NodeSpec{Taints: []corev1.Taint{plan.StatusTaint()}}},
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

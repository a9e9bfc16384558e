package startup

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision/health"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/decision/waits"
)

func TestTheManualHasTheSameTransitions(t *testing.T) {
	page, err := os.ReadFile("../../../docs/architecture.md")
	if err != nil {
		t.Fatal(err)
	}
	_, table, _ := strings.Cut(string(page), "| From | When | To |")
	var documented, coded []State
	for _, row := range regexp.MustCompile("(?m)\\| `(\\w+)` \\|$").FindAllStringSubmatch(table, -1) {
		documented = append(documented, State(row[1]))
	}
	for _, transition := range slices.Concat(recognitions, progress) {
		coded = append(coded, transition.to)
		for _, state := range append(slices.Clone(transition.from), transition.to) {
			if states[state].waits == nil {
				t.Errorf("%q has no row in states", state)
			}
		}
	}
	if !slices.Equal(documented, coded) {
		t.Errorf("the manual's transitions lead to\n%v, and the code's to\n%v", documented, coded)
	}
}

// Each step changes one thing, and must move the node exactly as far as the next wait.
func TestTheStatesOfAFirstBoot(t *testing.T) {
	cfg, node := config.Default(), &corev1.Node{}
	cfg.MaxPods.Ramp = []int{20}
	node.Spec.Taints = []corev1.Taint{{Key: cfg.Taint.Key, Effect: corev1.TaintEffectNoSchedule}}
	current := observed.Source{Current: true}
	seen := &observed.State{BootID: "b", NodeSource: current, PodSource: current, DriverSource: current}
	seen.Kubelet = observed.Kubelet{Running: true, Startable: true, ReducedMaxPods: 16, Configured: observed.Configured{Capacity: 110}}
	verdicts := health.Verdicts{Node: health.Verdict{Wait: waits.Wait{For: waits.Node.ID()}}}
	clock := observed.Clock{Now: observed.Instant(time.Second)}

	var saved Saved
	for _, step := range []struct {
		change  func()
		state   State
		maxPods int
		effect  corev1.TaintEffect
	}{
		{func() {}, Registering, 16, ""},
		{func() { seen.Node = node }, Holding, 16, "NoSchedule"},
		{func() { verdicts.Node.Outcome = observed.Pass }, RaisingMaxPods, 20, "NoSchedule"},
		{func() { seen.Kubelet.ReducedMaxPods, verdicts.ShowsMaxPods = 20, true }, OpeningWave, 20, "PreferNoSchedule"},
		{func() { node.Spec.Taints[0].Effect = corev1.TaintEffectPreferNoSchedule }, FillingWave, 20, "PreferNoSchedule"},
		{func() { seen.Pods = slices.Repeat([]*corev1.Pod{{}}, 20) }, StartingWave, 20, "PreferNoSchedule"},
		{func() { clock.Now = clock.Now.Add(cfg.MaxPods.RampTimeout) }, RestoringMaxPods, 0, "NoSchedule"},
		{func() { verdicts.Node.Outcome = observed.Unknown }, Holding, 0, "NoSchedule"},
		{func() { verdicts.Node.Outcome = observed.Pass }, RestoringMaxPods, 0, "NoSchedule"},
		{func() { seen.Kubelet.ReducedMaxPods, verdicts.Devices = 0, make([]health.Verdict, 1) }, Verifying, 0, "NoSchedule"},
		{func() { verdicts.Devices[0].Outcome = observed.Pass }, RemovingTaint, 0, ""},
		{func() { node.Spec.Taints = nil }, Released, 0, ""},
	} {
		step.change()
		var result Result
		result, saved = Step(cfg, seen, Input{Verdicts: verdicts}, saved, &clock)
		if effect := append(result.Taints, corev1.Taint{})[0].Effect; saved.State != step.state || result.MaxPods != step.maxPods || effect != step.effect {
			t.Fatalf("it is in %q with maxPods %d and the effect %q, want %+v", saved.State, result.MaxPods, effect, step)
		}
	}
}

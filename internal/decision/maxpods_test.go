package decision_test

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/decision/startup"
)

func TestDoubtAboutTheNodeRestoresMaxPods(t *testing.T) {
	for name, c := range map[string]struct {
		world func(*world)
		why   string
	}{
		"no Node, and no pod":        {func(*world) {}, ""},
		"no credentials yet":         {func(w *world) { w.seen.Connected, w.seen.NodeSource = 0, observed.Source{} }, ""},
		"no answer on the Node":      {func(w *world) { w.seen.NodeSource = observed.Source{} }, "did not say in time"},
		"no answer on its pods":      {func(w *world) { w.seen.PodSource = observed.Source{} }, "did not say in time"},
		"pods that outlive the Node": {func(w *world) { bindMany(w, 17) }, "existed before"},
	} {
		w := newWorld(t)
		w.turn()
		w.seen.Connected = w.now
		c.world(w)
		w.pass(900 * time.Millisecond)
		want := w.decide()
		if want.RestartKubelet != (c.why != "") || !strings.Contains(want.NotReduced, c.why) {
			t.Errorf("%s: RestartKubelet is %t, since %q", name, want.RestartKubelet, want.NotReduced)
		}
		launch := startup.HookInput{Configured: w.seen.Kubelet.Configured, Startable: true, Record: w.seen.Kubelet.Record}
		if flags := startup.Hook(w.cfg, launch, w.saved.Startup, w.now); flags.CorrectNode != want.RestartKubelet {
			t.Errorf("%s: the hook gives %+v", name, flags)
		}
	}
}

func bindMany(w *world, pods int) {
	for range pods {
		w.bind("work", w.id("old"))
	}
}

func TestDevicesMustReturnFromAnyRestart(t *testing.T) {
	w := newWorld(t, "ns/cni").boot()
	w.cfg.MaxPods.Ramp = []int{30}
	w.edit(func(node *corev1.Node) { node.Status.Allocatable["example.com/gpu"] = resource.MustParse("1") })
	w.seen.Drivers = map[string]bool{"dra.example.com": true}
	w.turn()
	w.startKubelet()
	w.report()
	w.runAllPods()
	w.settle()
	w.wantPhase(api.Uncapping, "resource example.com/gpu", "DRA driver dra.example.com")
	w.wantNode(configuredPods, startupKey)

	w.seen.Drivers = nil
	w.pass(time.Minute)
	w.settle()
	w.wantPhase(api.Uncapping, "DRA driver dra.example.com")
	w.seen.Drivers = map[string]bool{"dra.example.com": true}
	w.pass(w.cfg.Deadline.Optional)
	w.settle()
	w.wantPhase(api.Released, "Gave up on resource example.com/gpu.")
	w.wantEvents("Holding", "RampSkipped", "GaveUp", "Released")
}

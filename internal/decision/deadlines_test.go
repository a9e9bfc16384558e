package decision_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision/report"
	"github.com/nodeinit/nodeinit/internal/platform"
)

func TestTheOptionalDeadlineCountsFromWhenAPodCouldStart(t *testing.T) {
	behind := func(key string) (block, unblock func(*world)) {
		return func(w *world) {
				w.seen.Kubelet.Taints = []corev1.Taint{{Key: key, Effect: corev1.TaintEffectNoSchedule}}
			},
			func(w *world) { w.setTaint(key, false) }
	}
	blockByCAPI, removeCAPI := behind(platform.ClusterAPITaint)
	blockByAgent, removeAgent := behind("example.com/agent-not-ready")
	for name, c := range map[string]struct {
		block, unblock func(*world)
		blocked        time.Duration
	}{
		"a Node that is not Ready": {func(w *world) { w.notReady = true }, func(w *world) { w.notReady = false }, time.Hour},
		"Cluster API's taint":      {blockByCAPI, removeCAPI, 9 * time.Minute},
		"an agent's taint":         {blockByAgent, removeAgent, 2 * time.Minute},
		"a late label": {
			func(w *world) {
				w.seen.DaemonSets[0].Spec.Template.Spec.NodeSelector = map[string]string{"a": "b"}
				w.cfg.StableFor = 150 * time.Second
			},
			func(w *world) {
				w.edit(func(node *corev1.Node) { node.Labels = map[string]string{"a": "b"} })
				w.cfg.StableFor = 0
			}, 2 * time.Minute,
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, "ns/csi")
			w.seen.DaemonSets[0].Spec.Template.Spec.Tolerations = []corev1.Toleration{{Key: startupKey, Operator: corev1.TolerationOpExists}}
			c.block(w)
			w.boot().pass(c.blocked)
			w.settle()
			c.unblock(w)
			w.settle()
			w.pass(w.cfg.Deadline.Optional - time.Second)
			w.settle()
			w.wantPhase(api.Holding, "DaemonSet ns/csi")
			w.pass(time.Second)
			w.settle()
			w.wantPhase(api.Released, "Gave up on DaemonSet ns/csi")
		})
	}
}

func TestATaintThatNeverGoesHoldsNoNodeForGood(t *testing.T) {
	for key, after := range map[string]time.Duration{"example.com/uninitialized": 3 * time.Minute, platform.ClusterAPITaint: 10 * time.Minute} {
		w := newWorld(t)
		w.cfg.Deadline.Run = []string{"poweroff"}
		w.seen.Kubelet.Taints = []corev1.Taint{{Key: key, Effect: corev1.TaintEffectNoSchedule}}
		w.boot().pass(after - time.Second)
		w.settle()
		w.wantPhase(api.Holding, "taint "+key)
		w.pass(time.Second)
		w.settle()
		if w.wantPhase(api.Released, "Gave up on taint "+key); w.commands > 0 {
			t.Error("deadline.run ran")
		}
	}
}

func TestWarningsOfOneKindHideNoOther(t *testing.T) {
	w := newWorld(t, "ns/late")
	w.cfg.DaemonSets.CordonWindow = config.NoWindow
	for i := range 12 {
		w.addDaemonSet(fmt.Sprint("ns/intolerant-", i)).Spec.Template.Spec.Tolerations = nil
	}
	w.boot().pass(w.cfg.Deadline.Optional)
	w.settle()
	released := w.events[len(w.events)-1]
	if !slices.ContainsFunc(w.events, func(e report.Event) bool { return e.Reason == "GaveUp" }) ||
		released.Type != corev1.EventTypeWarning || strings.Count(released.Message, "ns/") != 13 {
		t.Errorf("the events are %v", w.events)
	}
}

func TestTheFleetsOverrideEnds(t *testing.T) {
	for _, c := range []struct {
		ago          time.Duration
		value, until string
		phase        api.Phase
		text         string
	}{
		{59 * time.Minute, "Release ", "", api.Released, "by the override on DaemonSet"},
		{61 * time.Minute, "release", "", api.Holding, "is ignored: it ended at 2029-12-31T23:59"},
		{61 * time.Minute, "release", "2030-01-02T00:00:00Z", api.Released, "by the override on DaemonSet"},
		{time.Minute, "release", "2029-12-31T00:00:00Z", api.Holding, "is ignored: it ended"},
		{time.Minute, "release", "tomorrow", api.Holding, "not a time"},
		{time.Minute, "hold", "", api.Holding, "only release works there"},
	} {
		w := newWorld(t, "ns/cni")
		w.overrideFleet(c.ago, c.value, c.until)
		w.boot().wantPhase(c.phase)
		if !slices.ContainsFunc(w.events, func(e report.Event) bool {
			return e.Type == corev1.EventTypeWarning && strings.Contains(e.Message, c.text)
		}) {
			t.Errorf("%+v: the events are %v", c, w.events)
		}
	}
}

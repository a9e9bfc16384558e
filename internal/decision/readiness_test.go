package decision_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision/pods"
)

func TestWhoHasTheLastWordOnReadiness(t *testing.T) {
	for name, c := range map[string]struct {
		readiness       config.Readiness
		edit            func(*world, *corev1.Pod)
		probes, prompts int
		phase           api.Phase
	}{
		"auto":                                 {config.AutoReadiness, nil, 1, 1, api.Holding},
		"kubelet":                              {config.KubeletReadiness, nil, 0, 0, api.Holding},
		"probe":                                {config.ProbeReadiness, nil, 0, 0, api.Released},
		"probe, with a container that is gone": {config.ProbeReadiness, func(w *world, _ *corev1.Pod) { clear(w.seen.Running) }, 1, 0, api.Holding},
		"auto, before kubelet's startup probe": {config.AutoReadiness, func(_ *world, pod *corev1.Pod) { pod.Status.ContainerStatuses[0].Started = new(false) }, 1, 0, api.Holding},
		"auto, before the status has the container": {config.AutoReadiness, func(w *world, pod *corev1.Pod) { w.seen.Serving[pod.UID] = []string{"newer"} }, 1, 0, api.Holding},
		"auto, prompted in this boot": {config.AutoReadiness, func(w *world, pod *corev1.Pod) {
			pod.Annotations = map[string]string{api.PromptAnnotation: w.seen.BootID}
		}, 1, 0, api.Holding},
		"auto, prompted in the last": {config.AutoReadiness, func(_ *world, pod *corev1.Pod) {
			pod.Annotations = map[string]string{api.PromptAnnotation: "earlier"}
		}, 1, 1, api.Holding},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, "ns/cni")
			w.cfg.DaemonSets.Readiness = c.readiness
			w.boot().runPod("ns/cni", false)
			pod := w.pod("ns/cni")
			if w.seen.Serving = map[types.UID][]string{pod.UID: pods.ContainerIDs(pod)}; c.edit != nil {
				c.edit(w, pod)
			}
			w.settle()
			if w.wantPhase(c.phase); len(w.want.Probing.Run) != c.probes || len(w.want.Probing.Prompt) != c.prompts {
				t.Errorf("it probes %d pods and prompts for %d", len(w.want.Probing.Run), len(w.want.Probing.Prompt))
			}
		})
	}
}

func TestHowLongAPodMustStayUp(t *testing.T) {
	lastRan := func(from, length time.Duration) func(*world, *corev1.Pod) {
		return func(w *world, pod *corev1.Pod) {
			start := w.seen.BootTime.Add(from)
			pod.Status.ContainerStatuses[0].LastTerminationState.Terminated = &corev1.ContainerStateTerminated{
				StartedAt: metav1.NewTime(start), FinishedAt: metav1.NewTime(start.Add(length)),
			}
		}
	}
	minReady := func(readyIn time.Duration) func(*world, *corev1.Pod) {
		return func(w *world, pod *corev1.Pod) {
			w.seen.DaemonSets[0].Spec.MinReadySeconds, pod.Status.Conditions[0].LastTransitionTime.Time = 20, w.wallTime().Add(readyIn)
		}
	}
	for name, c := range map[string]struct {
		edit func(*world, *corev1.Pod)
		want time.Duration
	}{
		"with a probe":          {func(*world, *corev1.Pod) {}, 0},
		"with none":             {func(_ *world, pod *corev1.Pod) { pod.Spec.Containers[0].ReadinessProbe = nil }, 3 * time.Second},
		"after a crash":         {lastRan(time.Second, 20*time.Second), 23 * time.Second},
		"after a long run":      {lastRan(time.Second, 50*time.Minute), 2 * time.Minute},
		"after a reboot":        {lastRan(-time.Hour, time.Hour), 0},
		"with minReadySeconds":  {minReady(time.Second), 21 * time.Second},
		"with a clock set back": {minReady(24 * time.Hour), 20 * time.Second},
	} {
		w := newWorld(t, "ns/plugin")
		w.cfg.DaemonSets.Require = []string{"ns/plugin"}
		w.boot().pass(time.Hour)
		w.runPod("ns/plugin", true)
		began := w.now
		c.edit(w, w.pod("ns/plugin"))
		for w.settle(); w.want.Phase != api.Released && w.want.WakeAt != 0; w.settle() {
			w.now = w.want.WakeAt
		}
		if took := w.now.Sub(began).Round(time.Second); w.want.Phase != api.Released || took != c.want {
			t.Errorf("%s: it is %s after %s, want Released after %s", name, w.want.Phase, took, c.want)
		}
	}
}

func TestTheReleaseGoesByAFreshListOfDaemonSets(t *testing.T) {
	w := newWorld(t, "ns/cni")
	w.boot().listsOnRequest = true
	w.pass(time.Minute)
	w.runAllPods()
	for !w.decide().Relist {
		w.wantNode(w.capacity(), startupKey)
		w.applyKubelet()
		w.applyNode()
		w.report()
	}
	w.addDaemonSet("ns/driver")
	w.settle()
	w.wantPhase(api.Holding, "DaemonSet ns/driver")

	t.Log("a node that may not remove its taint does not keep listing")
	w.seen.TaintWrite.Reason = "denied"
	w.runAllPods()
	w.settle()
	if w.pass(time.Minute); w.decide().Relist {
		t.Error("it lists again")
	}
}

func TestADevicePluginMeetsNoRestart(t *testing.T) {
	volume := func(path string) []corev1.Volume {
		return []corev1.Volume{{VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: path}}}}
	}
	plugins := volume("/var/lib/kubelet/device-plugins/")
	for name, c := range map[string]struct {
		arrange  func(*world)
		restored bool
	}{
		"a DaemonSet":       {func(w *world) { w.seen.DaemonSets[0].Spec.Template.Spec.Volumes = plugins }, true},
		"a pod":             {func(w *world) { w.bind("ns", "unlisted").Spec.Volumes = plugins }, true},
		"a static pod":      {func(w *world) { w.seen.Files.StaticPods = []*corev1.Pod{{Spec: corev1.PodSpec{Volumes: plugins}}} }, true},
		"only a CSI driver": {func(w *world) { w.seen.DaemonSets[0].Spec.Template.Spec.Volumes = volume("/var/lib/kubelet") }, false},
	} {
		w := newWorld(t, "ns/plugin").boot()
		if c.arrange(w); w.decide().RestartKubelet != c.restored {
			t.Errorf("%s: RestartKubelet is %t", name, w.want.RestartKubelet)
		}
	}
}

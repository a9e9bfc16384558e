package decision_test

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/decision/startup"
	"github.com/nodeinit/nodeinit/internal/platform"
	"github.com/nodeinit/nodeinit/internal/state"
)

func TestFirstBoot(t *testing.T) {
	w := newWorld(t, "ns/cni", "ns/logs").boot()
	w.wantPhase(api.Holding, "Waiting since 2030-01-01T00:00:01Z for DaemonSet ns/cni: has no pod", "DaemonSet ns/logs")
	w.wantNode(startup.DefaultStartupMaxPods, startupKey)
	w.wantImages("nodeinit:1", "cni:1", "logs:1")

	w.runAllPods()
	w.turn()
	w.turn()
	w.wantPhase(api.Uncapping, "pod capacity")
	w.wantNode(startup.DefaultStartupMaxPods, startupKey)

	w.settle()
	w.wantPhase(api.Released, "services are healthy")
	w.wantNode(configuredPods)
	w.wantEvents("Holding", "Released")
	w.now = w.want.WakeAt
	if w.settle(); w.restarts != 1 || w.want.WakeAt != 0 {
		t.Errorf("%d restarts, and a wake at %d; want 1 and none", w.restarts, w.want.WakeAt)
	}
}

func TestAfterTheRestart(t *testing.T) {
	notReduced := func(t *testing.T) *world {
		w := newWorld(t, "ns/cni").boot()
		w.runAllPods()
		w.edit(func(node *corev1.Node) { node.Status.Allocatable["example.com/gpu"] = resource.MustParse("1") })
		w.turn()
		w.report()
		return w
	}
	gpuReturns := func(w *world) {
		w.edit(func(node *corev1.Node) { node.Status.Allocatable["example.com/gpu"] = resource.MustParse("1") })
		w.turn()
	}
	t.Run("a readiness flap is waited out, and starts no new hold", func(t *testing.T) {
		w := notReduced(t)
		w.runPod("ns/cni", false)
		gpuReturns(w)
		w.wantPhase(api.Uncapping, "must be Ready again")
		w.runPod("ns/cni", true)
		w.turn()
		w.wantNode(configuredPods)
	})
	t.Run("a pod that stays unready is waited for", func(t *testing.T) {
		w := notReduced(t)
		w.runPod("ns/cni", false)
		w.turn()
		w.pass(4 * time.Second)
		gpuReturns(w)
		w.wantPhase(api.Holding, "has not passed its probe")
	})
	t.Run("a new container is", func(t *testing.T) {
		w := notReduced(t)
		clear(w.seen.Running)
		w.runPod("ns/cni", false)
		gpuReturns(w)
		w.wantNode(configuredPods, startupKey)
	})
	t.Run("a device plugin is, until the optional deadline", func(t *testing.T) {
		w := notReduced(t)
		w.settle()
		w.wantPhase(api.Uncapping, "resource example.com/gpu")
		w.pass(w.cfg.Deadline.Optional)
		w.settle()
		w.wantPhase(api.Released)
	})
}

func TestAPodThatTurnsReadyAsKubeletRestartsIsDoubted(t *testing.T) {
	const doubt = 15 * time.Second
	for name, then := range map[string]func(*world){
		"nothing more":    func(*world) {},
		"no record":       func(w *world) { w.seen.Kubelet.Record = observed.HookRecord{} },
		"no state":        func(w *world) { w.saved, w.seen.Kubelet.ReducedMaxPods = lostState(), 0 },
		"another restart": func(w *world) { w.pass(doubt - time.Second); w.startKubelet() },
		"a crash loop": func(w *world) {
			for range 10 {
				w.pass(5 * time.Second)
				w.startKubelet()
				w.turn()
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := seemsReady(t)
			then(w)
			w.now = w.seen.Kubelet.Started.Add(doubt - time.Second)
			w.settle()
			w.wantPhase(api.Holding, "may not have probed it yet")
			w.now = w.want.WakeAt
			w.settle()
			w.wantPhase(api.Released)
		})
	}
	t.Run("by a check too", func(t *testing.T) {
		w := seemsReady(t)
		w.cfg.DaemonSets.Discover = false
		w.addCheck("cni", config.Report).DaemonSet = &config.DaemonSetCheck{Name: "ns/cni"}
		w.settle()
		w.wantPhase(api.Holding, "check cni", "may not have probed it yet")
		w.pass(doubt)
		w.settle()
		w.wantPhase(api.Released)
	})
	t.Run("but not again once it has been probed", func(t *testing.T) {
		w := seemsReady(t)
		w.pass(doubt)
		w.startKubelet()
		w.settle()
		w.wantPhase(api.Released)
	})
}

// seemsReady has a pod with a probe period of 10 s, which failed its probe until kubelet was restarted.
func seemsReady(t *testing.T) *world {
	w := newWorld(t, "ns/cni").boot()
	w.runProbedPod("ns/cni", false)
	w.pass(time.Minute)
	w.startKubelet()
	w.changeReadiness("ns/cni", true)
	w.turn()
	return w
}

func TestStableForIsMeasuredInTime(t *testing.T) {
	w := newWorld(t, "ns/a")
	w.cfg.StableFor = 10 * time.Second
	w.boot().runAllPods()
	w.settle()
	w.pass(9 * time.Second)
	w.runPod("ns/a", false)
	w.turn()
	w.runPod("ns/a", true)
	w.turn()
	w.pass(9 * time.Second)
	w.settle()
	w.wantPhase(api.Holding, "must go on passing for 10s")
	w.now = w.want.WakeAt
	w.settle()
	w.wantPhase(api.Released)
}

func TestWhichDaemonSetsAreWaitedFor(t *testing.T) {
	intolerant := func(spec *corev1.PodSpec) { spec.Tolerations = nil }
	elsewhere := func(spec *corev1.PodSpec) { spec.NodeSelector = map[string]string{"pool": "other"} }
	for name, c := range map[string]struct {
		rules config.DaemonSets
		edit  func(*corev1.PodSpec)
		phase api.Phase
		text  string
	}{
		"discovered":                 {config.DaemonSets{Discover: true}, nil, api.Holding, "ns/x: has no pod"},
		"discovery off":              {config.DaemonSets{}, nil, api.Released, ""},
		"ignored":                    {config.DaemonSets{Discover: true, Ignore: []string{"ns/*"}}, nil, api.Released, ""},
		"required":                   {config.DaemonSets{Require: []string{"ns/x"}}, nil, api.Holding, "ns/x"},
		"required elsewhere":         {config.DaemonSets{Require: []string{"ns/x"}}, elsewhere, api.Released, ""},
		"required but absent":        {config.DaemonSets{Require: []string{"ns/y"}}, nil, api.Holding, "ns/y: does not exist"},
		"intolerant":                 {config.DaemonSets{Discover: true}, intolerant, api.Holding, "ns/x: does not tolerate the taint, and "},
		"intolerant, with no window": {config.DaemonSets{Discover: true, CordonWindow: config.NoWindow}, intolerant, api.Released, "do not tolerate the taint: ns/x"},
		"required intolerant":        {config.DaemonSets{Require: []string{"ns/x"}, CordonWindow: config.NoWindow}, intolerant, api.Holding, "{key: " + status + ", operator: Exists}"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.cfg.DaemonSets = c.rules
			if ds := w.addDaemonSet("ns/x"); c.edit != nil {
				c.edit(&ds.Spec.Template.Spec)
			}
			w.boot().wantPhase(c.phase, c.text)
		})
	}
}

func TestAPodProvesADaemonSetThatIsNotListedYet(t *testing.T) {
	w := newWorld(t, "ns/a").boot()
	w.runAllPods()
	w.runPod("ns/new", false)
	w.settle()
	w.wantPhase(api.Holding, "DaemonSet ns/new")
}

func TestDeadlines(t *testing.T) {
	held := func(t *testing.T, then config.Then) *world {
		w := newWorld(t, "ns/cni", "ns/logs")
		w.cfg.DaemonSets.Require, w.cfg.Deadline.Then, w.cfg.Deadline.Run = []string{"ns/cni"}, then, []string{"poweroff"}
		return w.boot()
	}
	t.Run("optional", func(t *testing.T) {
		w := held(t, config.ThenHold)
		w.runPod("ns/cni", true)
		w.settle()
		w.pass(w.cfg.Deadline.Optional)
		w.settle()
		w.wantPhase(api.Released, "Released after 3m0s. Gave up on DaemonSet ns/logs")
		w.wantEvents("Holding", "GaveUp", "Released")
	})
	t.Run("required, then hold", func(t *testing.T) {
		w := held(t, config.ThenHold)
		w.pass(time.Hour)
		w.settle()
		w.wantPhase(api.Holding, "ns/cni")
		w.wantEvents("Holding", "GaveUp", "DeadlineExceeded")
		if w.commands != 1 {
			t.Errorf("the command ran %d times", w.commands)
		}
	})
	t.Run("required, then release", func(t *testing.T) {
		w := held(t, config.ThenRelease)
		w.pass(time.Hour)
		w.settle()
		w.wantPhase(api.Released, "at the deadline of 10m0s, without waiting for DaemonSet ns/cni")
		w.wantNode(configuredPods)
	})
	t.Run("a stepped clock moves none", func(t *testing.T) {
		w := held(t, config.ThenRelease)
		due := w.decide().WakeAt
		w.seen.BootTime = w.seen.BootTime.AddDate(1, 0, 0)
		w.settle()
		if w.wantPhase(api.Holding, "Waiting since 2031"); w.want.WakeAt != due {
			t.Errorf("the deadline moved from %d to %d", due, w.want.WakeAt)
		}
	})
	t.Run("a late start looks first", func(t *testing.T) {
		w := held(t, config.ThenHold)
		w.runAllPods()
		w.pass(time.Hour)
		w.seen.PodSource = observed.Source{}
		w.turn()
		w.seen.PodSource.Current = true
		w.settle()
		if w.wantPhase(api.Released); w.commands != 0 {
			t.Error("the command ran on a healthy node")
		}
	})
	t.Run("the command spares a node that may be at work", func(t *testing.T) {
		for name, doubt := range map[string]func(*world){
			"the Node cannot be read": func(w *world) { w.seen.NodeSource = observed.Source{Problem: api.Problem{Reason: "refused"}} },
			"the state was lost":      func(w *world) { w.saved.Startup = w.saved.Startup.AfterLoss() },
			"it is being released":    func(w *world) { w.annotate(api.OverrideRelease) },
		} {
			w := held(t, config.ThenHold)
			doubt(w)
			w.pass(time.Hour)
			if w.decide(); w.commands != 0 {
				t.Errorf("the command ran though %s", name)
			}
		}
	})
	t.Run("the command spares a node whose fault is passing", func(t *testing.T) {
		down := observed.Source{Problem: api.Problem{Reason: "cannot be reached"}}
		for name, fault := range map[string]func(*world){
			"the end of an outage": func(w *world) {
				w.seen.NodeSource, w.seen.PodSource = down, down
				w.decide()
				w.pass(time.Hour)
				w.seen.NodeSource = observed.Source{Current: true}
			},
			"the end of a hold": func(w *world) {
				w.annotate(api.OverrideHold)
				w.decide()
				w.pass(time.Hour)
				w.annotate("")
			},
		} {
			w := held(t, config.ThenHold)
			fault(w)
			w.decide()
			w.pass(time.Minute)
			if w.decide(); w.commands != 0 {
				t.Errorf("the command ran at %s", name)
			}
			w.now = w.want.WakeAt
			if w.decide(); w.commands != 1 {
				t.Errorf("the command did not run for a fault that outlasted %s", name)
			}
		}
	})
	t.Run("a pass that does not last for stableFor does not put the command off", func(t *testing.T) {
		w := held(t, config.ThenHold)
		w.cfg.StableFor = 30 * time.Second
		for i := range 150 {
			w.pass(5 * time.Second)
			w.runPod("ns/cni", i%12 == 0)
			w.turn()
		}
		if w.commands != 1 {
			t.Errorf("the command ran %d times", w.commands)
		}
	})
	t.Run("with no Node to see, the command goes by kubelet's disk", func(t *testing.T) {
		for podsCame, want := range map[bool]int{false: 1, true: 0} {
			w := newWorld(t)
			w.cfg.Deadline.Run = []string{"poweroff"}
			w.seen.NodeSource, w.seen.PodsOnDisk = observed.Source{Problem: api.Problem{Reason: "refused"}}, podsCame
			w.turn()
			w.turn()
			w.pass(time.Hour)
			if w.turn(); w.commands != want {
				t.Errorf("with pods on disk %t, it ran %d times", podsCame, w.commands)
			}
		}
	})
	t.Run("a kubelet that crashes until kubeadm join starts no clock", func(t *testing.T) {
		w := newWorld(t)
		w.seen.Kubelet.Running, w.seen.Kubelet.Startable = true, false
		if since := w.decide().WakeAt; since != 0 {
			t.Errorf("there is a deadline at %d", since)
		}
	})
	t.Run("a failed list is never given up", func(t *testing.T) {
		w := newWorld(t)
		w.seen.DaemonSetSource = observed.Source{Problem: api.Problem{Reason: "forbidden", Fix: "apply"}}
		w.boot().pass(time.Hour)
		w.settle()
		w.wantPhase(api.Holding, "DaemonSets: forbidden (apply)")
	})
}

func TestAKeyThatTheConfigNoLongerNamesIsRemoved(t *testing.T) {
	w := newWorld(t, "ns/cni")
	w.cfg.Taint.Key = api.StartupTaintPrefix + "old"
	w.boot()
	w.cfg.Taint.Key = api.StartupTaintPrefix + "new"
	w.release().wantNode(configuredPods)
}

func TestMaxPodsMakesRoom(t *testing.T) {
	services := func(count int) (keys []string) {
		for i := range count {
			keys = append(keys, fmt.Sprint("ns/s", i))
		}
		return keys
	}
	t.Run("it is kept while the services fit", func(t *testing.T) {
		newWorld(t, services(15)...).boot().wantNode(16, startupKey)
	})
	t.Run("it is raised for them", func(t *testing.T) {
		newWorld(t, services(16)...).boot().wantNode(16+1+2, startupKey)
	})
	t.Run("but not above the configured value", func(t *testing.T) {
		newWorld(t, services(108)...).boot().wantNode(configuredPods, startupKey)
	})
	t.Run("it is restored when others have filled it", func(t *testing.T) {
		w := newWorld(t, "ns/cni").boot()
		for range 15 {
			w.bind("work", w.id("tolerant"))
		}
		w.settle()
		w.wantNode(configuredPods, startupKey)
		w.wantEvents("Holding", "CapDropped")
	})
}

func TestReboot(t *testing.T) {
	w := newWorld(t, "ns/cni").release()
	w.reboot()
	w.turn()
	w.wantNode(configuredPods, status)
	w.settle()
	w.wantPhase(api.Holding, "is reported Ready, but its containers are not running")
	w.runAllPods()
	w.settle()
	w.wantPhase(api.Released)
	w.wantNode(configuredPods)
}

func TestUntaintedNodes(t *testing.T) {
	t.Run("a running one is adopted", func(t *testing.T) {
		w := newWorld(t, "ns/broken")
		w.seen.Kubelet.Running = true
		w.report()
		w.settle()
		w.wantNode(configuredPods)
		w.wantEvents("Adopted")
	})
	t.Run("one that slipped past the hook is held", func(t *testing.T) {
		w := newWorld(t, "ns/cni")
		w.decide()
		w.pass(time.Second)
		w.seen.Kubelet.Running, w.seen.Kubelet.Started = true, w.now
		w.report()
		w.settle()
		w.wantEvents("RegisteredUntainted", "Holding")
		w.wantNode(configuredPods, status)
		w.release().wantNode(configuredPods)
	})
	t.Run("a new machine under an old Node loses its reduction", func(t *testing.T) {
		w := newWorld(t, "ns/cni").release()
		w.reboot()
		w.saved, w.podsOnDisk = state.Saved{}, 0
		w.settle()
		w.wantPhase(api.Holding)
		w.wantNode(configuredPods, status)
	})
	t.Run("a taint removed by hand restores maxPods", func(t *testing.T) {
		w := newWorld(t, "ns/cni").boot()
		w.setTaint(startupKey, false)
		w.settle()
		w.wantNode(configuredPods)
		w.wantEvents("Holding", "ReleasedEarly")
	})
}

func TestOverrides(t *testing.T) {
	w := newWorld(t, "ns/cni").boot()
	w.annotate(api.OverrideHold)
	w.runAllPods()
	w.settle()
	w.wantPhase(api.Holding, "kubectl annotate node n1 nodeinit/override-")

	w.runPod("ns/cni", false)
	w.annotate(api.OverrideRelease)
	w.settle()
	w.wantPhase(api.Released, "by the override on the Node")
	if len(w.seen.Node.Annotations) > 0 {
		t.Error("the override is still there")
	}

	w.annotate(api.OverrideHold)
	w.settle()
	w.wantNode(configuredPods, status)
	w.annotate("")
	w.settle()
	w.wantNode(configuredPods)

	w = newWorld(t, "ns/cni").boot()
	w.overrideFleet(time.Minute, api.OverrideRelease, "")
	w.settle()
	w.wantPhase(api.Released, "by the override on DaemonSet kube-system/nodeinit")
}

func TestObserveOnlyReports(t *testing.T) {
	w := newWorld(t, "ns/cni")
	w.cfg.Mode = config.Observe
	w.boot().wantPhase(api.Starting, "Only observing", "ns/cni")
	w.wantNode(configuredPods)
	w.release().reboot()
	w.annotate(api.OverrideHold)
	w.settle()
	if w.wantNode(configuredPods); w.restarts != 0 {
		t.Error("kubelet was restarted")
	}

	w = newWorld(t, "ns/cni").boot()
	w.cfg.Mode = config.Observe
	w.settle()
	w.wantNode(configuredPods)
}

func TestKarpenter(t *testing.T) {
	unregistered := corev1.Taint{Key: platform.KarpenterTaint, Effect: corev1.TaintEffectNoExecute}
	w := newWorld(t, "ns/cni")
	w.seen.Kubelet.Platforms, w.seen.Kubelet.Taints = platform.Karpenter, []corev1.Taint{unregistered}
	w.boot().wantPhase(api.Starting, "NodePool's startupTaints")
	w.wantNode(configuredPods, platform.KarpenterTaint)

	w = newWorld(t, "ns/cni")
	w.seen.Kubelet.Platforms, w.seen.Kubelet.Taints = platform.Karpenter, []corev1.Taint{unregistered, {Key: startupKey, Effect: corev1.TaintEffectNoSchedule}}
	w.boot().runAllPods()
	w.settle()
	w.wantPhase(api.Holding, "Karpenter: has not registered")
	w.wantNode(configuredPods, platform.KarpenterTaint, startupKey)
	w.setTaint(platform.KarpenterTaint, false)
	w.edit(func(node *corev1.Node) { node.Labels = map[string]string{"karpenter.sh/registered": "true"} })
	w.settle()
	w.setTaint(startupKey, true)
	w.settle()
	w.wantNode(configuredPods)
}

func TestWhoStartsKubelet(t *testing.T) {
	for name, c := range map[string]struct {
		start   config.Start
		kubelet observed.Kubelet
		stage   startup.LaunchStage
		want    bool
	}{
		"auto":                   {config.StartAuto, observed.Kubelet{Loaded: true, Startable: true}, "", true},
		"auto, files missing":    {config.StartAuto, observed.Kubelet{Loaded: true}, "", false},
		"auto, files just there": {config.StartAuto, observed.Kubelet{Loaded: true, Startable: true}, startup.FilesMissing, false},
		"auto, nodeadm":          {config.StartAuto, observed.Kubelet{Loaded: true, Startable: true, Bootstrapper: "nodeadm"}, "", false},
		"always, nodeadm":        {config.StartAlways, observed.Kubelet{Loaded: true, Bootstrapper: "nodeadm"}, "", true},
		"never":                  {config.StartNever, observed.Kubelet{Loaded: true, Startable: true}, "", false},
		"stopped by someone":     {config.StartAlways, observed.Kubelet{Loaded: true, Startable: true}, startup.KubeletStarted, false},
	} {
		w := newWorld(t)
		w.cfg.Kubelet.Start, w.seen.Kubelet, w.saved.Startup.Launch.Stage = c.start, c.kubelet, c.stage
		if got := w.decide(); got.StartKubelet != c.want {
			t.Errorf("%s: StartKubelet is %t", name, got.StartKubelet)
		}
	}
}

func TestPodsAreExplained(t *testing.T) {
	waiting := func(reason, message string) corev1.ContainerState {
		return corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason, Message: message}}
	}
	crashed := corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: 137, Reason: "OOMKilled"}}
	for text, container := range map[string]corev1.ContainerStatus{
		"cannot pull the image x:1":            {State: waiting("ImagePullBackOff", "Back-off")},
		"ended with exit code 137 (OOMKilled":  {State: waiting("CrashLoopBackOff", ""), LastTerminationState: crashed},
		`container main: secret "s" not found`: {State: waiting("CreateContainerConfigError", `secret "s" not found`)},
		"is starting":                          {State: waiting("ContainerCreating", "")},
	} {
		w := newWorld(t, "ns/x").boot()
		w.runPod("ns/x", false)
		container.Name, container.Image = "main", "x:1"
		w.pod("ns/x").Status.ContainerStatuses[0] = container
		w.turn()
		w.wantPhase(api.Holding, text)
	}
}

package gate_test

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/gate"
	"github.com/nodeinit/nodeinit/internal/plan"
)

func TestFirstBoot(t *testing.T) {
	w := newWorld(t, "ns/cni", "ns/logs").boot()
	w.wantPhase(gate.Holding, "Waiting since 2030-01-01T00:00:01Z for DaemonSet ns/cni: has no pod", "DaemonSet ns/logs")
	w.wantNode(plan.UnknownCap, startup)
	w.wantImages("nodeinit:1", "cni:1", "logs:1")

	w.runAllPods()
	w.turn()
	w.turn()
	w.wantPhase(gate.Uncapping, "pod capacity")
	w.wantNode(plan.UnknownCap, startup)

	w.settle()
	w.wantPhase(gate.Released, "services are healthy")
	w.wantNode(vendorPods)
	w.wantEvents("Holding", "Released")
	w.now = w.want.WakeAt
	if w.settle(); w.restarts != 1 || w.want.WakeAt != 0 {
		t.Errorf("%d restarts, and a wake at %d; want 1 and none", w.restarts, w.want.WakeAt)
	}
}

func TestAfterTheRestart(t *testing.T) {
	uncapped := func(t *testing.T) *world {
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
	t.Run("a blip is not waited for", func(t *testing.T) {
		w := uncapped(t)
		w.runPod("ns/cni", false)
		gpuReturns(w)
		w.wantNode(vendorPods)
	})
	t.Run("a pod that stays unready is", func(t *testing.T) {
		w := uncapped(t)
		w.runPod("ns/cni", false)
		w.turn()
		w.pass(4 * time.Second)
		gpuReturns(w)
		w.wantPhase(gate.Holding, "has not passed its probe")
	})
	t.Run("a new container is", func(t *testing.T) {
		w := uncapped(t)
		clear(w.seen.Running)
		w.runPod("ns/cni", false)
		gpuReturns(w)
		w.wantNode(vendorPods, startup)
	})
	t.Run("a device plugin is, until the optional deadline", func(t *testing.T) {
		w := uncapped(t)
		w.settle()
		w.wantPhase(gate.Uncapping, "resource example.com/gpu")
		w.pass(w.cfg.Deadline.Optional)
		w.settle()
		w.wantPhase(gate.Released)
	})
}

func TestAPodThatTurnsReadyAsKubeletRestartsIsDoubted(t *testing.T) {
	const doubt = 15 * time.Second
	for name, then := range map[string]func(*world){
		"nothing more":    func(*world) {},
		"no record":       func(w *world) { w.seen.Kubelet.Record = gate.Record{} },
		"no state":        func(w *world) { w.saved, w.seen.Kubelet.Cap = gate.Saved{}.AfterLoss(), 0 },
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
			w.wantPhase(gate.Holding, "may not have probed it yet")
			w.now = w.want.WakeAt
			w.settle()
			w.wantPhase(gate.Released)
		})
	}
	t.Run("by a check too", func(t *testing.T) {
		w := seemsReady(t)
		w.cfg.DaemonSets.Discover = false
		w.addCheck("cni", config.Report).DaemonSet = &config.DaemonSetCheck{Name: "ns/cni"}
		w.attempt("cni", passed, passed, passed)
		w.wantPhase(gate.Holding, "check cni", "may not have probed it yet")
		w.pass(doubt)
		w.attempt("cni", passed, passed)
		w.wantPhase(gate.Released)
	})
	t.Run("but not again once it has been probed", func(t *testing.T) {
		w := seemsReady(t)
		w.pass(doubt)
		w.startKubelet()
		w.settle()
		w.wantPhase(gate.Released)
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
	w.wantPhase(gate.Holding, "must go on passing for 10s")
	w.now = w.want.WakeAt
	w.settle()
	w.wantPhase(gate.Released)
}

func TestWhichDaemonSetsAreWaitedFor(t *testing.T) {
	intolerant := func(spec *corev1.PodSpec) { spec.Tolerations = nil }
	elsewhere := func(spec *corev1.PodSpec) { spec.NodeSelector = map[string]string{"pool": "other"} }
	for name, c := range map[string]struct {
		rules config.DaemonSets
		edit  func(*corev1.PodSpec)
		phase gate.Phase
		text  string
	}{
		"discovered":          {config.DaemonSets{Discover: true}, nil, gate.Holding, "ns/x: has no pod"},
		"discovery off":       {config.DaemonSets{}, nil, gate.Released, ""},
		"ignored":             {config.DaemonSets{Discover: true, Ignore: []string{"ns/*"}}, nil, gate.Released, ""},
		"required":            {config.DaemonSets{Require: []string{"ns/x"}}, nil, gate.Holding, "ns/x"},
		"required elsewhere":  {config.DaemonSets{Require: []string{"ns/x"}}, elsewhere, gate.Released, ""},
		"required but absent": {config.DaemonSets{Require: []string{"ns/y"}}, nil, gate.Holding, "ns/y: does not exist"},
		"intolerant":          {config.DaemonSets{Discover: true}, intolerant, gate.Released, "do not tolerate the taint: ns/x"},
		"required intolerant": {config.DaemonSets{Require: []string{"ns/x"}}, intolerant, gate.Holding, "{key: " + status + ", operator: Exists}"},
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
	w.wantPhase(gate.Holding, "DaemonSet ns/new")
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
		w.wantPhase(gate.Released, "Released after 3m0s. Gave up on DaemonSet ns/logs")
		w.wantEvents("Holding", "GaveUp", "Released")
	})
	t.Run("required, then hold", func(t *testing.T) {
		w := held(t, config.ThenHold)
		w.pass(time.Hour)
		w.settle()
		w.wantPhase(gate.Holding, "ns/cni")
		w.wantEvents("Holding", "GaveUp", "DeadlineExceeded")
		if w.commands != 1 {
			t.Errorf("the command ran %d times", w.commands)
		}
	})
	t.Run("required, then release", func(t *testing.T) {
		w := held(t, config.ThenRelease)
		w.pass(time.Hour)
		w.settle()
		w.wantPhase(gate.Released, "at the deadline of 10m0s, without waiting for DaemonSet ns/cni")
		w.wantNode(vendorPods)
	})
	t.Run("a stepped clock moves none", func(t *testing.T) {
		w := held(t, config.ThenRelease)
		due := w.decide().WakeAt
		w.seen.BootTime = w.seen.BootTime.AddDate(1, 0, 0)
		w.settle()
		if w.wantPhase(gate.Holding, "Waiting since 2031"); w.want.WakeAt != due {
			t.Errorf("the deadline moved from %d to %d", due, w.want.WakeAt)
		}
	})
	t.Run("a late start looks first", func(t *testing.T) {
		w := held(t, config.ThenHold)
		w.runAllPods()
		w.pass(time.Hour)
		w.seen.PodSource = gate.Source{}
		w.turn()
		w.seen.PodSource.Current = true
		w.settle()
		if w.wantPhase(gate.Released); w.commands != 0 {
			t.Error("the command ran on a healthy node")
		}
	})
	t.Run("the command spares a node that may be at work", func(t *testing.T) {
		for name, doubt := range map[string]func(*world){
			"the Node cannot be read": func(w *world) { w.seen.NodeSource = gate.Source{Problem: gate.Problem{Reason: "refused"}} },
			"the state was lost":      func(w *world) { w.saved = w.saved.AfterLoss() },
			"it is being released":    func(w *world) { w.annotate(gate.OverrideRelease) },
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
		down := gate.Source{Problem: gate.Problem{Reason: "cannot be reached"}}
		for name, fault := range map[string]func(*world){
			"the end of an outage": func(w *world) {
				w.seen.NodeSource, w.seen.PodSource = down, down
				w.decide()
				w.pass(time.Hour)
				w.seen.NodeSource = gate.Source{Current: true}
			},
			"the end of a hold": func(w *world) {
				w.annotate(gate.OverrideHold)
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
			w.seen.NodeSource, w.seen.PodsCame = gate.Source{Problem: gate.Problem{Reason: "refused"}}, podsCame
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
		if since := w.decide().Saved.Boot.Round.Since; since != 0 {
			t.Errorf("the deadlines count from %d", since)
		}
	})
	t.Run("a failed list is never given up", func(t *testing.T) {
		w := newWorld(t)
		w.seen.DaemonSetSource = gate.Source{Problem: gate.Problem{Reason: "forbidden", Fix: "apply"}}
		w.boot().pass(time.Hour)
		w.settle()
		w.wantPhase(gate.Holding, "DaemonSets: forbidden (apply)")
	})
}

func TestAKeyThatTheConfigNoLongerNamesIsLifted(t *testing.T) {
	w := newWorld(t, "ns/cni")
	w.cfg.Taint.Key = config.StartupTaintPrefix + "old"
	w.boot()
	w.cfg.Taint.Key = config.StartupTaintPrefix + "new"
	w.release().wantNode(vendorPods)
}

func TestCapMakesRoom(t *testing.T) {
	services := func(count int) (keys []string) {
		for i := range count {
			keys = append(keys, fmt.Sprint("ns/s", i))
		}
		return keys
	}
	t.Run("it is kept while the services fit", func(t *testing.T) {
		newWorld(t, services(15)...).boot().wantNode(16, startup)
	})
	t.Run("it is raised for them", func(t *testing.T) {
		newWorld(t, services(16)...).boot().wantNode(16+1+2, startup)
	})
	t.Run("but not above the vendor's", func(t *testing.T) {
		newWorld(t, services(108)...).boot().wantNode(vendorPods, startup)
	})
	t.Run("it is dropped when others have filled it", func(t *testing.T) {
		w := newWorld(t, "ns/cni").boot()
		for range 15 {
			w.bind("work", w.id("tolerant"))
		}
		w.settle()
		w.wantNode(vendorPods, startup)
		w.wantEvents("Holding", "CapDropped")
	})
}

func TestReboot(t *testing.T) {
	w := newWorld(t, "ns/cni").release()
	w.reboot()
	w.turn()
	w.wantNode(vendorPods, status)
	w.settle()
	w.wantPhase(gate.Holding, "is reported Ready, but its containers are not running")
	w.runAllPods()
	w.settle()
	w.wantPhase(gate.Released)
	w.wantNode(vendorPods)
}

func TestUntaintedNodes(t *testing.T) {
	t.Run("a running one is adopted", func(t *testing.T) {
		w := newWorld(t, "ns/broken")
		w.seen.Kubelet.Running = true
		w.report()
		w.settle()
		w.wantNode(vendorPods)
		w.wantEvents("Adopted")
	})
	t.Run("one that slipped past the hook is held", func(t *testing.T) {
		w := newWorld(t, "ns/cni")
		w.decide()
		w.seen.Kubelet.Running = true
		w.report()
		w.settle()
		w.wantEvents("RegisteredUntainted", "Holding")
		w.wantNode(vendorPods, status)
		w.release().wantNode(vendorPods)
	})
	t.Run("a new machine under an old Node loses its cap", func(t *testing.T) {
		w := newWorld(t, "ns/cni").release()
		w.reboot()
		w.saved, w.podsOnDisk = gate.Saved{}, 0
		w.settle()
		w.wantPhase(gate.Holding)
		w.wantNode(vendorPods, status)
	})
	t.Run("a taint removed by hand takes the cap with it", func(t *testing.T) {
		w := newWorld(t, "ns/cni").boot()
		w.setTaint(startup, false)
		w.settle()
		w.wantNode(vendorPods)
		w.wantEvents("Holding", "ReleasedEarly")
	})
}

func TestOverrides(t *testing.T) {
	w := newWorld(t, "ns/cni").boot()
	w.annotate(gate.OverrideHold)
	w.runAllPods()
	w.settle()
	w.wantPhase(gate.Holding, "kubectl annotate node n1 nodeinit/override-")

	w.runPod("ns/cni", false)
	w.annotate(gate.OverrideRelease)
	w.settle()
	w.wantPhase(gate.Released, "by the override on the Node")
	if len(w.seen.Node.Annotations) > 0 {
		t.Error("the override is still there")
	}

	w.annotate(gate.OverrideHold)
	w.settle()
	w.wantNode(vendorPods, status)
	w.annotate("")
	w.settle()
	w.wantNode(vendorPods)

	w = newWorld(t, "ns/cni").boot()
	w.overrideFleet(time.Minute, gate.OverrideRelease, "")
	w.settle()
	w.wantPhase(gate.Released, "by the override on DaemonSet kube-system/nodeinit")
}

func TestObserveOnlyReports(t *testing.T) {
	w := newWorld(t, "ns/cni")
	w.cfg.Mode = config.Observe
	w.boot().wantPhase(gate.Starting, "Only observing", "ns/cni")
	w.wantNode(vendorPods)
	w.release().reboot()
	w.annotate(gate.OverrideHold)
	w.settle()
	if w.wantNode(vendorPods); w.restarts != 0 {
		t.Error("kubelet was restarted")
	}

	w = newWorld(t, "ns/cni").boot()
	w.cfg.Mode = config.Observe
	w.settle()
	w.wantNode(vendorPods)
}

func TestKarpenter(t *testing.T) {
	unregistered := corev1.Taint{Key: plan.KarpenterTaint, Effect: corev1.TaintEffectNoExecute}
	w := newWorld(t, "ns/cni")
	w.seen.Kubelet.Karpenter, w.seen.Kubelet.Taints = true, []corev1.Taint{unregistered}
	w.boot().wantPhase(gate.Starting, "NodePool's startupTaints")
	w.wantNode(vendorPods, plan.KarpenterTaint)

	w = newWorld(t, "ns/cni")
	w.seen.Kubelet.Karpenter, w.seen.Kubelet.Taints = true, []corev1.Taint{unregistered, {Key: startup, Effect: corev1.TaintEffectNoSchedule}}
	w.boot().runAllPods()
	w.settle()
	w.wantPhase(gate.Holding, "Karpenter: has not registered")
	w.wantNode(vendorPods, plan.KarpenterTaint, startup)
	w.setTaint(plan.KarpenterTaint, false)
	w.edit(func(node *corev1.Node) { node.Labels = map[string]string{"karpenter.sh/registered": "true"} })
	w.settle()
	w.setTaint(startup, true)
	w.settle()
	w.wantNode(vendorPods)
}

func TestWhoStartsKubelet(t *testing.T) {
	for name, c := range map[string]struct {
		start   config.Start
		kubelet gate.Kubelet
		saved   gate.Boot
		want    bool
	}{
		"auto":                   {config.StartAuto, gate.Kubelet{Loaded: true, Startable: true}, gate.Boot{}, true},
		"auto, files missing":    {config.StartAuto, gate.Kubelet{Loaded: true}, gate.Boot{}, false},
		"auto, files just there": {config.StartAuto, gate.Kubelet{Loaded: true, Startable: true}, gate.Boot{FilesMissed: true}, false},
		"auto, nodeadm":          {config.StartAuto, gate.Kubelet{Loaded: true, Startable: true, Bootstrapper: "nodeadm"}, gate.Boot{}, false},
		"always, nodeadm":        {config.StartAlways, gate.Kubelet{Loaded: true, Bootstrapper: "nodeadm"}, gate.Boot{}, true},
		"never":                  {config.StartNever, gate.Kubelet{Loaded: true, Startable: true}, gate.Boot{}, false},
		"stopped by someone":     {config.StartAlways, gate.Kubelet{Loaded: true, Startable: true}, gate.Boot{KubeletStarted: true}, false},
	} {
		cfg := config.Default()
		cfg.Kubelet.Start = c.start
		if got := gate.Decide(cfg, gate.Observed{Kubelet: c.kubelet}, gate.Saved{Boot: c.saved}, gate.Instant(time.Minute)); got.StartKubelet != c.want {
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
		w.wantPhase(gate.Holding, text)
	}
}

package e2e

import (
	"fmt"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/nodeinit/nodeinit/test/lab/history"
)

func TestRequiredHoldsAndDiscoveredIsGivenUp(t *testing.T) {
	s := newScenario(t)
	cni, logs := s.service("cni", unready), s.service("logs", unready, notAwaited)
	crowd := s.crowd(2)
	n := s.boot(withConfig(fmt.Sprintf(`
daemonSets: {require: [%s]}
deadline: {optional: 5s, required: 10s, run: [mktemp, "/run/deadline $HOME.XXX"]}`, cni.ID())))

	n.wantEvent("GaveUp", logs.ID())
	n.wantEvent("DeadlineExceeded", cni.ID())
	n.wantHeld("Waiting since", "DaemonSet "+cni.ID(), "has not passed its probe", "kubectl -n "+s.name+" logs")
	crowd.wantPending()
	n.run("systemctl", "restart", "nodeinit")

	cni.setReady(n, true)
	n.wantReleased("Gave up on DaemonSet " + logs.ID())
	crowd.wantRunning()
	ran := n.run("find", "/run", "-maxdepth", "1", "-name", "deadline $HOME.*", "-printf", "x")
	must(t, unless(ran == "x", "deadline.run ran %d times", len(ran)))
}

func TestReleaseAtTheDeadline(t *testing.T) {
	s := newScenario(t)
	n := s.boot(withConfig("daemonSets: {require: [kube-system/absent]}\ndeadline: {required: 20s, then: release}"),
		waive("the deadline says so", history.NoEarlyRelease))
	n.wantReleased("at the deadline of 20s", "DaemonSet kube-system/absent")
}

func TestDaemonSetsThatAreNotWaitedFor(t *testing.T) {
	s := newScenario(t)
	s.service("cni")
	fluentd := s.service("fluentd", intolerant, unready)
	ignored := s.service("ignored", unready, notAwaited)
	elsewhere := s.service("elsewhere", notAwaited, edited(func(ds *appsv1.DaemonSet) { ds.Spec.Template.Spec.NodeSelector["gpu"] = "yes" }))
	n := s.boot(withConfig(fmt.Sprintf("daemonSets: {require: [%s], ignore: [%s]}\ndeadline: {optional: 10m}", elsewhere.ID(), ignored.ID())))
	n.wantEvent("DaemonSetNotTolerant", fluentd.ID(), "{key: "+history.StartupKey+", operator: Exists}")
	n.wantReleased("do not tolerate the taint: " + fluentd.ID())
}

func TestEverythingMustPassTogether(t *testing.T) {
	s := newScenario(t)
	a, b := s.service("a"), s.service("b", unready)
	n := s.boot(withConfig("stableFor: 3s"))
	a.wantReady(n, true)
	a.setReady(n, false)
	a.wantReady(n, false)
	b.setReady(n, true)
	b.wantReady(n, true)
	s.consistently("the node to be held", 4*time.Second, func() error { return unless(hasTaint(n.object(), history.StartupKey), "it is not") })
	a.setReady(n, true)
	n.wantReleased()
}

func TestOwnProbesDoNotWaitOutThePeriod(t *testing.T) {
	s := newScenario(t)
	probe := func(edit func(*corev1.PodSpec, *corev1.Container)) serviceOption {
		return edited(func(ds *appsv1.DaemonSet) {
			spec := &ds.Spec.Template.Spec
			spec.Containers[0].ReadinessProbe.PeriodSeconds = 3600
			edit(spec, &spec.Containers[0])
		})
	}
	slow := []*service{
		s.service("http", unready, notAwaited, probe(func(_ *corev1.PodSpec, c *corev1.Container) {
			c.StartupProbe = c.ReadinessProbe.DeepCopy()
			c.StartupProbe.FailureThreshold = 100
		})),
		s.service("tcp", unready, notAwaited, probe(func(spec *corev1.PodSpec, c *corev1.Container) {
			spec.HostNetwork, c.Args = false, append(c.Args, "-tcp=:80")
			c.ReadinessProbe.ProbeHandler = corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt(80)}}
		})),
	}
	byKubelet := s.service("exec", edited(func(ds *appsv1.DaemonSet) {
		ds.Spec.Template.Spec.Containers[0].ReadinessProbe.ProbeHandler = corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: []string{"/workload", "-exit=0"}}}
	}))
	n := s.boot(withConfig("daemonSets: {readiness: probe}"))
	byKubelet.wantReady(n, true)
	for _, svc := range slow {
		svc.wantReady(n, false)
		n.wantHeld(svc.ID())
		s.consistently("the node to be held", time.Second, func() error { return unless(hasTaint(n.object(), history.StartupKey), "it is not") })
		svc.setReady(n, true)
	}
	n.wantReleased("services are healthy")
}

// A kubelet before 1.35 that has just started reports every running container as ready, until it has probed it.
func TestARestartedKubeletIsNotBelievedAtOnce(t *testing.T) {
	s := newScenario(t)
	svc := s.service("cni", unready, probedEvery(3*time.Second))
	n := s.boot(withConfig("maxPods: {startup: none}"))
	for range 2 {
		svc.wantReady(n, false)
		n.run("systemctl", "restart", "kubelet")
		s.consistently("the node to be held", 5*time.Second, func() error { return unless(hasTaint(n.object(), history.StartupKey), "it is not") })
	}
	svc.setReady(n, true)
	n.wantReleased()
}

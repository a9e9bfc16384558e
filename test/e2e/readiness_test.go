package e2e

import (
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/nodeinit/nodeinit/test/lab"
)

// The recorder requires each service to be Ready in the API at the release.

func TestAPromptSparesKubeletsProbePeriod(t *testing.T) {
	const period = 40 * time.Second
	s := newScenario(t)
	n := s.boot(failingCheck, withConfig("maxPods: {startup: none}\nchecks: [{name: gate, file: {path: /gate}}]"))
	n.wantHeld("check gate")
	must(t, contains(n.readFile("/proc/"+n.unit("kubelet", "MainPID")+"/cmdline"), "--serialize-image-pulls=false"))
	n.wantStillHeld(period) // A kubelet that is younger than the period puts its first probe off at random.

	svc := s.service("agent", unready, probedEvery(period))
	svc.wantReady(n, false)
	n.fixCheck("touch", "/gate")
	n.wantStillHeld(3 * time.Second) // Kubelet probes a new container several times at first.
	svc.setReady(n, true)
	n.wantReleased("services are healthy")

	pod := svc.wantReady(n, true)
	ready := pod.Status.Conditions[slices.IndexFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady })]
	must(t, unless(ready.LastTransitionTime.Sub(pod.Status.StartTime.Time) < period, "kubelet has waited out the period: %+v", pod.Status))
	aboutPods := slices.DeleteFunc(n.requests("nodeinit/"), func(r lab.AuditEvent) bool { return r.ObjectRef.Name != pod.Name && r.ObjectRef.Resource != "services" })
	must(t, unless(len(aboutPods) == 1 && pod.Annotations["nodeinit/prompted"] == n.bootID(), "the requests were %+v", aboutPods))
}

func TestAPromptThatIsDeniedIsNotRepeated(t *testing.T) {
	s := newScenario(t)
	svc := s.service("agent", unready, probedEvery(3*time.Second), edited(func(ds *appsv1.DaemonSet) {
		ds.Spec.Template.Spec.Containers[0].ReadinessProbe.SuccessThreshold = 4
	}))
	var prompts atomic.Int32
	n := s.boot(s.withAPIFront(func(c call) {
		if c.step == "PATCH pod" {
			prompts.Add(1)
			c.refuse(http.StatusForbidden)
		} else {
			c.pass()
		}
	}))
	svc.wantReady(n, false)
	svc.setReady(n, true)
	n.wantReleased("services are healthy")
	must(t, unless(prompts.Load() == 1, "there were %d prompts", prompts.Load()))
}

func TestAPodThatKeepsCrashingIsNotHealthy(t *testing.T) {
	s := newScenario(t)
	plugin := s.service("plugin", edited(func(ds *appsv1.DaemonSet) {
		c := &ds.Spec.Template.Spec.Containers[0]
		c.Args, c.ReadinessProbe = []string{"-exit=1", "-after=1s"}, nil
	}))
	n := s.boot(withConfig("daemonSets: {require: [" + plugin.ID() + "]}\nmaxPods: {startup: none}"))
	s.eventually("the third run to end", func() error {
		must(t, unless(hasTaint(n.object(), n.want.Key()), "the node is released"))
		restarts := s.kubectl("get", "pods", "-o", "jsonpath={.items[*].status.containerStatuses[?(@.ready==false)].restartCount}")
		return unless(restarts >= "2", "there have been %q restarts", restarts)
	})
	n.wantHeld(plugin.ID(), "is crashing")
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
		n.wantStillHeld(time.Second)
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
		n.wantStillHeld(5 * time.Second)
	}
	svc.setReady(n, true)
	n.wantReleased()
}

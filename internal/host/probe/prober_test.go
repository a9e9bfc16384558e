package probe

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

const (
	ms                         = time.Millisecond
	startupPort, readinessPort = 1, 2
)

// A node stands in for the runtime and the network. Nothing is dialled.
type node struct {
	*Prober
	t     *testing.T
	epoch time.Time

	mu             sync.Mutex
	containers     []Container
	ip             string
	listErr, ipErr error
	// listTakes ignores the caller's deadline.
	listTakes, attemptTakes time.Duration
	failingPort             int
	polls, changes          int
	attempts                []string
}

func simulate(t *testing.T, story func(*node)) {
	synctest.Test(t, func(t *testing.T) {
		n := &node{t: t, epoch: time.Now(), ip: "127.0.0.2", containers: running("app-1")}
		n.Prober = New(func() {
			n.Serving() // The caller may look at once.
			n.set(func() { n.changes++ })
		})
		n.attempt = n.answer
		story(n)
	})
}

func (n *node) set(change func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	change()
}

func (n *node) Containers(context.Context) ([]Container, error) {
	n.mu.Lock()
	n.polls++
	containers, err, takes := n.containers, n.listErr, n.listTakes
	n.mu.Unlock()
	time.Sleep(takes)
	return containers, err
}

func (n *node) SandboxIP(context.Context, string) (string, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.ip, n.ipErr
}

func (n *node) answer(ctx context.Context, t target) error {
	n.mu.Lock()
	n.attempts = append(n.attempts, fmt.Sprintf("%s %s:%d", time.Since(n.epoch), t.host, t.port))
	fails, takes := t.port == n.failingPort, n.attemptTakes
	n.mu.Unlock()
	if !sleep(ctx, takes) || fails {
		return errors.New("not ready")
	}
	return nil
}

func (n *node) follow(pods ...*corev1.Pod) { n.Follow(n.t.Context(), n, pods) }

// wantAt waits until the story is so old, and checks the ids that the pod is serving with.
func (n *node) wantAt(age time.Duration, ids ...string) {
	n.t.Helper()
	time.Sleep(age - time.Since(n.epoch))
	synctest.Wait()
	if got, serving := n.Serving()["pod"]; serving != (len(ids) > 0) || !slices.Equal(got, ids) {
		n.t.Fatalf("at %s: serving is %v, want %v", age, n.Serving(), ids)
	}
}

func (n *node) wantAttempts(want ...string) {
	n.t.Helper()
	if diff := cmp.Diff(want, n.attempts); diff != "" {
		n.t.Error(diff)
	}
}

func (n *node) wantCounts(polls, changes int) {
	n.t.Helper()
	if n.polls != polls || n.changes != changes {
		n.t.Errorf("%d polls and %d changes, want %d and %d", n.polls, n.changes, polls, changes)
	}
}

// running takes ids such as app-1, for the first run of the container app.
func running(ids ...string) []Container {
	var containers []Container
	for _, id := range ids {
		name, _, _ := strings.Cut(id, "-")
		containers = append(containers, Container{id, "pod", name, "sandbox", time.Now()})
	}
	return containers
}

func podOf(containers ...corev1.Container) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{UID: "pod"}, Spec: corev1.PodSpec{Containers: containers}}
}

func app(startup, readiness *corev1.Probe) *corev1.Pod {
	return podOf(corev1.Container{Name: "app", StartupProbe: startup, ReadinessProbe: readiness})
}

func tcp(port int32) *corev1.Probe {
	return &corev1.Probe{ProbeHandler: corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt32(port)}}}
}

func reported(pod *corev1.Pod, id string, started, ready bool) *corev1.Pod {
	pod = pod.DeepCopy()
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "app", ContainerID: "containerd://" + id, Started: &started, Ready: ready}}
	return pod
}

func TestPollsEagerlyUntilAllRunAndStopsWithoutPods(t *testing.T) {
	simulate(t, func(n *node) {
		n.containers = nil
		pod := app(nil, tcp(readinessPort))
		n.follow(pod, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{UID: "other"}})
		n.wantAt(250 * ms)
		n.wantCounts(3, 0)
		n.set(func() { n.containers = running("app-1") })
		n.follow(pod)
		n.wantAt(300*ms, "app-1")
		n.follow(pod.DeepCopy())
		n.wantAt(800*ms, "app-1")
		n.follow()
		n.wantAt(time.Minute)
		n.wantCounts(6, 2)
		n.wantAttempts("300ms 127.0.0.2:2", "550ms 127.0.0.2:2", "800ms 127.0.0.2:2")
	})
}

func TestEndOfContextEndsServing(t *testing.T) {
	simulate(t, func(n *node) {
		ctx, cancel := context.WithCancel(n.t.Context())
		n.Follow(ctx, n, []*corev1.Pod{app(nil, nil)})
		n.wantAt(0, "app-1")
		cancel()
		n.wantAt(time.Minute)
		n.wantCounts(1, 2)
		n.follow(app(nil, nil))
		n.wantAt(time.Minute, "app-1")
	})
}

func TestStartupPassesOnceForEachContainer(t *testing.T) {
	simulate(t, func(n *node) {
		n.failingPort = startupPort
		n.follow(app(tcp(startupPort), tcp(readinessPort)))
		n.wantAt(100 * ms)
		n.set(func() { n.failingPort = 0 })
		n.wantAt(250*ms, "app-1")
		n.set(func() { n.failingPort = startupPort })
		n.wantAt(500*ms, "app-1")
		n.wantAttempts("0s 127.0.0.2:1", "250ms 127.0.0.2:1", "250ms 127.0.0.2:2", "500ms 127.0.0.2:2")
		n.set(func() { n.containers = running("app-2") })
		n.wantAt(750 * ms)
		n.set(func() { n.failingPort, n.attempts = 0, nil })
		n.wantAt(time.Second, "app-2")
		n.wantAttempts("1s 127.0.0.2:1", "1s 127.0.0.2:2")
	})
}

func TestKubeletsStartedStandsInForTheStartupProbe(t *testing.T) {
	simulate(t, func(n *node) {
		n.failingPort = startupPort
		pod := app(tcp(startupPort), tcp(readinessPort))
		n.follow(reported(pod, "app-1", true, false))
		n.wantAt(0, "app-1")
		n.wantAttempts("0s 127.0.0.2:2")
	})
}

func TestInitialDelay(t *testing.T) {
	for name, c := range map[string]struct{ age, want time.Duration }{
		"part has passed": {2 * time.Second, 3 * time.Second},
		"clock set back":  {-time.Hour, 5 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(n *node) {
				n.containers[0].StartedAt = time.Now().Add(-c.age)
				probe := tcp(readinessPort)
				probe.InitialDelaySeconds = 5
				n.follow(app(nil, probe))
				n.wantAt(c.want - ms)
				n.wantAt(c.want, "app-1")
			})
		})
	}
}

func TestOneFailureUndoesTheSuccessThreshold(t *testing.T) {
	simulate(t, func(n *node) {
		probe := tcp(readinessPort)
		probe.SuccessThreshold, probe.FailureThreshold = 3, 3
		n.follow(app(nil, probe))
		n.wantAt(499 * ms)
		n.wantAt(500*ms, "app-1")
		n.set(func() { n.failingPort = readinessPort })
		n.wantAt(750 * ms)
		n.set(func() { n.failingPort = 0 })
		n.wantAt(1499 * ms)
		n.wantAt(1500*ms, "app-1")
		n.wantCounts(7, 3)
	})
}

func TestSlowAttemptsTimeOutOneAtATime(t *testing.T) {
	simulate(t, func(n *node) {
		probe := tcp(readinessPort)
		probe.TimeoutSeconds = 2
		n.attemptTakes = 1950 * ms
		n.follow(app(nil, probe))
		n.wantAt(1950*ms, "app-1")
		n.set(func() { n.attemptTakes = time.Hour })
		n.wantAt(3999*ms, "app-1")
		n.wantAt(4 * time.Second)
		n.wantAttempts("0s 127.0.0.2:2", "2s 127.0.0.2:2")
	})
}

func TestNothingServesWhileTheRuntimeFails(t *testing.T) {
	simulate(t, func(n *node) {
		n.follow(app(tcp(startupPort), nil))
		n.wantAt(0, "app-1")
		n.set(func() { n.listErr, n.failingPort = errors.New("down"), startupPort })
		n.wantAt(250 * ms)
		n.set(func() { n.listErr = nil })
		n.wantAt(500*ms, "app-1")
		n.set(func() { n.listTakes = 10 * time.Second })
		n.wantAt(1749*ms, "app-1")
		n.wantAt(1750 * ms)
		n.set(func() { n.listTakes = 0 })
		n.wantAt(10750 * ms) // The late answer does not count.
		n.wantAt(10800*ms, "app-1")
	})
}

func TestWhatMustRun(t *testing.T) {
	pod := podOf(corev1.Container{Name: "app"})
	pod.Spec.InitContainers = []corev1.Container{{Name: "setup"}, {Name: "side", RestartPolicy: new(corev1.ContainerRestartPolicyAlways)}}
	all, both := running("side-1", "app-1", "debug-1"), []string{"app-1", "side-1"}
	gated := func(status corev1.ConditionStatus) func(*corev1.Pod) {
		return func(pod *corev1.Pod) {
			pod.Spec.ReadinessGates = []corev1.PodReadinessGate{{ConditionType: "gate"}}
			pod.Status.Conditions = []corev1.PodCondition{{Type: "other", Status: corev1.ConditionTrue}, {Type: "gate", Status: status}}
		}
	}
	for name, c := range map[string]struct {
		containers []Container
		edit       func(*corev1.Pod)
		want       []string
	}{
		"all":             {all, nil, both},
		"no sidecar":      {running("app-1"), nil, nil},
		"only sidecar":    {running("side-1"), nil, nil},
		"two instances":   {running("side-1", "app-1", "app-2"), nil, nil},
		"another pod's":   {append(running("side-1"), Container{ID: "x", PodUID: "other", Name: "app", SandboxID: "sandbox"}), nil, nil},
		"two sandboxes":   {append(running("side-1"), Container{ID: "x", PodUID: "pod", Name: "app", SandboxID: "old"}), nil, nil},
		"failing sidecar": {all, func(p *corev1.Pod) { p.Spec.InitContainers[1].ReadinessProbe = tcp(readinessPort) }, nil},
		"terminating":     {all, func(p *corev1.Pod) { p.DeletionTimestamp = &metav1.Time{} }, nil},
		"failed":          {all, func(p *corev1.Pod) { p.Status.Phase = corev1.PodFailed }, nil},
		"gate open":       {all, gated(corev1.ConditionTrue), both},
		"gate shut":       {all, gated(corev1.ConditionFalse), nil},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(n *node) {
				pod := pod.DeepCopy()
				if c.edit != nil {
					c.edit(pod)
				}
				n.containers, n.failingPort = c.containers, readinessPort
				n.follow(pod)
				n.wantAt(time.Second, c.want...)
			})
		})
	}
}

func TestKubeletJudgesReadinessThatCannotBeRun(t *testing.T) {
	for name, handler := range map[string]corev1.ProbeHandler{
		"exec":         {Exec: &corev1.ExecAction{Command: []string{"true"}}},
		"h2c":          {HTTPGet: &corev1.HTTPGetAction{Port: intstr.FromInt32(1), Protocol: new(corev1.HTTPProtocolHTTP2)}},
		"gRPC on TLS":  {GRPC: &corev1.GRPCAction{Port: 1, Mode: new(corev1.GRPCProbeModeTLS)}},
		"unknown kind": {},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(n *node) {
				pod := app(nil, &corev1.Probe{ProbeHandler: handler})
				n.follow(reported(pod, "app-0", true, true))
				n.wantAt(time.Second)
				n.follow(reported(pod, "app-1", true, true))
				n.wantAt(time.Second, "app-1")
				n.follow(reported(pod, "app-1", true, false))
				n.wantAt(time.Second)
				n.wantAttempts()
			})
		})
	}
}

func TestKubeletJudgesAStartThatCannotBeSeen(t *testing.T) {
	command := &corev1.ExecAction{Command: []string{"true"}}
	hook := &corev1.Lifecycle{PostStart: &corev1.LifecycleHandler{Exec: command}}
	for name, spec := range map[string]corev1.Container{
		"exec":           {StartupProbe: &corev1.Probe{ProbeHandler: corev1.ProbeHandler{Exec: command}}},
		"hook":           {Lifecycle: hook},
		"hook and probe": {Lifecycle: hook, StartupProbe: tcp(startupPort)},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(n *node) {
				spec.Name, spec.ReadinessProbe = "app", tcp(readinessPort)
				n.follow(reported(podOf(spec), "app-0", true, true))
				n.wantAt(time.Second)
				n.follow(reported(podOf(spec), "app-1", false, false))
				n.wantAt(2100 * ms)
				n.follow(reported(podOf(spec), "app-1", true, false))
				n.wantAt(2100*ms, "app-1")
				n.wantAttempts("2.1s 127.0.0.2:2")
			})
		})
	}
}

func TestAddress(t *testing.T) {
	type status = corev1.PodStatus
	same := reported(podOf(), "app-1", true, false).Status.ContainerStatuses
	for name, c := range map[string]struct {
		hostNetwork                 bool
		sandboxIP, host, port, want string
		err                         error
		status                      status
	}{
		"sandbox over a stale status": {sandboxIP: "127.0.0.2", port: "web", status: status{PodIP: "127.0.0.3"}, want: "127.0.0.2:80"},
		"sandbox without address":     {port: "web", status: status{HostIP: "127.0.0.4"}},
		"sandbox error":               {sandboxIP: "127.0.0.2", port: "web", err: errors.New("down")},
		"host network":                {hostNetwork: true, port: "81", status: status{PodIP: "127.0.0.3", HostIP: "127.0.0.4"}, want: "127.0.0.3:81"},
		"host network, only hostIP":   {hostNetwork: true, port: "web", status: status{HostIP: "127.0.0.4"}, want: "127.0.0.4:80"},
		"host network, no status":     {hostNetwork: true, port: "web"},
		"host field":                  {hostNetwork: true, host: "127.0.0.5", port: "web", want: "127.0.0.5:80"},
		"other family, stale status":  {sandboxIP: "127.0.0.2", port: "web", status: status{HostIP: "::1", PodIP: "::1"}},
		"other family":                {sandboxIP: "127.0.0.2", port: "web", status: status{HostIP: "::1", PodIP: "::1", ContainerStatuses: same}, want: "::1:80"},
		"unknown port":                {sandboxIP: "127.0.0.2", port: "metrics"},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(n *node) {
				probe := tcp(0)
				probe.TCPSocket.Host, probe.TCPSocket.Port = c.host, intstr.Parse(c.port)
				pod := app(nil, probe)
				pod.Spec.Containers[0].Ports = []corev1.ContainerPort{{Name: "web", ContainerPort: 80, HostPort: 8080}}
				pod.Spec.HostNetwork, pod.Status = c.hostNetwork, c.status
				n.ip, n.ipErr = c.sandboxIP, c.err
				n.follow(pod)
				if c.want == "" {
					n.wantAt(time.Second)
					n.wantAttempts()
					return
				}
				n.wantAt(0, "app-1")
				n.wantAttempts("0s " + c.want)
			})
		})
	}
}

func TestAnAddressThatComesLateIsUsed(t *testing.T) {
	simulate(t, func(n *node) {
		pod := app(nil, tcp(readinessPort))
		pod.Spec.HostNetwork = true
		n.follow(pod)
		n.wantAt(100 * ms)
		pod = pod.DeepCopy()
		pod.Status.HostIP = "127.0.0.4"
		n.follow(pod)
		n.wantAt(250*ms, "app-1")
	})
}

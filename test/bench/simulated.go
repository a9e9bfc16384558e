package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/nodeinit/nodeinit/internal/agent"
	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/decision/startup"
	"github.com/nodeinit/nodeinit/internal/host"
	"github.com/nodeinit/nodeinit/internal/host/kubelet"
	"github.com/nodeinit/nodeinit/internal/host/probe"
	"github.com/nodeinit/nodeinit/internal/images/pull"
	"github.com/nodeinit/nodeinit/internal/kube"
	"github.com/nodeinit/nodeinit/internal/state"
	"github.com/nodeinit/nodeinit/test/lab"
)

// A simulated node runs nodeinit's real agent. It stands in for kubelet and containerd, and unless the cluster's controllers run, for the one that gives it pods.
type simulated struct {
	name     string
	identity *rest.Config
	store    state.Store
	admin    kubernetes.Interface
	// targeting are the DaemonSets that get a pod here.
	targeting []*appsv1.DaemonSet
	traffic   *traffic
	// fail ends the benchmark.
	fail context.CancelCauseFunc

	// controllers says that the real ones create and bind its pods.
	controllers bool

	agent    *agent.Agent
	released atomic.Bool
	stop     func()

	mu      sync.Mutex
	seen    host.KubeletState
	changed func()
}

// traffic is counted on the nodes' side, since the audit log has neither sizes nor content types.
type traffic struct{ bytes, notProtobuf atomic.Int64 }

func newSimulated(c *lab.Cluster, name, dir string) (*simulated, error) {
	identity, err := c.NodeIdentity(name)
	if err != nil {
		return nil, err
	}
	n := &simulated{name: name, identity: identity, admin: c.Client, stop: func() {}}
	n.store = state.Store{RunDir: filepath.Join(dir, name, "run"), LibDir: filepath.Join(dir, name, "lib"), MachineID: name, BootID: name}
	n.seen.Loaded, n.seen.Startable, n.seen.Down = true, true, api.Problem{Reason: "is not running"}
	n.seen.Configured = observed.Configured{NodeName: name, Capacity: lab.VendorMaxPods}
	n.seen.Process.Settings = kubelet.Settings{NodeName: name, Kubeconfig: name}
	identity.UserAgent = "nodeinit/bench"
	identity.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := c.Dial(ctx, network, address)
		return countedConn{conn, &n.traffic.bytes}, err
	}
	return n, nil
}

func (n *simulated) powerOn(ctx context.Context) {
	agentCtx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	n.stop = func() { cancel(); running.Wait() }
	identity := rest.CopyConfig(n.identity)
	identity.Wrap(func(next http.RoundTripper) http.RoundTripper { return typeCounter{next, &n.traffic.notProtobuf} })
	n.agent = agent.New(agent.Options{
		Config: state.Loaded{Config: fleetConfig()}, Version: "bench", Store: n.store, Log: slog.New(slog.DiscardHandler), Now: host.Now, Kubelet: n,
		Credentials: func(string, []string) kube.Credentials {
			return func() (*rest.Config, error) { return identity, nil }
		},
		Runtime: func(context.Context, kubelet.Process, pull.Options) (agent.Runtime, error) {
			return everythingRuns{n.targeting}, nil
		},
		Report: func(status api.Status) { n.released.Store(status.Phase == api.Released) },
		Alive:  func() {},
	})
	running.Go(func() { _ = n.agent.Run(agentCtx) }) // It ends only when stopped.
}

func (n *simulated) Watch(_ context.Context, changed func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.changed = changed
}

func (n *simulated) Seen() host.KubeletState {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.seen
}

func (n *simulated) Start(ctx context.Context) error { return n.startKubelet(ctx, n.register) }
func (*simulated) StartContainerd(context.Context) error {
	return errors.New("a simulated node's containerd always runs")
}

func (n *simulated) Restart(ctx context.Context) error { return n.startKubelet(ctx, n.publishCapacity) }

// startKubelet runs the real hook. A real kubelet then takes about half a second to speak.
func (n *simulated) startKubelet(ctx context.Context, then func(context.Context, startup.HookResult) error) error {
	saved, err := n.store.Load()
	n.mu.Lock()
	defer n.mu.Unlock()
	flags := startup.Hook(config.Default(), startup.HookInput{Configured: n.seen.Configured, Startable: true, Record: n.seen.Record}, saved.Startup, host.Now())
	n.seen.Running, n.seen.Started, n.seen.Hooked, n.seen.ReducedMaxPods, n.seen.Record = true, host.Now(), true, flags.MaxPods, flags.Record
	n.changed()
	time.AfterFunc(500*time.Millisecond, func() {
		if err := then(ctx, flags); err != nil && ctx.Err() == nil {
			n.fail(fmt.Errorf("the kubelet of %s: %w", n.name, err))
		}
	})
	return err
}

func (n *simulated) register(ctx context.Context, flags startup.HookResult) error {
	slots := corev1.ResourceList{corev1.ResourcePods: *resource.NewQuantity(int64(flags.MaxPods), resource.DecimalSI), corev1.ResourceMemory: resource.MustParse("1Gi")}
	core := n.admin.CoreV1()
	_, err := core.Nodes().Create(ctx, &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: n.name, Labels: map[string]string{corev1.LabelOSStable: "linux"}},
		Spec:       corev1.NodeSpec{Taints: []corev1.Taint{*flags.Taint}},
		Status: corev1.NodeStatus{
			Capacity: slots, Allocatable: slots, NodeInfo: corev1.NodeSystemInfo{BootID: n.store.BootID},
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		},
	}, metav1.CreateOptions{})
	for _, ds := range n.targeting {
		if err != nil || n.controllers {
			return err
		}
		pod := &corev1.Pod{Spec: *ds.Spec.Template.Spec.DeepCopy(), ObjectMeta: metav1.ObjectMeta{
			Namespace: ds.Namespace, Name: ds.Name + "-" + n.name,
			OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(ds, appsv1.SchemeGroupVersion.WithKind("DaemonSet"))},
		}}
		pod.Spec.NodeName = n.name
		if pod, err = core.Pods(ds.Namespace).Create(ctx, pod, metav1.CreateOptions{}); err == nil {
			// The services of the boot benchmark turn Ready over about this span.
			time.AfterFunc(5*time.Second+rand.N(20*time.Second), func() { n.turnReady(ctx, pod, ds.Name) })
		}
	}
	return err
}

func (n *simulated) turnReady(ctx context.Context, pod *corev1.Pod, id string) {
	pod.Status.Phase, pod.Status.StartTime = corev1.PodRunning, new(metav1.Now())
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{{
		Name: pod.Spec.Containers[0].Name, Ready: true, ContainerID: "containerd://" + id, State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}},
	}}
	pod.ResourceVersion = ""
	if _, err := n.admin.CoreV1().Pods(pod.Namespace).UpdateStatus(ctx, pod, metav1.UpdateOptions{}); err != nil && ctx.Err() == nil {
		n.fail(err)
	}
}

func (n *simulated) publishCapacity(ctx context.Context, _ startup.HookResult) error {
	patch := fmt.Appendf(nil, `{"status": {"capacity": {"pods": "%d"}, "allocatable": {"pods": "%[1]d"}}}`, lab.VendorMaxPods)
	_, err := n.admin.CoreV1().Nodes().Patch(ctx, n.name, types.MergePatchType, patch, metav1.PatchOptions{}, "status")
	return err
}

// everythingRuns is a containerd that has every image, and runs a container named after each DaemonSet.
type everythingRuns struct{ targeting []*appsv1.DaemonSet }

func (r everythingRuns) Containers(context.Context) (containers []probe.Container, _ error) {
	for _, ds := range r.targeting {
		containers = append(containers, probe.Container{ID: ds.Name, StartedAt: time.Now().Add(-time.Minute)})
	}
	return containers, nil
}

func (everythingRuns) SandboxIP(context.Context, string) (string, error) { return "", nil }
func (everythingRuns) Follow(pull.Want)                                  {}
func (everythingRuns) Statuses() []api.Pull                              { return nil }
func (everythingRuns) Retry()                                            {}

type countedConn struct {
	net.Conn
	bytes *atomic.Int64
}

func (c countedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.bytes.Add(int64(n))
	return n, err
}

func (c countedConn) Write(p []byte) (int, error) {
	c.bytes.Add(int64(len(p)))
	return c.Conn.Write(p)
}

type typeCounter struct {
	next        http.RoundTripper
	notProtobuf *atomic.Int64
}

func (t typeCounter) RoundTrip(r *http.Request) (*http.Response, error) {
	response, err := t.next.RoundTrip(r)
	if err == nil && response.StatusCode == http.StatusOK && !strings.HasPrefix(response.Header.Get("Content-Type"), runtime.ContentTypeProtobuf) {
		t.notProtobuf.Add(1)
	}
	return response, err
}

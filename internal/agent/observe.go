package agent

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/background"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/decision/pods"
	"github.com/nodeinit/nodeinit/internal/decision/startup"
	"github.com/nodeinit/nodeinit/internal/host/kubelet"
	"github.com/nodeinit/nodeinit/internal/host/probe"
	"github.com/nodeinit/nodeinit/internal/kube"
)

// sources are the agent's connections. Each follows kubelet's settings, which
// a bootstrapper may write, or change, long after nodeinit has started.
type sources struct {
	bootTime time.Time

	identity identity
	client   *kube.Client
	// connected is when the client first had credentials.
	connected   *atomic.Int64
	node        *kube.View[*corev1.Node]
	pods        *kube.View[*corev1.Pod]
	responders  responders
	stopWatches context.CancelFunc
	grant       grantPoll
	pending     pendingPoll

	daemonSets  *kube.View[*appsv1.DaemonSet]
	slices      resourceSlices
	relist      chan struct{}
	listing     context.Context
	stopListing context.CancelFunc
	hadTokenPod bool
	// relistedFor is the arrival of the last list that a decision found too old.
	relistedFor time.Time
	// hadPods has the DaemonSets that had a pod at the last look.
	hadPods []string

	files       podFiles
	endpoints   [2]string
	runtime     Runtime
	stopRuntime context.CancelFunc
}

// identity is what a client for the API server is made from.
type identity struct {
	nodeName, kubeconfig string
	proxy                kube.Proxy
}

func (a *Agent) observe(ctx context.Context) *observed.State {
	kubelet := a.Kubelet.Seen()
	a.followCluster(ctx, kubelet.Process)
	a.followReloads(ctx)
	clusterConfig := a.followClusterConfig()
	a.followRuntime(ctx, kubelet.Process)

	seen := &observed.State{
		ClusterConfig: clusterConfig,
		BootID:        a.Store.BootID, BootTime: a.bootTime(), Kubelet: kubelet.Kubelet, Files: a.observeFiles(kubelet),
		Images: a.observeImages(), Checks: a.checks.Results(), TaintWrite: a.taints.problem, WindowRefused: a.taints.windowRefused,
		Uninstalling: a.uninstalling, Stopping: a.stopping.Load(),
	}
	if a.saved.Startup.State == startup.Registering {
		onDisk, err := kubelet.Process.Settings.PodsOnDisk()
		seen.PodsOnDisk = err != nil || onDisk > kubelet.StaticPods
	}
	if a.Config.Err != nil && !a.Config.Kept {
		seen.Config = api.Problem{Reason: "cannot be read: " + a.Config.Err.Error(), Fix: "fix the file; nodeinit keeps reading it"}
	}
	s := &a.sources
	if s.client == nil {
		seen.NodeSource.Problem = api.Problem{Reason: "cannot be read: kubelet has no --kubeconfig", Fix: "see systemctl cat " + a.Config.Kubelet.Unit}
		return seen
	}
	s.client.SetPatient(a.saved.Report.Phase.Working())
	s.responders.observe(seen)
	seen.GrantFound = s.grant.foundFor(kubelet.Record)
	seen.Pending = s.pending.seen()
	seen.Connected = observed.Instant(s.connected.Load())

	nodes, pods := s.node.Seen(), s.pods.Seen()
	seen.NodeSource, seen.PodSource, seen.Pods = source(nodes), source(pods), pods.Items
	if len(nodes.Items) > 0 {
		seen.Node = nodes.Items[0]
	}
	if a.saved.Released() {
		a.stopListing()
	} else {
		a.observeDaemonSets(ctx, seen)
	}
	if a.saved.NeedsContainers(a.Config.Config) {
		a.observeContainers(ctx, seen)
	}
	return seen
}

// bootTime is the wall time of the kernel's start.
func (a *Agent) bootTime() time.Time {
	boot := time.Now().Add(-time.Duration(a.Now()))
	if boot.Round(0).Sub(a.sources.bootTime.Round(0)).Abs() > observed.BootTimeDrift {
		a.sources.bootTime = boot
	}
	return a.sources.bootTime
}

func (a *Agent) followCluster(ctx context.Context, p kubelet.Process) {
	s := &a.sources
	id := identity{p.Settings.NodeName, p.Settings.Kubeconfig, kube.ProxyOf(p.Env)}
	if id.kubeconfig == "" || id == s.identity {
		return
	}
	if s.client != nil {
		s.stopWatches()
		s.grant.end()
		a.stopListing()
	}
	ctx, s.stopWatches = context.WithCancel(ctx)
	connected := new(atomic.Int64)
	s.identity, s.connected = id, connected
	s.client = kube.New(id.nodeName, func() (*rest.Config, error) {
		cfg, err := a.credentials(id.kubeconfig)()
		if err == nil && connected.CompareAndSwap(0, int64(a.Now())) {
			a.wake()
		}
		return cfg, err
	}, a.rateLimit)
	if taint := a.Config.Taint; taint.LiftedBy == config.ByKubeconfig {
		s.client.ChangeTaintsAs(a.credentials(taint.Kubeconfig))
	}
	s.node, s.pods = s.client.WatchNode(ctx, a.wake), s.client.WatchPods(ctx, a.wake)
	s.responders = startResponders(ctx, s.client, a.wake)
	a.pollClusterConfig(ctx)
}

// credentials uses kubelet's environment as it is at each loading.
func (a *Agent) credentials(kubeconfig string) kube.Credentials {
	return func() (*rest.Config, error) { return a.Credentials(kubeconfig, a.Kubelet.Seen().Process.StableEnv())() }
}

func (a *Agent) observeDaemonSets(ctx context.Context, seen *observed.State) {
	s := &a.sources
	if s.daemonSets == nil {
		ctx, s.stopListing = context.WithCancel(ctx)
		s.listing, s.relist = ctx, make(chan struct{}, 1)
		s.daemonSets = s.client.PollDaemonSets(ctx, s.relist, a.wake)
		s.slices = resourceSlices{}
	}
	a.observeSlices(seen)
	listed := s.daemonSets.Seen()
	seen.DaemonSets, seen.DaemonSetSource = listed.Items, source(listed)
	if listed.Current {
		seen.DaemonSetsListed = a.Now().Add(-time.Since(listed.Listed))
	}

	// The token's pod arrives when the manifests are applied, and the permission to list with it.
	hasTokenPod := kube.TokenPod(seen.Pods) != nil
	if hasTokenPod && !s.hadTokenPod && listed.Err != nil {
		background.Signal(s.relist)
	}
	s.hadTokenPod = hasTokenPod

	// A pod goes when its DaemonSet is deleted, or no longer targets the node.
	groups := pods.ByDaemonSet(seen.Pods)
	if slices.ContainsFunc(s.hadPods, func(key string) bool { return groups[key] == nil }) {
		background.Signal(s.relist)
	}
	s.hadPods = slices.Collect(maps.Keys(groups))
}

// relist asks once for each list that is too old, however many decisions find it so.
func (a *Agent) relist() {
	if s := &a.sources; s.daemonSets != nil && !s.daemonSets.Seen().Listed.Equal(s.relistedFor) {
		s.relistedFor = s.daemonSets.Seen().Listed
		background.Signal(s.relist)
	}
}

func (a *Agent) stopListing() {
	if s := &a.sources; s.daemonSets != nil {
		s.stopListing()
		s.daemonSets = nil
	}
}

// observeContainers asks the runtime after the pods and the probes were read, so that it knows every container that they name.
func (a *Agent) observeContainers(ctx context.Context, seen *observed.State) {
	seen.Serving = a.prober.Serving()
	if !slices.ContainsFunc(seen.Pods, func(pod *corev1.Pod) bool { return pod.Status.Phase == corev1.PodRunning }) {
		return
	}
	ctx, cancel := a.withinWindow(ctx)
	defer cancel()
	containers, err := a.sources.runtime.Containers(ctx)
	seen.Running, seen.RunningSource.Current = probe.Starts(containers, a.Now()), err == nil
	if err != nil {
		seen.RunningSource.Problem = api.Problem{Reason: err.Error(), Fix: "see systemctl status containerd"}
		a.wakeBy(a.Now().Add(500 * time.Millisecond))
	}
}

func source[T kube.Object](seen kube.Seen[T]) observed.Source {
	return observed.Source{Current: seen.Current, Problem: problem(seen.Err)}
}

func problem(err error) api.Problem {
	if e, ok := errors.AsType[*kube.Error](err); ok {
		return api.Problem{Reason: e.Reason, Fix: e.Fix}
	}
	if err != nil {
		return api.Problem{Reason: err.Error()}
	}
	return api.Problem{}
}

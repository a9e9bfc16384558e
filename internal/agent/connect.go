package agent

import (
	"context"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/host/kubelet"
	"github.com/nodeinit/nodeinit/internal/images/pull"
	"github.com/nodeinit/nodeinit/internal/kube"
)

// cluster is the agent's connection to the API server, with all that runs on it.
type cluster struct {
	identity identity
	client   *kube.Client
	// connected is the observed.Instant at which the client first had credentials.
	connected atomic.Int64
	// ctx ends, by stop, when another connection replaces this one.
	ctx  context.Context
	stop context.CancelFunc

	// The two watches run for as long as the connection. All else is idle until a decision asks for it.
	node        *kube.View[*corev1.Node]
	pods        *kube.View[*corev1.Pod]
	daemonSets  daemonSetList
	slices      resourceSlices
	configMap   *kube.ConfigMapReader
	grant       *kube.GrantPoller
	pending     *kube.PendingPoller
	finder      *kube.Finder
	remediators remediators
}

// identity is what a client for the API server is made from.
type identity struct {
	nodeName, kubeconfig string
	proxy                kube.Proxy
}

// runtimeConnection is the agent's connection to the container runtime. Runtime is nil while there is none.
type runtimeConnection struct {
	Runtime
	endpoints [2]string
	stop      context.CancelFunc
}

// connect keeps both connections in step with kubelet's settings, which a bootstrapper may write, or change, long after nodeinit has started.
func (a *Agent) connect(ctx context.Context, p kubelet.Process) {
	a.connectCluster(ctx, p)
	a.connectRuntime(ctx, p)
}

func (a *Agent) connectCluster(ctx context.Context, p kubelet.Process) {
	id := identity{p.Settings.NodeName, p.Settings.Kubeconfig, kube.ProxyOf(p.Env)}
	if id.kubeconfig == "" || a.cluster != nil && a.cluster.identity == id {
		return
	}
	if a.cluster != nil {
		a.cluster.stop()
	}
	c := &cluster{identity: id}
	c.ctx, c.stop = context.WithCancel(ctx)
	c.client = kube.New(id.nodeName, func() (*rest.Config, error) {
		cfg, err := a.credentials(id.kubeconfig)()
		if err == nil && c.connected.CompareAndSwap(0, int64(a.Now())) {
			a.wake()
		}
		return cfg, err
	}, a.rateLimit)
	if taint := a.Config.Taint; taint.LiftedBy == config.ByKubeconfig {
		c.client.ChangeTaintsAs(a.credentials(taint.Kubeconfig))
	}
	c.client.SetAtRest(a.saved.Phase.Working())

	c.node, c.pods = c.client.WatchNode(c.ctx, a.wake), c.client.WatchPods(c.ctx, a.wake)
	c.daemonSets.poller = c.client.StartDaemonSetPoller(c.ctx, a.wake)
	c.configMap = c.client.StartConfigMapReader(c.ctx, a.Config.ConfigFrom.ConfigMap, a.wake)
	c.grant, c.pending = c.client.StartGrantPoller(c.ctx, a.wake), c.client.StartPendingPoller(c.ctx, a.wake)
	c.finder, c.remediators = c.client.StartFinder(c.ctx, a.wake), startRemediators(c.ctx, c.client, a.wake)
	a.cluster = c
}

// credentials uses kubelet's environment as it is each time that they are loaded.
func (a *Agent) credentials(kubeconfig string) kube.Credentials {
	return func() (*rest.Config, error) { return a.Credentials(kubeconfig, a.Kubelet.Seen().Process.StableEnv())() }
}

func (a *Agent) connectRuntime(ctx context.Context, p kubelet.Process) {
	r := &a.runtime
	endpoints := [2]string{p.Settings.RuntimeEndpoint, p.Settings.ImageEndpoint}
	for i := range endpoints {
		if endpoints[i] == "" {
			endpoints[i] = pull.DefaultEndpoint
		}
	}
	if r.Runtime != nil {
		if endpoints == r.endpoints || p.Settings.RuntimeEndpoint == "" {
			return
		}
		r.stop()
	}
	ctx, r.stop = context.WithCancel(ctx)
	images := a.Config.Images
	runtime, err := a.Runtime(ctx, p, pull.Options{
		Concurrency: images.Concurrency, CRIOnly: images.Engine == config.CRIEngine, Archives: images.Archives, Sandbox: true,
		Secret: a.lastTurn.Secret, Log: a.Log, Changed: a.wake,
	})
	if err != nil {
		runtime = noRuntime{err}
	}
	r.endpoints, r.Runtime = endpoints, runtime
}

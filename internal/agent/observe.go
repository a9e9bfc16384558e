package agent

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/decision/startup"
	"github.com/nodeinit/nodeinit/internal/host"
	"github.com/nodeinit/nodeinit/internal/host/probe"
	"github.com/nodeinit/nodeinit/internal/kube"
)

// observe collects what the watches and the workers have last found. It sends no request to the API server.
func (a *Agent) observe(ctx context.Context, kubelet host.KubeletState) *observed.State {
	seen := &observed.State{
		BootID: a.Store.BootID, BootTime: a.bootTime(), Kubelet: kubelet.Kubelet, ClusterConfig: a.clusterConfig.seen,
		Files: a.observeFiles(kubelet), Images: a.observeImages(), Checks: a.checks.Results(),
		TaintWrite: a.taints.problem, WindowRefused: a.taints.windowRefused, LastWrite: a.taints.last, PodsRead: a.taints.podsRead,
		Uninstalling: a.uninstalling, Stopping: a.stopping.Load(),
	}
	if a.saved.Startup.State == startup.Registering {
		onDisk, err := kubelet.Process.Settings.PodsOnDisk()
		seen.PodsOnDisk = err != nil || onDisk > kubelet.StaticPods
	}
	if a.Config.Err != nil && !a.Config.Kept {
		seen.Config = api.Problem{Reason: "cannot be read: " + a.Config.Err.Error(), Fix: "fix the file; nodeinit keeps reading it"}
	}
	c := a.cluster
	if c == nil {
		seen.NodeSource.Problem = api.Problem{Reason: "cannot be read: kubelet has no --kubeconfig", Fix: "see systemctl cat " + a.Config.Kubelet.Unit}
		return seen
	}
	c.remediators.observe(seen)
	seen.Connected, seen.Pending, seen.Missing = observed.Instant(c.connected.Load()), c.pending.Result(), c.finder.Result()
	found := observed.Instant(c.grant.Result())
	seen.GrantFound = found != 0 && found == kubelet.Record.Grant.Asked

	nodes, pods := c.node.Seen(), c.pods.Seen()
	seen.NodeSource, seen.PodSource, seen.Pods = source(nodes), source(pods), pods.Items
	if len(nodes.Items) > 0 {
		seen.Node = nodes.Items[0]
	}
	if !a.saved.Released() {
		a.observeDaemonSets(seen)
		a.observeSlices(seen, kubelet.Process.Settings.RootDir)
	}
	if a.saved.NeedsContainers(a.Config.Config) {
		a.observeContainers(ctx, seen)
	}
	return seen
}

// bootTime is the wall time of the kernel's start.
func (a *Agent) bootTime() time.Time {
	boot := time.Now().Add(-time.Duration(a.Now()))
	if boot.Round(0).Sub(a.booted.Round(0)).Abs() > observed.BootTimeDrift {
		a.booted = boot
	}
	return a.booted
}

func (a *Agent) observeDaemonSets(seen *observed.State) {
	listed := a.cluster.daemonSets.poller.Result()
	seen.DaemonSets, seen.DaemonSetSource = listed.Items, source(listed)
	if listed.Current {
		seen.DaemonSetsListed = a.Now().Add(-time.Since(listed.Listed))
	}
}

// observeContainers asks the runtime after the pods and the probes were read, so that it knows every container that they name.
func (a *Agent) observeContainers(ctx context.Context, seen *observed.State) {
	seen.Serving = a.prober.Serving()
	if !slices.ContainsFunc(seen.Pods, func(pod *corev1.Pod) bool { return pod.Status.Phase == corev1.PodRunning }) {
		return
	}
	ctx, cancel := within(ctx, a.saved.CallTimeout(a.Now()))
	defer cancel()
	containers, err := a.runtime.Containers(ctx)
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

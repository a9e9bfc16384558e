package node

import (
	"context"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision/health"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/decision/report"
	"github.com/nodeinit/nodeinit/internal/host"
	"github.com/nodeinit/nodeinit/internal/host/check"
	"github.com/nodeinit/nodeinit/internal/host/kubelet"
	"github.com/nodeinit/nodeinit/internal/host/probe"
	"github.com/nodeinit/nodeinit/internal/host/service"
	"github.com/nodeinit/nodeinit/internal/images/pull"
	"github.com/nodeinit/nodeinit/internal/wake"
)

// Check tries each check once. It connects only to as much as they need.
func (n Node) Check(ctx context.Context, cfg config.Config) []report.Check {
	cfg, _ = n.Store.WithClusterConfig(cfg)
	checks, env := cfg.Checks, check.Env{DiskWriter: diskWriter()}
	var process kubelet.Process
	if slices.ContainsFunc(checks, selective) || slices.ContainsFunc(checks, config.Check.NeedsCluster) {
		// With no kubelet to ask, there is no telling which pool the machine is for.
		if found, err := Kubelet(ctx, cfg); err == nil {
			process, checks = found, n.checksFor(ctx, found, cfg)
		}
	}
	if process.Settings.Kubeconfig != "" {
		env.Cluster = n.client(process, cfg)
	}
	if slices.ContainsFunc(checks, func(c config.Check) bool { return c.Systemd != nil }) {
		systemd, err := service.Connect(ctx)
		if env.Systemd = systemd; err != nil {
			env.Systemd = noSystemd{err}
		} else {
			defer systemd.Close()
		}
	}

	results := make([]report.Check, len(checks))
	var running sync.WaitGroup
	for i, c := range checks {
		running.Go(func() {
			var reason string
			if c.OnClusterObjects() {
				reason = n.checkCluster(ctx, c, process, cfg)
			} else if err := checkHost(ctx, c, env); err != nil {
				reason = err.Error()
			}
			results[i] = report.Check{Name: c.Name, Healthy: reason == "", Reason: reason}
		})
	}
	running.Wait()
	return results
}

func selective(c config.Check) bool { return len(c.NodeSelector) > 0 }

// checksFor picks as the service does: by the Node's labels, or by kubelet's own while that cannot be read.
func (n Node) checksFor(ctx context.Context, p kubelet.Process, cfg config.Config) (checks []config.Check) {
	labels := p.Settings.Labels
	if p.Settings.Kubeconfig != "" && slices.ContainsFunc(cfg.Checks, selective) {
		if node, err := n.client(p, cfg).Node(ctx); err == nil {
			labels = node.Labels
		}
	}
	for _, c := range cfg.Checks {
		if c.Selects(labels) {
			checks = append(checks, c)
		} else {
			n.Note("Left out %s: its nodeSelector does not match this node.", c.Name)
		}
	}
	return checks
}

func checkHost(ctx context.Context, c config.Check, env check.Env) error {
	checker := check.New(c, env)
	if closer, ok := checker.(io.Closer); ok {
		defer closer.Close()
	}
	return checker.Check(ctx)
}

// checkCluster returns why the check does not pass, or "". Just after a restart of kubelet, it waits out a pod's readiness flap.
func (n Node) checkCluster(ctx context.Context, c config.Check, p kubelet.Process, cfg config.Config) string {
	if p.Settings.Kubeconfig == "" {
		return "the check needs kubelet's credentials, to ask the API server"
	}
	deadline := time.Now()
	if c.DaemonSet != nil && p.PID != 0 && host.Now().Sub(observed.Instant(p.Started)) < health.FlapWindow {
		deadline = deadline.Add(health.Flap)
	}
	for {
		verdict := health.CheckOnce(c, n.observeCluster(ctx, c, p, cfg), host.Now())
		if verdict.Passes() || !time.Now().Before(deadline) || !wake.After(ctx, 250*time.Millisecond) {
			return report.CheckReason(cfg, verdict.Reason)
		}
	}
}

func (n Node) observeCluster(ctx context.Context, c config.Check, p kubelet.Process, cfg config.Config) *observed.State {
	ctx, cancel := context.WithTimeout(ctx, c.Timeout)
	defer cancel()
	source := func(err error) observed.Source {
		if err != nil {
			return observed.Source{Problem: observed.Problem{Reason: err.Error()}}
		}
		return observed.Source{Current: true}
	}
	seen, client := &observed.State{BootID: n.Store.BootID, BootTime: time.Now().Add(-time.Duration(host.Now()))}, n.client(p, cfg)
	var err error
	if c.DaemonSet == nil {
		seen.Node, err = client.Node(ctx)
		seen.NodeSource = source(err)
		return seen
	}
	seen.Pods, err = client.Pods(ctx)
	seen.PodSource = source(err)
	runtime, err := pull.Dial(p.Settings.RuntimeEndpoint, p.Settings.ImageEndpoint)
	if err == nil {
		defer runtime.Close()
		var containers []probe.Container
		containers, err = runtime.Containers(ctx)
		seen.Running = probe.Starts(containers, host.Now())
	}
	seen.RunningSource = source(err)
	return seen
}

type noSystemd struct{ err error }

func (n noSystemd) State(context.Context, string) (service.UnitState, error) {
	return service.UnitState{}, n.err
}

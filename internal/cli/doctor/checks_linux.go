package doctor

import (
	"context"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/background"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision/health"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/decision/report"
	"github.com/nodeinit/nodeinit/internal/host"
	"github.com/nodeinit/nodeinit/internal/host/check"
	"github.com/nodeinit/nodeinit/internal/host/kubelet"
	"github.com/nodeinit/nodeinit/internal/host/probe"
	"github.com/nodeinit/nodeinit/internal/host/systemd"
	"github.com/nodeinit/nodeinit/internal/images/pull"
)

// RunChecks tries each check once. It connects to systemd and the API server only if a check needs them.
func RunChecks(ctx context.Context, m host.Machine, cfg config.Config) []api.Check {
	cfg, _ = m.Store.WithClusterConfig(cfg)
	checks, env := cfg.Checks, check.Env{DiskWriter: check.DiskWriterCommand()}
	var process kubelet.Process
	if slices.ContainsFunc(checks, hasNodeSelector) || slices.ContainsFunc(checks, config.Check.NeedsCluster) {
		// If kubelet is not found, the node's labels are unknown, so all checks run.
		if found, err := host.LookUpKubelet(ctx, cfg.Kubelet.Unit); err == nil {
			process, checks = found, checksFor(ctx, m, found, cfg)
		}
	}
	if process.Settings.Kubeconfig != "" {
		env.Cluster = m.Client(process, cfg)
	}
	if slices.ContainsFunc(checks, func(c config.Check) bool { return c.Systemd != nil }) {
		manager, err := systemd.Connect(ctx)
		if env.Systemd = manager; err != nil {
			env.Systemd = noSystemd{err}
		} else {
			defer manager.Close()
		}
	}

	results := make([]api.Check, len(checks))
	var running sync.WaitGroup
	for i, c := range checks {
		running.Go(func() {
			var reason string
			if c.OnClusterObjects() {
				reason = checkCluster(ctx, m, c, process, cfg)
			} else if err := checkHost(ctx, c, env); err != nil {
				reason = err.Error()
			}
			results[i] = api.Check{Name: c.Name, Healthy: reason == "", Reason: reason}
		})
	}
	running.Wait()
	return results
}

func hasNodeSelector(c config.Check) bool { return len(c.NodeSelector) > 0 }

// checksFor returns the checks whose nodeSelector matches. Like the agent, it uses the Node's labels, or kubelet's own
// labels if the Node cannot be read.
func checksFor(ctx context.Context, m host.Machine, p kubelet.Process, cfg config.Config) (checks []config.Check) {
	labels := p.Settings.Labels
	if p.Settings.Kubeconfig != "" && slices.ContainsFunc(cfg.Checks, hasNodeSelector) {
		if node, err := m.Client(p, cfg).Node(ctx); err == nil {
			labels = node.Labels
		}
	}
	for _, c := range cfg.Checks {
		if c.Selects(labels) {
			checks = append(checks, c)
		} else {
			m.Note("Left out %s: its nodeSelector does not match this node.", c.Name)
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
func checkCluster(ctx context.Context, m host.Machine, c config.Check, p kubelet.Process, cfg config.Config) string {
	if p.Settings.Kubeconfig == "" {
		return "the check needs kubelet's credentials, to ask the API server"
	}
	deadline := time.Now()
	if c.DaemonSet != nil && p.PID != 0 && host.Now().Sub(observed.Instant(p.Started)) < health.FlapWindow {
		deadline = deadline.Add(health.Flap)
	}
	for {
		verdict := health.CheckOnce(c, observeCluster(ctx, m, c, p, cfg), host.Now())
		if verdict.Passes() || !time.Now().Before(deadline) || !background.Sleep(ctx, 250*time.Millisecond) {
			return report.CheckReason(cfg, verdict.Reason)
		}
	}
}

func observeCluster(ctx context.Context, m host.Machine, c config.Check, p kubelet.Process, cfg config.Config) *observed.State {
	ctx, cancel := context.WithTimeout(ctx, c.Timeout)
	defer cancel()
	source := func(err error) observed.Source {
		if err != nil {
			return observed.Source{Problem: api.Problem{Reason: err.Error()}}
		}
		return observed.Source{Current: true}
	}
	seen, client := &observed.State{BootID: m.Store.BootID, BootTime: time.Now().Add(-time.Duration(host.Now()))}, m.Client(p, cfg)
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

func (n noSystemd) State(context.Context, string) (systemd.UnitState, error) {
	return systemd.UnitState{}, n.err
}

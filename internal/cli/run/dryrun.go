package run

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"

	"github.com/nodeinit/nodeinit/internal/agent"
	"github.com/nodeinit/nodeinit/internal/agent/hook"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision/waits"
	"github.com/nodeinit/nodeinit/internal/host"
	"github.com/nodeinit/nodeinit/internal/host/systemd"
	"github.com/nodeinit/nodeinit/internal/state"
)

// DryRun lists what the loop's first decision would do.
func DryRun(ctx context.Context, m host.Machine) (steps []string, err error) {
	cfg, _, err := m.Config.Load()
	if err != nil {
		return nil, err
	}
	manager, err := systemd.Connect(ctx)
	if err != nil {
		return nil, err
	}
	defer manager.Close()
	m.Log = slog.New(slog.DiscardHandler)
	options, kubelet := agent.OnMachine(m, state.Loaded{Config: cfg}, manager), host.NewKubelet(cfg.Kubelet.Unit, manager, m.Store, m.Log)
	kubelet.ReadOnly, options.Kubelet = true, kubelet
	t := agent.New(options).Preview(ctx)

	if _, installed, _ := systemd.Installed("/"); !installed {
		steps = append(steps, "install itself for this boot, and hook "+cfg.Kubelet.Unit)
	}
	for _, pattern := range cfg.Images.Archives {
		steps = append(steps, "import "+pattern)
	}
	for _, image := range t.Prepull.Images {
		if step := "pull, unless it is there: " + image.Ref; !slices.Contains(steps, step) {
			steps = append(steps, step)
		}
	}
	if seen := t.Seen; !seen.Kubelet.Running && seen.Kubelet.Startable {
		verb := "leave it to others to start kubelet"
		if seen.Kubelet.Provisioner != "" {
			verb = "wait for " + seen.Kubelet.Provisioner + " before kubelet is started"
		} else if t.Startup.StartKubelet {
			verb = "start kubelet"
		}
		hook := hook.OnMachine(m, options.Config, kubelet.Seen().Process.StableEnv())
		hook.LoopRuns = func() bool { return true }
		steps = append(steps, verb+", adding: "+cmp.Or(strings.Join(hook.Preview(ctx, kubelet.Seen().Process.Settings), " "), "nothing"))
	}
	return append(steps, nodeSteps(t)...), nil
}

func nodeSteps(t agent.Turn) (steps []string) {
	if t.Startup.RestartKubelet {
		steps = append(steps, fmt.Sprintf("restart kubelet, whose maxPods is reduced to %d", t.Seen.Kubelet.ReducedMaxPods))
	}
	if t.Seen.Node != nil {
		if want, differs := t.Taints.Applied(t.Seen.Node); differs {
			var texts []string
			for _, taint := range want.Taints {
				texts = append(texts, taint.ToString())
			}
			step := "change the Node's taints to [" + strings.Join(texts, ", ") + "]"
			if want.Unschedulable != t.Seen.Node.Spec.Unschedulable {
				step += fmt.Sprintf(", and spec.unschedulable to %t, for a cordon window", want.Unschedulable)
			}
			steps = append(steps, step)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(t.Labels.Due)) {
		steps = append(steps, "label the Node "+key+"="+t.Labels.Due[key])
	}
	for _, label := range t.Labels.Pending {
		steps = append(steps, "later label the Node "+label.Key+"="+label.Value)
	}
	for _, check := range t.Health.Checks {
		c := check.Config
		if t.Startup.Observing {
			c.WhenFailing = config.Report
		}
		steps = append(steps, fmt.Sprintf("run check %s, and %s when it fails after the release", c.Name, c.WhenFailing))
	}
	for i, w := range t.Report.Waiting {
		if t.Waits()[i].For.Kind != waits.Check {
			steps = append(steps, "wait for "+w.Name+": "+w.Reason)
		}
	}
	if t.Report.Phase.Working() {
		return append(steps, "leave the node open to workloads, and report on it. "+t.Report.Release.Message)
	}
	if t.Startup.Observing {
		return append(steps, "only observe: report when the node's DaemonSets and checks pass, and never taint or drain it")
	}
	return append(steps, "release the node when its DaemonSets and checks pass: first restore maxPods, then remove the taint")
}

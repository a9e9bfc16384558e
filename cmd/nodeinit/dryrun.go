package main

import (
	"cmp"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/nodeinit/nodeinit/internal/agent"
	"github.com/nodeinit/nodeinit/internal/cluster"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/gate"
	"github.com/nodeinit/nodeinit/internal/host"
	"github.com/nodeinit/nodeinit/internal/plain"
	"github.com/nodeinit/nodeinit/internal/service"
	"github.com/nodeinit/nodeinit/internal/state"
)

// dryRun prints what the loop's first decision would be.
func dryRun(c *cli.Context, store state.Store, file configFile) error {
	cfg, err := file.load()
	if err != nil {
		return err
	}
	systemd, err := service.Connect(c.Context)
	if err != nil {
		return err
	}
	defer systemd.Close()
	n, loaded := node{store: store, systemd: systemd, notifier: &service.Notifier{}, log: slog.New(slog.DiscardHandler)}, state.Loaded{Config: cfg}
	options, kubelet := n.options(loaded), host.NewKubelet(cfg.Kubelet.Unit, systemd, store, n.log)
	kubelet.ReadOnly, options.Kubelet = true, kubelet
	seen, want := agent.New(options).Preview(c.Context)

	var steps []string
	if _, installed, _ := service.Installed("/"); !installed {
		steps = append(steps, "install itself for this boot, and hook "+cfg.Kubelet.Unit)
	}
	for _, pattern := range cfg.Images.Archives {
		steps = append(steps, "import "+pattern)
	}
	var pulls []string
	for _, image := range want.Pulls.Images {
		if step := "pull, unless it is there: " + image.Ref; !slices.Contains(pulls, step) {
			pulls = append(pulls, step)
		}
	}
	steps = append(steps, pulls...)
	if !seen.Kubelet.Running && seen.Kubelet.Startable {
		verb := "leave it to others to start kubelet"
		if seen.Kubelet.Provisioner != "" {
			verb = "wait for " + seen.Kubelet.Provisioner + " before kubelet is started"
		} else if want.StartKubelet {
			verb = "start kubelet"
		}
		hook := host.Hook{Store: store, Config: loaded, LoopRuns: func() bool { return true }}
		steps = append(steps, verb+", adding: "+cmp.Or(strings.Join(hook.Preview(c.Context, kubelet.Seen().Process.Settings), " "), "nothing"))
	}
	steps = append(steps, nodeSteps(seen, want)...)

	fmt.Fprintln(c.App.Writer, "This is a dry run. nodeinit would:")
	for _, step := range steps {
		fmt.Fprintln(c.App.Writer, plain.Text("  "+step))
	}
	return nil
}

func nodeSteps(seen gate.Observed, want gate.Desired) (steps []string) {
	if want.RestartKubelet {
		steps = append(steps, fmt.Sprintf("restart kubelet, to lift its cap of %d pods", seen.Kubelet.Cap))
	}
	if seen.Node != nil {
		if taints, differ := cluster.MergeTaints(seen.Node, want.OwnKeys, want.Taints); differ {
			var texts []string
			for _, taint := range taints {
				texts = append(texts, taint.ToString())
			}
			steps = append(steps, "change the Node's taints to ["+strings.Join(texts, ", ")+"]")
		}
	}
	for _, key := range slices.Sorted(maps.Keys(want.Labels)) {
		steps = append(steps, "label the Node "+key+"="+want.Labels[key])
	}
	for _, label := range want.Pending {
		steps = append(steps, "later label the Node "+label.Key+"="+label.Value)
	}
	for _, c := range want.Schedule.Checks {
		if want.Observing {
			c.WhenFailing = config.Report
		}
		steps = append(steps, fmt.Sprintf("run check %s, and %s when it fails after the release", c.Name, c.WhenFailing))
	}
	for _, w := range want.Waiting {
		if !strings.HasPrefix(w.Name, "check ") {
			steps = append(steps, "wait for "+w.Name+": "+w.Reason)
		}
	}
	if want.Phase.Working() {
		return append(steps, "leave the node at work, and report on it. "+want.Saved.Boot.Summary)
	}
	if want.Observing {
		return append(steps, "only observe: report when the node's DaemonSets and checks pass, and never taint or drain it")
	}
	return append(steps, "release the node when its DaemonSets and checks pass: first its full capacity, then the taint")
}

package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/nodeinit/nodeinit/internal/check"
	"github.com/nodeinit/nodeinit/internal/cluster"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/gate"
	"github.com/nodeinit/nodeinit/internal/host"
	"github.com/nodeinit/nodeinit/internal/kubelet"
	"github.com/nodeinit/nodeinit/internal/pull"
	"github.com/nodeinit/nodeinit/internal/report"
	"github.com/nodeinit/nodeinit/internal/service"
	"github.com/nodeinit/nodeinit/internal/wake"
)

// checkResults is the JSON that check prints.
type checkResults struct {
	Checks []report.Check `json:"checks"`
}

func checkCommand() *cli.Command {
	return &cli.Command{
		Name:  "check",
		Usage: "run each configured check once",
		Description: "Checks of the host need no cluster. Those whose nodeSelector does not fit this node are left out.\n" +
			"The exit status is 0 if all pass, else 1.",
		Flags:  []cli.Flag{outputFlag()},
		Action: runChecks,
	}
}

func runChecks(c *cli.Context) error {
	cfg, err := hostConfigOf(c).load()
	if err != nil {
		return err
	}
	defer catchSignals(c)()
	env, process, closeAll := checkEnv(c.Context, cfg)
	defer closeAll()
	checks := cfg.Checks
	// With no kubelet to ask, there is no telling which pool the machine is for.
	if process != nil {
		checks = checksFor(c.Context, *process, checks, c.App.ErrWriter)
	}

	results := checkResults{Checks: make([]report.Check, len(checks))}
	var running sync.WaitGroup
	for i, one := range checks {
		var patience time.Duration
		if one.DaemonSet != nil && process != nil && process.PID != 0 && host.Now().Sub(gate.Instant(process.Started)) < gate.FlapWindow {
			patience = gate.Flap
		}
		running.Go(func() { results.Checks[i] = checkOnce(c.Context, one, env, patience) })
	}
	running.Wait()

	text := report.ChecksText(results.Checks)
	if len(checks) == 0 {
		text = "There is no check to run.\n"
	}
	if err := output(c, results, text); err != nil {
		return err
	}
	if slices.ContainsFunc(results.Checks, func(result report.Check) bool { return !result.Healthy }) {
		return errNo
	}
	return nil
}

// checkOnce tries again for as long as patience, which is for a pod's readiness flap after a restart of kubelet.
func checkOnce(ctx context.Context, c config.Check, env check.Env, patience time.Duration) report.Check {
	checker := check.New(c, env)
	if closer, ok := checker.(io.Closer); ok {
		defer closer.Close()
	}
	err := checker.Check(ctx)
	for deadline := time.Now().Add(patience); err != nil && time.Now().Before(deadline) && wake.After(ctx, 250*time.Millisecond); {
		err = checker.Check(ctx)
	}
	if err != nil {
		return report.Check{Name: c.Name, Reason: err.Error()}
	}
	return report.Check{Name: c.Name, Healthy: true}
}

// checkEnv connects to as much as the checks need and the machine has. The process is nil if it has no kubelet, or none is needed.
func checkEnv(ctx context.Context, cfg config.Config) (env check.Env, _ *kubelet.Process, closeAll func()) {
	env.DiskWriter, closeAll = diskWriter(), func() {}
	needsKubelet := slices.ContainsFunc(cfg.Checks, selective) || slices.ContainsFunc(cfg.Checks, config.Check.NeedsCluster)
	if !needsKubelet && !slices.ContainsFunc(cfg.Checks, func(c config.Check) bool { return c.Systemd != nil }) {
		return env, nil, closeAll
	}
	systemd, err := service.Connect(ctx)
	if err != nil {
		env.Systemd = noSystemd{err}
	} else {
		env.Systemd, closeAll = systemd, systemd.Close
	}
	if !needsKubelet {
		return env, nil, closeAll
	}

	process, err := host.FindKubelet(ctx, systemd, cfg.Kubelet.Unit)
	if err != nil {
		return env, nil, closeAll
	}
	if runtime, err := pull.Dial(process.Settings.RuntimeEndpoint, process.Settings.ImageEndpoint); err == nil && process.Settings.Kubeconfig != "" {
		env.Cluster = liveCluster{nodeClient(process), runtime}
	}
	return env, &process, closeAll
}

func selective(c config.Check) bool { return len(c.NodeSelector) > 0 }

// checksFor picks as the service does: by the Node's labels, or by kubelet's own while that cannot be read.
func checksFor(ctx context.Context, p kubelet.Process, all []config.Check, notes io.Writer) (checks []config.Check) {
	labels := p.Settings.Labels
	if p.Settings.Kubeconfig != "" && slices.ContainsFunc(all, selective) {
		if node, err := nodeClient(p).Node(ctx); err == nil {
			labels = node.Labels
		}
	}
	for _, c := range all {
		if c.Selects(labels) {
			checks = append(checks, c)
		} else {
			fmt.Fprintf(notes, "Left out %s: its nodeSelector does not fit this node.\n", c.Name)
		}
	}
	return checks
}

// liveCluster makes a request for each question.
type liveCluster struct {
	*cluster.Client
	*pull.Runtime
}

type noSystemd struct{ err error }

func (n noSystemd) State(context.Context, string) (service.UnitState, error) {
	return service.UnitState{}, n.err
}

// diskWriter names this very program, even after an upgrade has replaced its file.
func diskWriter() []string { return []string{"/proc/self/exe", "disk-write", "--"} }

func diskWriteCommand() *cli.Command {
	return &cli.Command{
		Name: "disk-write", Hidden: true, ArgsUsage: "DIR",
		Usage: "write to a disk for a check, which a frozen disk could otherwise keep for ever",
		Action: func(c *cli.Context) error {
			if c.NArg() != 1 {
				return invalid("disk-write takes one folder")
			}
			settleMemory()
			return check.ServeDiskWrites(c.Args().First(), os.Stdin, c.App.Writer)
		},
	}
}

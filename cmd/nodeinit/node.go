package main

import (
	"cmp"
	"context"
	"log/slog"
	"os"

	"github.com/nodeinit/nodeinit/internal/agent"
	"github.com/nodeinit/nodeinit/internal/check"
	"github.com/nodeinit/nodeinit/internal/cluster"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/host"
	"github.com/nodeinit/nodeinit/internal/kubelet"
	"github.com/nodeinit/nodeinit/internal/metrics"
	"github.com/nodeinit/nodeinit/internal/pull"
	"github.com/nodeinit/nodeinit/internal/report"
	"github.com/nodeinit/nodeinit/internal/service"
	"github.com/nodeinit/nodeinit/internal/state"
)

// node wires an agent to the real machine.
type node struct {
	store    state.Store
	systemd  *service.Manager
	notifier *service.Notifier
	log      *slog.Logger
	reloads  <-chan os.Signal
}

// options leaves out the metrics, which only a nodeinit that stays has.
func (n node) options(cfg state.Loaded) agent.Options {
	var reportErr error
	return agent.Options{
		Config: cfg, Version: buildVersion(), Store: n.store, Log: n.log, Now: host.Now,
		Kubelet:     host.NewKubelet(cfg.Kubelet.Unit, n.systemd, n.store, n.log),
		Credentials: credentials,
		Runtime: func(ctx context.Context, p kubelet.Process, o pull.Options) (agent.Runtime, error) {
			runtime, err := pull.Dial(p.Settings.RuntimeEndpoint, p.Settings.ImageEndpoint)
			if err != nil {
				return nil, err
			}
			puller := pull.New(runtime, o)
			go puller.Run(ctx)
			context.AfterFunc(ctx, func() { runtime.Close() })
			return containerd{runtime, puller}, nil
		},
		Checker: func(c config.Check, cluster check.Cluster) check.Checker {
			return check.New(c, check.Env{Systemd: n.systemd, Cluster: cluster, DiskWriter: diskWriter()})
		},
		Report: func(status report.Status) {
			n.notifier.Status(status.Line())
			err := report.Write(n.store.StatusPath(), status)
			if err != nil && reportErr == nil {
				n.log.Warn("nodeinit status will be out of date", "err", err)
			}
			reportErr = err
		},
		Alive: n.notifier.Alive, AliveEvery: n.notifier.Interval(),
	}
}

// withMetrics also gives each report and each sign of life to the exporter.
func withMetrics(o agent.Options, exporter *metrics.Exporter) agent.Options {
	tell, alive := o.Report, o.Alive
	o.Report = func(status report.Status) { tell(status); exporter.Update(status) }
	o.Alive = func() { alive(); exporter.Beat() }
	o.AliveEvery = min(cmp.Or(o.AliveEvery, metrics.BeatEvery), metrics.BeatEvery)
	return o
}

func credentials(kubeconfig string, env []string) cluster.Credentials {
	return cluster.Kubeconfig(kubeconfig, env, userAgent())
}

func userAgent() string { return "nodeinit/" + buildVersion() }

// localKubelet returns as much as is known of this machine's kubelet. Without systemd, the unit's files still say how it starts.
func localKubelet(ctx context.Context, cfg config.Config) (kubelet.Process, error) {
	systemd, err := service.Connect(ctx)
	if err == nil {
		defer systemd.Close()
	}
	return host.FindKubelet(ctx, systemd, cfg.Kubelet.Unit)
}

// nodeClient speaks to the API server as this kubelet does.
func nodeClient(p kubelet.Process) *cluster.Client {
	return cluster.New(p.Settings.NodeName, credentials(p.Settings.Kubeconfig, p.StableEnv()))
}

// lifterClient is nodeClient, and can also change taints as the config says.
func lifterClient(p kubelet.Process, cfg config.Config) *cluster.Client {
	client := nodeClient(p)
	if cfg.Taint.LiftedBy == config.ByKubeconfig {
		client.LiftAs(credentials(cfg.Taint.Kubeconfig, p.StableEnv()))
	}
	return client
}

type containerd struct {
	*pull.Runtime
	*pull.Puller
}

// Package node does what the commands ask of the machine that nodeinit runs on. It connects the agent to systemd, containerd and the API server.
package node

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"time"

	"github.com/nodeinit/nodeinit/internal/agent"
	"github.com/nodeinit/nodeinit/internal/agent/state"
	"github.com/nodeinit/nodeinit/internal/cli/doctor"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision/report"
	"github.com/nodeinit/nodeinit/internal/host"
	"github.com/nodeinit/nodeinit/internal/host/check"
	"github.com/nodeinit/nodeinit/internal/host/kubelet"
	"github.com/nodeinit/nodeinit/internal/host/service"
	"github.com/nodeinit/nodeinit/internal/images/pull"
	"github.com/nodeinit/nodeinit/internal/kube"
)

// systemdTimeout is above the 90 s for which another program's generator can stall a reload.
const systemdTimeout = 2 * time.Minute

// Node is this machine, as one command sees it.
type Node struct {
	Version string
	Config  config.File
	Store   state.Store
	Log     *slog.Logger
	// Note tells the user of something beside the command's result.
	Note func(format string, args ...any)
}

// Status is the service's last report, which needs neither root nor the API server.
func (n Node) Status() (report.Status, error) {
	status, err := n.Store.ReadStatus()
	if errors.Is(err, fs.ErrNotExist) {
		return report.NotStarted(n.Version, time.Now().Add(-time.Duration(host.Now()))), nil
	}
	return status, err
}

func (n Node) running() bool {
	status, _ := n.Status() // Without a report, nodeinit counts as not running.
	return status.Running
}

// Kubelet returns as much as is known of this machine's kubelet. Without systemd, the unit's files still say how it starts.
func Kubelet(ctx context.Context, cfg config.Config) (kubelet.Process, error) {
	systemd, err := service.Connect(ctx)
	if err == nil {
		defer systemd.Close()
	}
	return host.FindKubelet(ctx, systemd, cfg.Kubelet.Unit)
}

// UserAgent names nodeinit to the API server.
func (n Node) UserAgent() string { return "nodeinit/" + n.Version }

func (n Node) credentials(kubeconfig string, env []string) kube.Credentials {
	return kube.Kubeconfig(kubeconfig, env, n.UserAgent())
}

// client speaks to the API server as this kubelet does, and changes taints as the config says.
func (n Node) client(p kubelet.Process, cfg config.Config) *kube.Client {
	client := kube.New(p.Settings.NodeName, n.credentials(p.Settings.Kubeconfig, p.StableEnv()), kube.NewRateLimit())
	if cfg.Taint.LiftedBy == config.ByKubeconfig {
		client.ChangeTaintsAs(n.credentials(cfg.Taint.Kubeconfig, p.StableEnv()))
	}
	return client
}

// agentOptions connects an agent to the real machine.
func (n Node) agentOptions(cfg state.Loaded, systemd *service.Manager) agent.Options {
	var reportErr error
	return agent.Options{
		Config: cfg, Version: n.Version, Store: n.Store, Log: n.Log, Now: host.Now, Credentials: n.credentials,
		Kubelet: host.NewKubelet(cfg.Kubelet.Unit, systemd, n.Store, n.Log),
		Runtime: func(ctx context.Context, p kubelet.Process, o pull.Options) (agent.Runtime, error) {
			runtime, err := pull.Dial(p.Settings.RuntimeEndpoint, p.Settings.ImageEndpoint)
			if err != nil {
				return nil, err
			}
			o.DownloadCommand = downloadCommand()
			puller := pull.New(runtime, o)
			go puller.Run(ctx)
			context.AfterFunc(ctx, func() { runtime.Close() })
			return containerd{runtime, puller}, nil
		},
		Checker: func(c config.Check, cluster check.Cluster) check.Checker {
			return check.New(c, check.Env{Systemd: systemd, Cluster: cluster, DiskWriter: diskWriter()})
		},
		Report: func(status report.Status) {
			err := n.Store.WriteStatus(status)
			if err != nil && reportErr == nil {
				n.Log.Warn("nodeinit status will be out of date", "err", err)
			}
			reportErr = err
		},
		Alive: func() {},
	}
}

type containerd struct {
	*pull.Runtime
	*pull.Puller
}

// diskWriter names this very program, even after an upgrade has replaced its file.
func diskWriter() []string { return []string{"/proc/self/exe", "disk-write", "--"} }

func downloadCommand() []string { return []string{"/proc/self/exe", "download"} }

// Examine is nodeinit doctor.
func (n Node) Examine(ctx context.Context) doctor.Report {
	p := doctor.Subject{ConfigPath: n.Config.Path}
	if p.Config, _, p.ConfigErr = n.Config.Load(); p.ConfigErr != nil {
		p.Config = config.Default()
	}
	p.Config, _ = n.Store.WithClusterConfig(p.Config)
	if systemd, err := service.Connect(ctx); err == nil {
		defer systemd.Close()
		p.Systemd = systemd
	}
	p.Kubelet, _ = host.FindKubelet(ctx, p.Systemd, p.Config.Kubelet.Unit) // The finding on the hook says what is wrong with its unit.
	if _, err := os.Stat(p.Kubelet.Settings.Kubeconfig); err == nil {
		p.Client = n.client(p.Kubelet, p.Config)
	}
	status, _ := n.Status() // The finding on the service says if there is none.
	p.NotReduced = status.MaxPodsReason
	return doctor.Examine(ctx, p)
}

// Hook runs before each start of kubelet, with its command line and its environment.
func (n Node) Hook(ctx context.Context, argv []string) error {
	return n.hook(n.Store.LoadConfig(n.Config), nil).Run(ctx, argv)
}

// hook is for a kubelet with this environment. A nil env stands for nodeinit's own.
func (n Node) hook(cfg state.Loaded, env []string) host.Hook {
	client := func(s kubelet.Settings, kubeconfig string) *kube.Client {
		return kube.New(s.NodeName, n.credentials(kubeconfig, env), kube.NewRateLimit())
	}
	first := func(s kubelet.Settings) *kube.Client {
		// Kubelet falls back on the bootstrap kubeconfig in the same way.
		if _, err := n.credentials(s.Kubeconfig, env)(); err != nil {
			return client(s, s.BootstrapKubeconfig)
		}
		return client(s, s.Kubeconfig)
	}
	return host.Hook{
		Store: n.Store, Config: cfg, Log: n.Log, LoopRuns: n.running, Facts: host.AllFacts,
		CheckGrant: func(ctx context.Context, s kubelet.Settings) error { return first(s).CheckGrant(ctx, cfg.Taint) },
		ClusterConfig: func(ctx context.Context, s kubelet.Settings) (string, error) {
			return first(s).ClusterConfig(ctx, cfg.ConfigFrom.ConfigMap)
		},
		SetPodCapacity: func(ctx context.Context, s kubelet.Settings, pods int) error {
			return client(s, s.Kubeconfig).SetPodCapacity(ctx, pods)
		},
	}
}

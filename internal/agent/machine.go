package agent

import (
	"context"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/host"
	"github.com/nodeinit/nodeinit/internal/host/check"
	"github.com/nodeinit/nodeinit/internal/host/kubelet"
	"github.com/nodeinit/nodeinit/internal/host/systemd"
	"github.com/nodeinit/nodeinit/internal/images/download"
	"github.com/nodeinit/nodeinit/internal/images/pull"
	"github.com/nodeinit/nodeinit/internal/state"
)

// OnMachine connects an agent to the real machine.
func OnMachine(m host.Machine, cfg state.Loaded, manager *systemd.Manager) Options {
	var reportErr error
	return Options{
		Config: cfg, Version: m.Version, Store: m.Store, Log: m.Log, Now: host.Now, Credentials: m.Credentials,
		Kubelet: host.NewKubelet(cfg.Kubelet.Unit, manager, m.Store, m.Log),
		Runtime: func(ctx context.Context, p kubelet.Process, o pull.Options) (Runtime, error) {
			runtime, err := pull.Dial(p.Settings.RuntimeEndpoint, p.Settings.ImageEndpoint)
			if err != nil {
				return nil, err
			}
			o.DownloadCommand = download.Command()
			puller := pull.New(runtime, o)
			go puller.Run(ctx)
			context.AfterFunc(ctx, func() { runtime.Close() })
			return containerd{runtime, puller}, nil
		},
		Checker: func(c config.Check, cluster check.Cluster) check.Checker {
			return check.New(c, check.Env{Systemd: manager, Cluster: cluster, DiskWriter: check.DiskWriterCommand()})
		},
		Report: func(status api.Status) {
			err := m.Store.WriteStatus(status)
			if err != nil && reportErr == nil {
				m.Log.Warn("nodeinit status will be out of date", "err", err)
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

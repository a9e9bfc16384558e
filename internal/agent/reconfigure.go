package agent

import (
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/state"
)

// wiring is the part of a config from which an agent's connections are made. A change to it takes a new agent.
type wiring struct {
	readable bool
	taint    [2]string
	unit     string
	from     config.ConfigFrom
	metrics  config.Metrics
}

func wiringOf(cfg state.Loaded) wiring {
	return wiring{cfg.Err == nil, [2]string{string(cfg.Taint.LiftedBy), cfg.Taint.Kubeconfig}, cfg.Kubelet.Unit, cfg.ConfigFrom, cfg.Metrics}
}

// pullerSettings returns the settings whose change takes a new puller. Each decision reads the others afresh.
func pullerSettings(images config.Images) config.Images {
	images.Pull, images.PullSecrets, images.PendingPods, images.PendingLimit = nil, false, "", config.PendingLimit{}
	return images
}

// Reconfigure gives a running agent a new config, or returns false if that takes a new agent. A running agent keeps
// its watches, so a fleet that reloads together sends the API server no requests.
func (a *Agent) Reconfigure(cfg state.Loaded) bool {
	if cfg.Err != nil || wiringOf(cfg) != a.wiring {
		return false
	}
	a.nextConfig.Store(&cfg)
	a.wake()
	return true
}

// Reloaded has the agent try again what it has given up, whether or not the config has changed.
func (a *Agent) Reloaded() {
	a.reloaded.Store(true)
	a.wake()
}

// retryAfterReload acts on a call of Reloaded.
func (a *Agent) retryAfterReload() {
	if a.reloaded.Swap(false) {
		a.runtime.Retry()
		a.clusterConfig.readAt = 0
		a.wake()
	}
}

// takeNewConfig puts in force what has come from the file or the ConfigMap since the last turn.
func (a *Agent) takeNewConfig() {
	if cfg := a.nextConfig.Swap(nil); cfg != nil {
		a.Config.Text = cfg.Text
		a.keepConfig()
		a.useFile(cfg.Config)
	}
	a.clusterConfig.seen = a.takeClusterConfig()
}

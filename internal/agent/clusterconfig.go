package agent

import (
	"context"
	"reflect"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/background"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/input"
	"github.com/nodeinit/nodeinit/internal/kube"
)

// readAhead is how long before a heartbeat the ConfigMap is read, so that the heartbeat has the new hash.
const readAhead = 5 * time.Second

// clusterConfig is the ConfigMap that configFrom names.
type clusterConfig struct {
	// file is the config that it goes over.
	file config.Config
	view *kube.View[*corev1.ConfigMap]
	soon chan struct{}
	stop context.CancelFunc
	// reloading is the last request on the Node to read it now, and reloaded the last for which that has been done.
	reloading, reloaded string
	// inForce says that the agent has a config from it. judged is the last version that was read, and problem why that is not used.
	inForce bool
	judged  *corev1.ConfigMap
	problem api.Problem
	// readFor is the heartbeat for which it was last read, and readAt when.
	readFor, readAt observed.Instant
}

// useFile makes a config from the node's file the agent's, under the last good one from the cluster.
func (a *Agent) useFile(file config.Config) {
	c := &a.clusterConfig
	if c.file, c.judged = file, nil; !a.uninstalling {
		file, c.inForce = a.Store.WithClusterConfig(file)
	}
	a.use(file)
}

func (a *Agent) use(cfg config.Config) {
	if s := &a.sources; s.runtime != nil && !reflect.DeepEqual(pullerSettings(cfg.Images), pullerSettings(a.Config.Images)) {
		s.stopRuntime()
		s.runtime, s.files.read = nil, false
	}
	a.Config.Config, a.configHash = cfg, cfg.Hash()
	// A pass of the old check must not count for a new one of that name.
	a.checks.KeepOnly(cfg.Checks)
	if a.Metrics != nil {
		a.Metrics(cfg.Metrics)
	}
}

func (a *Agent) pollClusterConfig(ctx context.Context) {
	if c := &a.clusterConfig; c.file.ConfigFrom.ConfigMap != "" && !a.uninstalling {
		if c.stop != nil {
			c.stop()
		}
		ctx, c.stop = context.WithCancel(ctx)
		c.soon = make(chan struct{}, 1)
		c.view = a.sources.client.PollConfigMap(ctx, c.file.ConfigFrom.ConfigMap, c.soon, a.wake)
	}
}

// followClusterConfig takes a new version, if that is valid.
func (a *Agent) followClusterConfig() observed.ClusterConfig {
	c := &a.clusterConfig
	// The kubelet hook may have read it first, and has gone by its mode.
	if !c.inForce && c.file.ConfigFrom.ConfigMap != "" && !a.uninstalling {
		if kept, found := a.Store.WithClusterConfig(c.file); found {
			c.inForce = true
			a.use(kept)
		}
	}
	if c.view == nil {
		return observed.ClusterConfig{InForce: c.inForce}
	}
	// Poll the ConfigMap on a timer too: a flapping check keeps postponing the heartbeat, which is when it is otherwise read.
	beat, now := a.publisher.nextHeartbeat, a.Now()
	if !a.saved.Report.Phase.Working() || c.readAt == 0 {
		c.readAt = now
	} else if beat != c.readFor && beat != 0 && a.due(beat.Add(-readAhead)) || a.due(c.readAt.Add(a.longestWithoutReading())) {
		c.readFor, c.readAt = beat, now
		background.Signal(c.soon)
	}
	seen := c.view.Seen()
	// An outage of the API server is no news of the config.
	if !seen.Current && c.inForce && !kube.IsPermanent(seen.Err) {
		return observed.ClusterConfig{InForce: true}
	} else if !seen.Current {
		return observed.ClusterConfig{InForce: c.inForce, Source: source(seen)}
	}
	hash, wasInForce := a.configHash, c.inForce
	if object := seen.Items[0]; c.judged == nil || c.judged.ResourceVersion != object.ResourceVersion {
		c.judged, c.problem = object, api.Problem{}
		if err := a.takeClusterConfig(object); err != nil {
			first, _, _ := strings.Cut(err.Error(), "\n")
			c.problem = api.Problem{Reason: input.Line(first, input.LongestReason), Fix: "check it with nodeinit validate --cluster-config"}
			a.Log.Warn("the cluster's config is not used", "err", err)
		}
	}
	state := observed.ClusterConfig{InForce: c.inForce, Source: observed.Source{Current: c.problem == api.Problem{}, Problem: c.problem}}
	if wasInForce && a.configHash != hash {
		state.Changed = a.configHash
	}
	return state
}

// longestWithoutReading is short on a degraded node, whose config may be what is wrong.
func (a *Agent) longestWithoutReading() time.Duration {
	if a.saved.Report.Phase == api.Degraded {
		return 50 * time.Second
	}
	return heartbeat*6/5 + 2*readAhead
}

// followReloads reads the ConfigMap afresh for each request of nodeinit reload. It runs before followClusterConfig, which takes what has been read.
func (a *Agent) followReloads(ctx context.Context) {
	c, s := &a.clusterConfig, &a.sources
	if s.client == nil {
		return
	}
	for _, node := range s.node.Seen().Items {
		asked := api.ReloadRequest(node)
		switch {
		case asked == c.reloading:
		case asked == api.SummaryOf(node).Reloaded:
			c.reloading, c.reloaded = asked, asked
		default:
			c.reloading = asked
			a.pollClusterConfig(ctx)
		}
	}
	if c.view == nil || c.view.Seen().Current || c.view.Seen().Err != nil && kube.IsPermanent(c.view.Seen().Err) {
		c.reloaded = c.reloading
	}
}

func (a *Agent) takeClusterConfig(object *corev1.ConfigMap) error {
	key, before := a.clusterConfig.file.ConfigFrom.ConfigMap, a.configHash
	text, err := kube.ConfigText(object)
	if err != nil {
		return err
	}
	merged, err := a.clusterConfig.file.WithCluster([]byte(text))
	if err != nil {
		return err
	}
	a.clusterConfig.inForce = true
	a.use(merged)
	if a.previewing {
		return nil
	}
	if a.configHash != before {
		a.Log.Info("the cluster's config is in force", "hash", a.configHash)
	}
	if err := a.Store.KeepClusterConfig(key, text); err != nil {
		a.Log.Warn("no copy of the cluster's config is kept", "err", err)
	}
	return nil
}

package agent

import (
	"reflect"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/input"
	"github.com/nodeinit/nodeinit/internal/kube"
)

// readAhead is how long before a heartbeat the ConfigMap is read, so that the heartbeat has the new hash.
const readAhead = 5 * time.Second

// clusterConfig is how things stand with the ConfigMap that configFrom names.
type clusterConfig struct {
	// file is the config from the node's file, whose keys the ConfigMap replaces.
	file config.Config
	// inForce says that the agent has a config from the ConfigMap.
	inForce bool
	// version is the resource version of the last ConfigMap that was parsed, and problem is why that is not used.
	version string
	problem api.Problem
	// seen is what the next decision is told.
	seen observed.ClusterConfig

	// serial numbers the reads. The last was asked for at readAt, and readFor is the last heartbeat that has had one.
	serial          int
	readAt, readFor observed.Instant
	// reloading is the last request of nodeinit reload on the Node, and reloadSerial the first read that followed it.
	reloading    string
	reloadSerial int
	// reloaded is the last such request that has been carried out.
	reloaded string
}

// hasClusterConfig is false during an uninstall, which must not depend on the ConfigMap.
func (a *Agent) hasClusterConfig() bool {
	return a.clusterConfig.file.ConfigFrom.ConfigMap != "" && !a.uninstalling
}

// useFile puts a config from the node's file in force, with the last good config from the cluster over it.
func (a *Agent) useFile(file config.Config) {
	c := &a.clusterConfig
	if c.file, c.version = file, ""; !a.uninstalling {
		file, c.inForce = a.Store.WithClusterConfig(file)
	}
	a.use(file)
}

func (a *Agent) use(cfg config.Config) {
	if a.runtime.Runtime != nil && !reflect.DeepEqual(pullerSettings(cfg.Images), pullerSettings(a.Config.Images)) {
		a.runtime.stop()
		a.runtime.Runtime, a.files.read = nil, false
	}
	a.Config.Config, a.configHash = cfg, cfg.Hash()
	// A pass of the old check must not count for a new one of that name.
	a.checks.KeepOnly(cfg.Checks)
	if a.Metrics != nil {
		a.Metrics(cfg.Metrics)
	}
}

// readClusterConfig asks for the ConfigMap when a read is due, and for each new request of nodeinit reload.
func (a *Agent) readClusterConfig(t Turn) {
	c := &a.clusterConfig
	if node := t.Seen.Node; node != nil && api.ReloadRequest(node) != c.reloading {
		if c.reloading = api.ReloadRequest(node); !a.hasClusterConfig() || c.reloading == api.SummaryOf(node).Reloaded {
			c.reloaded = c.reloading
		} else {
			c.readAt, c.reloadSerial = 0, c.serial+1
		}
	}
	if !a.hasClusterConfig() {
		return
	}
	// Poll the ConfigMap on a timer too: a flapping check keeps postponing the heartbeat, which is when it is otherwise read.
	beat, longest := a.publisher.nextHeartbeat, longestWithoutReading(t.Next.Phase)
	beforeBeat := t.Reads.AtRest && beat != c.readFor && beat != 0 && a.due(beat.Add(-readAhead))
	if beforeBeat {
		c.readFor = beat
	}
	if beforeBeat || c.readAt == 0 || a.due(c.readAt.Add(longest)) {
		c.serial, c.readAt = c.serial+1, a.Now()
		a.wakeBy(c.readAt.Add(longest))
	}
	a.cluster.configMap.Set(c.serial)
}

// longestWithoutReading is short on a node that is held or degraded, since its config may be what is wrong.
func longestWithoutReading(phase api.Phase) time.Duration {
	if phase != api.Released {
		return 50 * time.Second
	}
	return heartbeat*6/5 + 2*readAhead
}

// takeClusterConfig puts a new version of the ConfigMap in force, if that is valid.
func (a *Agent) takeClusterConfig() observed.ClusterConfig {
	c := &a.clusterConfig
	// The kubelet hook may have read the ConfigMap first, and has gone by its mode.
	if !c.inForce && a.hasClusterConfig() {
		if kept, found := a.Store.WithClusterConfig(c.file); found {
			c.inForce = true
			a.use(kept)
		}
	}
	if a.cluster == nil {
		return observed.ClusterConfig{InForce: c.inForce}
	}
	read := a.cluster.configMap.Result()
	answered := read.Object != nil || read.Err != nil && kube.IsPermanent(read.Err)
	if answered && read.Serial >= c.reloadSerial {
		c.reloaded = c.reloading
	}
	switch {
	// An outage of the API server is no news of the config.
	case !answered && c.inForce:
		return observed.ClusterConfig{InForce: true}
	case read.Object == nil:
		return observed.ClusterConfig{InForce: c.inForce, Source: observed.Source{Problem: problem(read.Err)}}
	}
	hash, wasInForce := a.configHash, c.inForce
	if c.version != read.Object.ResourceVersion {
		c.version, c.problem = read.Object.ResourceVersion, api.Problem{}
		if err := a.useConfigMap(read.Object); err != nil {
			first, _, _ := strings.Cut(err.Error(), "\n")
			c.problem = api.Problem{Reason: input.Line(first, input.LongestReason), Fix: "check it with nodeinit validate --cluster-config"}
			a.Log.Warn("the cluster's config is not used", "err", err)
		}
	}
	seen := observed.ClusterConfig{InForce: c.inForce, Source: observed.Source{Current: c.problem == api.Problem{}, Problem: c.problem}}
	if wasInForce && a.configHash != hash {
		seen.Changed = a.configHash
	}
	return seen
}

func (a *Agent) useConfigMap(object *corev1.ConfigMap) error {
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

package config

import "slices"

// ClusterKey is the key of the ConfigMap that holds a cluster config.
const ClusterKey = "config.yaml"

// Cluster is a config that comes from the cluster. It cannot name a program to run or a file to write, so that
// permission to edit the ConfigMap does not let anyone do either on a node.
type Cluster struct {
	// Config is the cluster config alone, before it is merged with a node's file.
	Config
	name string
	keys []string
}

// clusterKeys has the top-level keys that a cluster config may hold, and how each replaces the file's.
var clusterKeys = map[string]func(to *Config, from Config){
	"apiVersion":    func(*Config, Config) {},
	"kind":          func(*Config, Config) {},
	"mode":          func(to *Config, from Config) { to.Mode = from.Mode },
	"metrics":       func(to *Config, from Config) { to.Metrics.Listen = from.Metrics.Listen },
	"stableFor":     func(to *Config, from Config) { to.StableFor = from.StableFor },
	"deadline":      func(to *Config, from Config) { to.Deadline = from.Deadline },
	"daemonSets":    func(to *Config, from Config) { to.DaemonSets = from.DaemonSets },
	"checks":        func(to *Config, from Config) { to.Checks = from.Checks },
	"drain":         func(to *Config, from Config) { to.Drain = from.Drain },
	"rolloutLabels": func(to *Config, from Config) { to.RolloutLabels = from.RolloutLabels },
	"images": func(to *Config, from Config) {
		to.Images.Pull, to.Images.Engine, to.Images.StartContainerd = from.Images.Pull, from.Images.Engine, from.Images.StartContainerd
		to.Images.PendingPods, to.Images.PendingLimit = from.Images.PendingPods, from.Images.PendingLimit
	},
}

// ParseCluster is Parse, and also refuses what only a node's own file may hold.
func ParseCluster(name string, data []byte) (Cluster, error) {
	c, keys, err := parse(name, data, (*decoded).refuseLocalKeys)
	return Cluster{c, name, keys}, err
}

// refuseLocalKeys reports each key that only a node's own file may set.
func (d *decoded) refuseLocalKeys() {
	refuse := func(set bool, path, why string) {
		if set {
			d.add(path, "cannot come from the cluster, since %s; put it in the nodes' file", why)
		}
	}
	const program, hook = "it names a program", "the kubelet hook needs it before the node can reach the cluster"
	for _, key := range d.topLevelKeys {
		why := hook
		if key == "configFrom" {
			why = "it says where the cluster's config is"
		}
		refuse(clusterKeys[key] == nil, key, why)
	}
	images, defaults := d.config.Images, Default().Images
	refuse(d.config.Metrics.Textfile != "", "metrics.textfile", "it names a file to write")
	refuse(len(d.config.Deadline.Run) > 0, "deadline.run", program)
	refuse(images.CredentialProviders != CredentialProviders{}, "images.credentialProviders", program)
	refuse(len(images.Archives) > 0, "images.archives", "an archive can replace any image on the node")
	refuse(len(images.Manifests) > 0, "images.manifests", "it names files of the host")
	refuse(images.PullSecrets, "images.pullSecrets", "it lets any pod run private images")
	// nodeinit/v1 accepts these two at their defaults if they come through an alias or a merge key.
	written := func(path string) bool { return d.has(path) && !d.inherited[path] }
	refuse(written("images.concurrency") || images.Concurrency != defaults.Concurrency, "images.concurrency", hook)
	refuse(written("images.startJitter") || images.StartJitter != defaults.StartJitter, "images.startJitter", hook)
	// If the cluster config has no deadline, the node's file supplies it, so only Over can compare it with stableFor.
	d.invalid["deadline.required"] = d.invalid["deadline.required"] || !slices.Contains(d.topLevelKeys, "deadline")
	for i, c := range d.config.Checks {
		refuse(c.Exec != nil, item("checks", i)+".exec", program)
		if c.Disk != nil && c.Disk.Write {
			d.add(item("checks", i)+".disk", "writes to the host, which a check from the cluster may not; add write: false")
		}
	}
}

// WithCluster parses text, which comes from the ConfigMap that c names, and merges it over c.
func (c Config) WithCluster(text []byte) (Config, error) {
	cluster, err := ParseCluster("ConfigMap "+c.ConfigFrom.ConfigMap+", "+ClusterKey, text)
	if err != nil {
		return c, err
	}
	return cluster.Over(c)
}

// Over returns the file's config with each top-level key that c sets replaced by c's. It fails if the merged config is invalid.
func (c Cluster) Over(file Config) (Config, error) {
	for _, key := range c.keys {
		clusterKeys[key](&file, c.Config)
	}
	r := newReport()
	r.lines = map[string]int{"apiVersion": 1, "kind": 1}
	file.validate(r)
	for i := range r.problems {
		r.problems[i].Line = 0 // The merged config has no text, and so no lines.
	}
	return file, r.err(c.name + ", together with the node's file")
}

// AfterReboot returns the config for holding a node after a reboot. That hold takes no Lease, so the disruption limit does not
// apply, and the cluster config may not make it longer than the node's file does.
func (c Config) AfterReboot(file Config) Config {
	c.StableFor = min(c.StableFor, file.StableFor)
	c.Deadline.Optional, c.Deadline.Required = min(c.Deadline.Optional, file.Deadline.Optional), min(c.Deadline.Required, file.Deadline.Required)
	return c
}

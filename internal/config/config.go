// Package config reads, defaults and validates nodeinit's configuration.
//
// Parse works in four steps: it parses the YAML (document.go), converts that to JSON while it records each path's line (convert.go),
// decodes the JSON strictly (decode.go), and validates the result (validate*.go). Each step adds its problems to one report.
//
// The comments on the fields of Config are written for users: go generate copies them to schema.json and docs/reference/config.md.
// A field is read by its json tag, and is written and hashed by its yaml tag.
package config

import (
	"strings"
	"time"

	"github.com/nodeinit/nodeinit/internal/api"
)

const (
	// DefaultPath is read when no other file is named. No file there means the defaults.
	DefaultPath = "/etc/nodeinit/config.yaml"
	// APIVersion is the only format version that this build reads.
	APIVersion = "nodeinit/v1"
	// Kind is the only kind of document.
	Kind = "Config"
)

// Config is a whole configuration file, with the defaults filled in.
type Config struct {
	// `nodeinit/v1`.
	APIVersion string `json:"apiVersion" yaml:"apiVersion" jsonschema:"required"`
	// `Config`.
	Kind string `json:"kind" yaml:"kind" jsonschema:"required"`
	// Where more of the config comes from. By default, nowhere.
	ConfigFrom ConfigFrom `json:"configFrom" yaml:"configFrom"`
	// With `observe`, nodeinit reports and pre-pulls, and never taints, reduces `maxPods`, restarts kubelet or evicts.
	Mode Mode `json:"mode" yaml:"mode"`
	// How long everything must have passed together before the release. Shorter than `deadline.required`.
	StableFor time.Duration `json:"stableFor" yaml:"stableFor"`
	// When to stop waiting.
	Deadline Deadline `json:"deadline" yaml:"deadline"`
	// The taint that holds a new node.
	Taint Taint `json:"taint" yaml:"taint"`
	// The reduced `maxPods` of a held node.
	MaxPods MaxPods `json:"maxPods" yaml:"maxPods"`
	// Kubelet's systemd unit.
	Kubelet Kubelet `json:"kubelet" yaml:"kubelet"`
	// Which DaemonSets are waited for.
	DaemonSets DaemonSets `json:"daemonSets" yaml:"daemonSets"`
	// What is pre-pulled, beyond the images of the cluster's DaemonSets.
	Images Images `json:"images" yaml:"images"`
	// What else must be healthy before the release, and is watched after it. Up to 100.
	Checks []Check `json:"checks" yaml:"checks"`
	// How pods are moved off a node for a failing check.
	Drain Drain `json:"drain" yaml:"drain"`
	// Where Prometheus metrics go. By default, nowhere.
	Metrics Metrics `json:"metrics" yaml:"metrics"`
	// Up to 100 labels that a running fleet takes on gradually, to turn on a DaemonSet that selects them.
	RolloutLabels []RolloutLabel `json:"rolloutLabels" yaml:"rolloutLabels"`
}

// ConfigFrom names a config in the cluster.
type ConfigFrom struct {
	// A ConfigMap, as `namespace/name`. Each top-level key of its `config.yaml` replaces this file's.
	ConfigMap string `json:"configMap" yaml:"configMap"`
}

// Mode says whether nodeinit acts or only reports.
type Mode string

// These are the values of mode.
const (
	Enforce Mode = "enforce"
	Observe Mode = "observe"
)

// Deadline says when to stop waiting.
type Deadline struct {
	// When a discovered DaemonSet or an `optional` check is given up, counted from when it could first have started. Above zero, and no later than
	// `deadline.required`, which also shortens the default.
	Optional time.Duration `json:"optional" yaml:"optional"`
	// When `run` and `then` take effect. It counts from kubelet's first start in this boot.
	Required time.Duration `json:"required" yaml:"required"`
	// `hold` keeps waiting after the required deadline; `release` admits workloads.
	Then Then `json:"then" yaml:"then"`
	// A program and its arguments, such as `[systemctl, poweroff]`, run once at the required deadline, and only on a new node that has never been
	// open to workloads. The node must have been stuck for 90 s without a break, or for half the deadline if that is less, so the end of a `hold`
	// or of an API outage does not set it off. No shell is involved.
	Run []string `json:"run" yaml:"run"`
}

// Then is what happens at the required deadline.
type Then string

// These are the values of deadline.then.
const (
	ThenHold    Then = "hold"
	ThenRelease Then = "release"
)

// Taint describes the startup taint.
type Taint struct {
	// The startup taint's key; its effect is `NoSchedule`. Not one of Kubernetes' own, nor nodeinit's status key. After a change, run `nodeinit
	// manifests --apply` with the new config.
	Key string `json:"key" yaml:"key"`
	// Which identity removes the taint, since kubelet's may not: `token`, `kubeconfig` or `controller`. With `controller`, the key's default is
	// `readiness.k8s.io/nodeinit`.
	LiftedBy LiftedBy `json:"liftedBy" yaml:"liftedBy"`
	// The second identity, for `liftedBy: kubeconfig`.
	Kubeconfig string `json:"kubeconfig" yaml:"kubeconfig"`
	// Keys of other tools' transient taints, which go away by themselves, beyond those that nodeinit recognizes.
	Passing []string `json:"passing" yaml:"passing"`
}

// LiftedBy names the identity that removes the startup taint.
type LiftedBy string

// These are the values of taint.liftedBy.
const (
	ByToken      LiftedBy = "token"
	ByKubeconfig LiftedBy = "kubeconfig"
	ByController LiftedBy = "controller"
)

// MaxPods describes the reduced maxPods.
type MaxPods struct {
	// The pod capacity of a held node: `auto` (room for its DaemonSet and static pods), `none`, or a number from 1 to 10000. It is not reduced
	// where that would do harm.
	Startup StartupMaxPods `json:"startup" yaml:"startup"`
	// Up to 20 rising values of `maxPods`, by which workloads are admitted in waves.
	Ramp []int `json:"ramp" yaml:"ramp"`
	// How long a wave may take to become Ready.
	RampTimeout time.Duration `json:"rampTimeout" yaml:"rampTimeout"`
}

// StartupMaxPods is a number of pods, or AutoMaxPods or NoReduction.
type StartupMaxPods int

// These are the values of maxPods.startup that a file spells auto and none.
const (
	AutoMaxPods StartupMaxPods = 0
	NoReduction StartupMaxPods = -1
)

// Kubelet names kubelet's unit and says who starts it.
type Kubelet struct {
	// Kubelet's systemd service.
	Unit string `json:"unit" yaml:"unit"`
	// Whether nodeinit starts kubelet: `auto`, `always` or `never`. `auto` leaves it to nodeadm, kops and AKS. Elsewhere it waits until cloud-init
	// and a Google Cloud startup script have finished, unless they are themselves running `nodeinit run` or `status --watch`. After a reboot it starts only a kubelet that it
	// started before, and that has never been enabled.
	Start Start `json:"start" yaml:"start"`
}

// Start says whether nodeinit starts a service.
type Start string

// These are the values of kubelet.start and images.startContainerd.
const (
	StartAuto   Start = "auto"
	StartAlways Start = "always"
	StartNever  Start = "never"
)

// DaemonSets chooses the DaemonSets that are waited for.
type DaemonSets struct {
	// Wait, until the optional deadline, for each DaemonSet that targets the node and can get a pod before the release.
	Discover bool `json:"discover" yaml:"discover"`
	// DaemonSets, as `namespace/name`, that a new node does not give up at the optional deadline. One that does not select the node is skipped,
	// with a Warning. Up to 1000.
	Require []string `json:"require" yaml:"require"`
	// DaemonSets that are not waited for, as `namespace/name` with `*` for any text in either part. Up to 1000. None may match a required one.
	Ignore []string `json:"ignore" yaml:"ignore"`
	// With `auto`, a pod counts once kubelet calls it Ready, and nodeinit runs its probes every 250 ms to tell kubelet when to look. With `probe`,
	// passing those is enough. With `kubelet`, nodeinit runs none.
	Readiness Readiness `json:"readiness" yaml:"readiness"`
	// With `auto`, a DaemonSet that does not tolerate the taint gets its pod in a cordon window, unless the node has workloads. With `never`, it gets it after the release.
	CordonWindow CordonWindow `json:"cordonWindow" yaml:"cordonWindow"`
}

// CordonWindow says whether nodeinit may briefly replace its taint with a cordon, so that DaemonSets without a toleration get their pods.
type CordonWindow string

// These are the values of daemonSets.cordonWindow.
const (
	AutoWindow CordonWindow = "auto"
	NoWindow   CordonWindow = "never"
)

// Readiness says whether kubelet or nodeinit's own probes decide that a DaemonSet's pod is ready.
type Readiness string

// These are the values of daemonSets.readiness.
const (
	AutoReadiness    Readiness = "auto"
	KubeletReadiness Readiness = "kubelet"
	ProbeReadiness   Readiness = "probe"
)

// Images describes the pre-pull.
type Images struct {
	// Images to pre-pull as soon as containerd answers, in this order, after those that the node waits for. Each is a reference, or has the keys below.
	Pull []Image `json:"pull" yaml:"pull"`
	// With `auto`, nodeinit downloads layers in ranges wherever it knows which hosts containerd would ask. With `cri`, containerd downloads them. containerd always unpacks them.
	Engine Engine `json:"engine" yaml:"engine"`
	// Whether nodeinit starts a containerd that has not run in this boot, so that the pre-pull can begin: `auto`, `always` or `never`. `auto` does so
	// under nodeadm, if no script can still change containerd's config or disk.
	StartContainerd Start `json:"startContainerd" yaml:"startContainerd"`
	// With `auto`, a held node pulls the images of pending pods that would fit it, if the manifests have `--pending-pods`. With `never`, it does not list them.
	PendingPods PendingPods `json:"pendingPods" yaml:"pendingPods"`
	// The most that a node pulls for pending pods.
	PendingLimit PendingLimit `json:"pendingLimit" yaml:"pendingLimit"`
	// Files, directories or globs of DaemonSet manifests. The images of those that target the node are pulled.
	Manifests []string `json:"manifests" yaml:"manifests"`
	// Files or globs of OCI or Docker archives, which are imported before anything is pulled.
	Archives []string `json:"archives" yaml:"archives"`
	// How many images are pulled at a time, from 1 to 64.
	Concurrency int `json:"concurrency" yaml:"concurrency"`
	// The pre-pull waits for a random part of this, as does an image that a reload adds to `images.pull`.
	StartJitter time.Duration `json:"startJitter" yaml:"startJitter"`
	// Also use the pull secrets of DaemonSets' pods. Any pod on the node can then run those images.
	PullSecrets bool `json:"pullSecrets" yaml:"pullSecrets"`
	// Kubelet's credential providers, for a machine on which kubelet is not set up yet.
	CredentialProviders CredentialProviders `json:"credentialProviders" yaml:"credentialProviders"`
}

// PendingLimit limits the pre-pull for pending pods, since anyone who may create a pod can add images to it.
type PendingLimit struct {
	// The number of images, from 1 to 64.
	Images int `json:"images" yaml:"images"`
	// Their compressed size together, without the layers that the node has. At least `1Mi`.
	Size Quantity `json:"size" yaml:"size"`
}

// CredentialProviders replaces kubelet's two --image-credential-provider flags until kubelet is set up.
type CredentialProviders struct {
	// With `binDir`, stands in for kubelet's `--image-credential-provider-config` until kubelet is set up.
	Config string `json:"config" yaml:"config"`
	// The same for `--image-credential-provider-bin-dir`.
	BinDir string `json:"binDir" yaml:"binDir"`
}

// Drain describes the eviction of a node's pods.
type Drain struct {
	// When a drain for a failing check stops trying, and gives its Lease back. It tries again after as long a pause, which doubles up to an hour. Above zero.
	Timeout time.Duration `json:"timeout" yaml:"timeout"`
	// Also evict pods with an `emptyDir` volume, whose data is then lost.
	DeleteEmptyDirData bool `json:"deleteEmptyDirData" yaml:"deleteEmptyDirData"`
}

// Metrics says where metrics go.
type Metrics struct {
	// A file for node-exporter's textfile collector: an absolute path that ends in `.prom`.
	Textfile string `json:"textfile" yaml:"textfile"`
	// Where to serve `/metrics`, as `127.0.0.1:9477`, or `":9477"` for every address. Off unless set.
	Listen string `json:"listen" yaml:"listen"`
}

// RolloutLabel is a label that each node sets on itself.
type RolloutLabel struct {
	// The label's key.
	Key string `json:"key" yaml:"key" jsonschema:"required"`
	// Its value.
	Value string `json:"value" yaml:"value"`
	// A running node sets it at a moment within this time, which follows from its name. A new node sets it at once.
	Spread time.Duration `json:"spread" yaml:"spread"`
}

// ReducesMaxPods reports whether a new node gets a reduced maxPods. With auto, that needs a taint key that cluster-autoscaler
// recognizes as a startup taint. Under any other key, it would take the reduced value for the node's real capacity.
func (c Config) ReducesMaxPods() bool {
	if c.MaxPods.Startup == AutoMaxPods {
		return strings.HasPrefix(c.Taint.Key, api.StartupTaintPrefix)
	}
	return c.MaxPods.Startup != NoReduction
}

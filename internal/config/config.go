// Package config reads, defaults and validates nodeinit's configuration.
package config

import (
	"strings"
	"time"
)

const (
	// DefaultPath is read when no other file is named. No file there means the defaults.
	DefaultPath = "/etc/nodeinit/config.yaml"
	// APIVersion is the only format version that this build reads.
	APIVersion = "nodeinit/v1"
	// Kind is the only kind of document.
	Kind = "Config"

	// DefaultTaintKey has the prefix that makes cluster-autoscaler count a node as on its way.
	DefaultTaintKey = StartupTaintPrefix + "nodeinit"
	// StartupTaintPrefix is what cluster-autoscaler recognises without a flag.
	StartupTaintPrefix = "startup-taint.cluster-autoscaler.kubernetes.io/"
	// ControllerTaintPrefix is what node-readiness-controller demands, and ControllerTaintKey the default with it.
	ControllerTaintPrefix = "readiness.k8s.io/"
	ControllerTaintKey    = ControllerTaintPrefix + "nodeinit"
	// StatusTaintKey marks a released node that should take no new pods for now.
	StatusTaintKey = "status-taint.cluster-autoscaler.kubernetes.io/nodeinit"
)

// Config is a whole configuration file, with the defaults filled in.
type Config struct {
	// The format version.
	APIVersion string `yaml:"apiVersion"`
	// Always Config.
	Kind string `yaml:"kind"`
	// With observe, nodeinit reports and pre-pulls, and never taints, caps, restarts or evicts.
	Mode Mode `yaml:"mode"`
	// How long everything must have passed together before the release.
	StableFor time.Duration `yaml:"stableFor"`
	// When to stop waiting.
	Deadline Deadline `yaml:"deadline"`
	// The taint that holds a new node.
	Taint Taint `yaml:"taint"`
	// The pod capacity of a held node.
	MaxPods MaxPods `yaml:"maxPods"`
	// Kubelet's systemd unit.
	Kubelet Kubelet `yaml:"kubelet"`
	// Which DaemonSets are waited for.
	DaemonSets DaemonSets `yaml:"daemonSets"`
	// What is pre-pulled, beyond the images of the cluster's DaemonSets.
	Images Images `yaml:"images"`
	// What else must be healthy before the release, and is watched after it.
	Checks []Check `yaml:"checks"`
	// How pods are moved off a node for a failing check.
	Drain Drain `yaml:"drain"`
	// Where Prometheus metrics go. By default, nowhere.
	Metrics Metrics `yaml:"metrics"`
	// Labels that a running fleet takes on gradually, to turn a DaemonSet on that selects them.
	RolloutLabels []RolloutLabel `yaml:"rolloutLabels"`
}

// Mode says whether nodeinit acts or only reports.
type Mode string

// The modes.
const (
	Enforce Mode = "enforce"
	Observe Mode = "observe"
)

// Deadline says when to stop waiting.
type Deadline struct {
	// When a discovered DaemonSet or an optional check is given up, counted from when it could first have started.
	Optional time.Duration `yaml:"optional"`
	// When run and then take effect, counted from kubelet's first start in this boot.
	Required time.Duration `yaml:"required"`
	// What happens to a node that is still held at the required deadline.
	Then Then `yaml:"then"`
	// A program and its arguments, run once at the required deadline. No shell is involved.
	Run []string `yaml:"run"`
}

// Then is what happens at the required deadline.
type Then string

// The choices at the required deadline.
const (
	ThenHold    Then = "hold"
	ThenRelease Then = "release"
)

// Taint describes the startup taint.
type Taint struct {
	// The startup taint's key. Its effect is NoSchedule.
	Key string `yaml:"key"`
	// Whose rights remove the taint, since kubelet's may not.
	LiftedBy LiftedBy `yaml:"liftedBy"`
	// The second identity, for liftedBy: kubeconfig.
	Kubeconfig string `yaml:"kubeconfig"`
	// Keys of other taints that go away by themselves, added to the built-in list.
	Passing []string `yaml:"passing"`
}

// LiftedBy names the identity that changes taints.
type LiftedBy string

// The ways to lift the taint.
const (
	ByToken      LiftedBy = "token"
	ByKubeconfig LiftedBy = "kubeconfig"
	ByController LiftedBy = "controller"
)

// MaxPods describes the cap.
type MaxPods struct {
	// The cap while the node is held: auto, none or a number.
	Startup Cap `yaml:"startup"`
	// Rising values of maxPods, by which workloads are admitted in waves.
	Ramp []int `yaml:"ramp"`
	// How long a wave may take to become Ready.
	RampTimeout time.Duration `yaml:"rampTimeout"`
}

// Cap is a number of pods, or CapAuto or CapNone.
type Cap int

// The caps that are written as words.
const (
	CapAuto Cap = 0
	CapNone Cap = -1
)

// Kubelet names kubelet's unit and says who starts it.
type Kubelet struct {
	// The name of kubelet's service unit.
	Unit string `yaml:"unit"`
	// Whether nodeinit starts kubelet. With auto it does once kubelet's files exist and cloud-init has finished, unless something else starts it on this machine.
	Start Start `yaml:"start"`
}

// Start says whether nodeinit starts kubelet.
type Start string

// The choices for starting kubelet.
const (
	StartAuto   Start = "auto"
	StartAlways Start = "always"
	StartNever  Start = "never"
)

// DaemonSets chooses the DaemonSets that are waited for.
type DaemonSets struct {
	// Wait, until the optional deadline, for each DaemonSet that belongs on this node and tolerates the taint.
	Discover bool `yaml:"discover"`
	// DaemonSets, as namespace/name, that are never given up at the optional deadline.
	Require []string `yaml:"require"`
	// DaemonSets that are not waited for, as namespace/name with * for any text.
	Ignore []string `yaml:"ignore"`
	// Who says that a pod is ready. With probe, nodeinit runs the pod's own probes without waiting out their period.
	Readiness Readiness `yaml:"readiness"`
}

// Readiness says who judges a pod.
type Readiness string

// The judges.
const (
	KubeletReadiness Readiness = "kubelet"
	ProbeReadiness   Readiness = "probe"
)

// Images describes the pre-pull.
type Images struct {
	// Images to pull as soon as containerd answers.
	Pull []string `yaml:"pull"`
	// Files, folders or globs of DaemonSet manifests. The images of those that belong on this node are pulled.
	Manifests []string `yaml:"manifests"`
	// Files or globs of OCI or Docker archives, which are imported before anything is pulled.
	Archives []string `yaml:"archives"`
	// How many images are pulled at a time.
	Concurrency int `yaml:"concurrency"`
	// The first pull waits for a random part of this, so that nodes which boot together do not ask the registry together.
	StartJitter time.Duration `yaml:"startJitter"`
	// Also use the pull secrets of DaemonSets' pods. Any pod on the node can then run those images.
	PullSecrets bool `yaml:"pullSecrets"`
	// Kubelet's credential providers, for a machine on which kubelet is not set up yet.
	CredentialProviders CredentialProviders `yaml:"credentialProviders"`
}

// CredentialProviders stands in for kubelet's two flags.
type CredentialProviders struct {
	// As --image-credential-provider-config.
	Config string `yaml:"config"`
	// As --image-credential-provider-bin-dir.
	BinDir string `yaml:"binDir"`
}

// Drain describes the eviction of a node's pods.
type Drain struct {
	// When a drain stops trying, and gives its Lease back.
	Timeout time.Duration `yaml:"timeout"`
	// Also evict pods with an emptyDir volume, whose data is then lost.
	DeleteEmptyDirData bool `yaml:"deleteEmptyDirData"`
}

// Metrics says where metrics go.
type Metrics struct {
	// A file for node-exporter's textfile collector, ending in .prom.
	Textfile string `yaml:"textfile"`
	// An address, as host:port, on which to serve /metrics.
	Listen string `yaml:"listen"`
}

// RolloutLabel is a label that each node sets on itself.
type RolloutLabel struct {
	// The label's key.
	Key string `yaml:"key"`
	// Its value.
	Value string `yaml:"value"`
	// A running node sets it at a moment within this time, which follows from its name. A new node sets it at once.
	Spread time.Duration `yaml:"spread"`
}

func (l *RolloutLabel) setDefaults() { l.Spread = 10 * time.Minute }

// Capped reports whether a new node gets a cap. Under a key that it does not know, cluster-autoscaler would take one for the node's size.
func (c Config) Capped() bool {
	if c.MaxPods.Startup == CapAuto {
		return strings.HasPrefix(c.Taint.Key, StartupTaintPrefix)
	}
	return c.MaxPods.Startup != CapNone
}

// Default is the configuration of a node that has no file.
func Default() Config {
	return Config{
		APIVersion: APIVersion,
		Kind:       Kind,
		Mode:       Enforce,
		Deadline:   Deadline{Optional: 3 * time.Minute, Required: 10 * time.Minute, Then: ThenHold},
		Taint:      Taint{Key: DefaultTaintKey, LiftedBy: ByToken},
		MaxPods:    MaxPods{Startup: CapAuto, RampTimeout: 30 * time.Second},
		Kubelet:    Kubelet{Unit: "kubelet.service", Start: StartAuto},
		DaemonSets: DaemonSets{Discover: true, Readiness: KubeletReadiness},
		Images:     Images{Concurrency: 10},
		Drain:      Drain{Timeout: 10 * time.Minute},
	}
}

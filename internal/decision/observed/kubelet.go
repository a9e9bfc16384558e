package observed

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/api"
)

// Kubelet is what the host shows of kubelet.
type Kubelet struct {
	Running bool
	// Started is when the running process began.
	Started Instant
	// Down says why kubelet is not running.
	Down api.Problem
	// Startable says that kubelet's unit, and the files that kubelet needs, exist.
	Startable bool
	// Loaded says that systemd has loaded kubelet's unit. NoHook says why that unit lacks nodeinit's hook, if it does.
	Loaded bool
	NoHook string
	// Bootstrapper names the program that starts kubelet on this kind of machine, if any.
	Bootstrapper string
	// Provisioner names the program that is still running the machine's user data, if any.
	Provisioner string
	// Containerd is looked at only while kubelet is not running.
	Containerd Containerd
	// Enabled says that systemd starts kubelet at each boot.
	Enabled bool
	// InstalledAt is when nodeinit's hook was installed.
	InstalledAt time.Time

	// Hooked says that the running process got its arguments from the hook, and Unhooked why it did not.
	Hooked   bool
	Unhooked string
	// ReducedMaxPods is the --max-pods among those arguments, or 0.
	ReducedMaxPods int
	Record         HookRecord

	Configured
}

// Containerd is what the host shows of a containerd that has yet to be started.
type Containerd struct {
	// Idle says that containerd has not run in this boot, and that systemd has no job to start it.
	Idle bool
	// Final says that containerd's config and disk are known to be set up as kubelet will use them, so it is safe to start early.
	// NotFinal says why they are not, if that will last until the bootstrapper starts containerd.
	Final    bool
	NotFinal string
}

// Configured is kubelet's own configuration, without what nodeinit's hook adds.
type Configured struct {
	NodeName   string
	Labels     map[string]string
	Taints     []corev1.Taint
	Capacity   int
	StaticPods int
	Facts
}

// HookRecord is what the hook has done in this boot. Its JSON is a stored format.
type HookRecord struct {
	// FirstStart is when kubelet first started with all its files in place.
	FirstStart Instant `json:"firstStart,omitempty"`
	// Fresh says that kubelet had never run a pod at its first start.
	Fresh bool `json:"fresh,omitempty"`
	// MaxPods is the highest reduced maxPods that kubelet has been given.
	MaxPods int `json:"cap,omitempty"`
	// NotReduced says why kubelet was given no reduced maxPods at its first start.
	NotReduced string `json:"notReduced,omitempty"`
	// NodeName is the name under which kubelet last started.
	NodeName string `json:"nodeName,omitempty"`
	Grant    Grant  `json:"grant,omitzero"`
}

// Grant is the API server's last answer to the hook's question: could the startup taint be removed again? Its JSON is a stored format.
type Grant struct {
	Asked Instant `json:"asked,omitempty"`
	// Found is set after a yes, Missing after a clear no, and Unanswered if the time ran out.
	Found      bool        `json:"found,omitempty"`
	Missing    api.Problem `json:"missing,omitzero"`
	Unanswered bool        `json:"unanswered,omitempty"`
}

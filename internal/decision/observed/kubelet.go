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
	// Down says why it is not running.
	Down api.Problem
	// Startable says that its unit and the files that it needs exist.
	Startable bool
	// Loaded says that systemd has its unit, and NoHook why that lacks the hook, if it does.
	Loaded bool
	NoHook string
	// Bootstrapper names the program that starts kubelet on this kind of machine, if any.
	Bootstrapper string
	// Provisioner names the program that is still running the machine's user data, if any.
	Provisioner string
	// Containerd is looked at only while kubelet is not running.
	Containerd Containerd
	// Enabled says that systemd starts it at each boot.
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
	// Idle says that it has not run in this boot, and that no one has asked for that.
	Idle bool
	// Final says that its config and its disk are known to be as they will be for kubelet. NotFinal says why not, if that will last until it is started.
	Final    bool
	NotFinal string
}

// Configured is how kubelet is set up, nodeinit aside.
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
	// NotReduced says why it was given none at its first start.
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

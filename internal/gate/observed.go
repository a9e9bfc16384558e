package gate

import (
	"cmp"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodeinit/nodeinit/internal/plan"
	"github.com/nodeinit/nodeinit/internal/pods"
)

// An Instant is a moment on the boot clock, which starts with the kernel and
// cannot be stepped. The zero value means never.
type Instant time.Duration

// Add returns the moment d after i.
func (i Instant) Add(d time.Duration) Instant { return i + Instant(d) }

// Sub returns the time from earlier to i.
func (i Instant) Sub(earlier Instant) time.Duration { return time.Duration(i - earlier) }

// BootTimeDrift is how far Observed.BootTime may be off. It is in messages, so it moves only when the clock is stepped.
const BootTimeDrift = 2 * time.Second

// Observed is all that is known about the node. Decide changes none of it.
type Observed struct {
	// BootID is the kernel's id of this boot, and BootTime the wall time at which it began.
	BootID   string
	BootTime time.Time
	// Config is set when the configuration cannot be read and none was kept.
	Config  Problem
	Kubelet Kubelet
	// Leaving is set while nodeinit is being uninstalled.
	Leaving bool
	// Connected is when kubelet's credentials could first be used.
	Connected Instant

	// Node is the last version seen, or nil if there is none.
	Node       *corev1.Node
	NodeSource Source
	// Pods are those bound to the node.
	Pods      []*corev1.Pod
	PodSource Source
	// PodsCame stands in for them while there is no Node: kubelet's disk has more than its static pods, or cannot be read.
	PodsCame bool
	// DaemonSets are all of the cluster's.
	DaemonSets      []*appsv1.DaemonSet
	DaemonSetSource Source
	// Drivers has each DRA driver with a ResourceSlice on the node, and whether it has published them all.
	Drivers      map[string]bool
	DriverSource Source
	// Running holds the ids of the containers that the runtime is running.
	Running       map[string]bool
	RunningSource Source
	// Serving has the containers of each pod that passes its probes, as nodeinit runs them.
	Serving map[types.UID][]string
	Files   Files
	// Missing is true for each object that was looked for and does not exist.
	Missing map[pods.Mount]bool

	// Checks has a result for each check that has been tried, by name.
	Checks map[string]Result

	TaintLease, DrainLease Lease
	// Refusals says why pods could not be evicted.
	Refusals map[types.UID]Problem
	// TaintWrite is why the last change to nodeinit's taints failed.
	TaintWrite Problem
}

// Files is what the manifests on the node's disk hold.
type Files struct {
	DaemonSets []*appsv1.DaemonSet
	StaticPods []*corev1.Pod
}

// A Source says whether an observation can be relied on. The zero value has not answered yet.
type Source struct {
	Current bool
	Problem
}

func (s Source) orNoAnswer() Problem { return cmp.Or(s.Problem, Problem{Reason: "no answer yet"}) }

// Kubelet is what the host shows of kubelet.
type Kubelet struct {
	Running bool
	// Started is when the running process began.
	Started Instant
	// Down says why it is not running.
	Down Problem
	// Startable says that its unit and the files that it needs exist.
	Startable bool
	// Loaded says that systemd has its unit, and NoHook why that lacks the hook, if it does.
	Loaded bool
	NoHook string
	// Bootstrapper names the program that starts kubelet on this kind of machine, if any.
	Bootstrapper string
	// Provisioner names the program that is still running the machine's user data, if any.
	Provisioner string
	// Enabled says that systemd starts it at each boot.
	Enabled bool
	// InstalledAt is when nodeinit's hook was installed.
	InstalledAt time.Time

	// Hooked says that the running process got its arguments from the hook, and Cap is the cap among them.
	Hooked bool
	Cap    int
	// Unhooked says why it did not.
	Unhooked string
	// Record is what the hook has done in this boot.
	Record Record

	Vendor
}

// Vendor is how kubelet is set up, nodeinit aside.
type Vendor struct {
	NodeName   string
	Labels     map[string]string
	Taints     []corev1.Taint
	Capacity   int
	StaticPods int
	plan.Facts
}

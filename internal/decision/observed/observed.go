// Package observed is the input of a decision: what the host, the container runtime and the API server show of the node.
package observed

import (
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/decision/pods"
	"github.com/nodeinit/nodeinit/internal/decision/scheduling"
)

// BootTimeDrift is how far State.BootTime may be off. It is in messages, so it moves only when the clock is stepped.
const BootTimeDrift = 2 * time.Second

// State is all that is known about the node at one moment. A decision changes none of it.
type State struct {
	// BootID is the kernel's ID of this boot, and BootTime the wall time at which it began.
	BootID   string
	BootTime time.Time
	// Config is set when the config cannot be read and there is no last good one.
	Config        api.Problem
	ClusterConfig ClusterConfig
	Kubelet       Kubelet
	// Uninstalling is set during nodeinit uninstall, and Stopping once nodeinit has been told to end.
	Uninstalling, Stopping bool
	// GrantFound says that the cluster now has the grant (the objects that let a node remove its taint), which the hook had found missing.
	GrantFound bool
	// Connected is when kubelet's credentials could first be used.
	Connected Instant

	// Node is the last version seen, or nil if there is none.
	Node       *corev1.Node
	NodeSource Source
	// Pods are those bound to the node.
	Pods      []*corev1.Pod
	PodSource Source
	// PodsOnDisk says that kubelet's directory has pods other than static ones, or cannot be
	// read. It stands in for Pods while there is no Node.
	PodsOnDisk bool
	// DaemonSets are all those of the cluster. They are listed only until the release.
	DaemonSets      []*appsv1.DaemonSet
	DaemonSetSource Source
	// DaemonSetsListed is when that list arrived.
	DaemonSetsListed Instant
	// Pending are the cluster's unschedulable pods, as they were last listed while the node was held.
	Pending []scheduling.PendingPods
	// Drivers has each DRA driver with a ResourceSlice on the node, and whether it has published them all.
	Drivers      map[string]bool
	DriverSource Source
	// Running has the start of each container that the runtime is running, by its ID.
	Running       map[string]Instant
	RunningSource Source
	// Serving has, by pod, the IDs of the containers of each pod that passes its probes when nodeinit runs them.
	Serving map[types.UID][]string
	Files   Files
	// Images says of each pre-pulled image, by its normalized name, whether it is on the node, or else why not.
	Images map[string]Source
	// Missing is true for each Secret or ConfigMap that was looked for and does not exist.
	Missing map[pods.Mount]bool

	// Checks has a result for each check of the host that has been tried, by name.
	Checks map[string]CheckResult

	TaintLease, DrainLease Lease
	// Refusals says why pods could not be evicted.
	Refusals map[types.UID]api.Problem
	// TaintWrite is why the last change to nodeinit's taints failed.
	TaintWrite api.Problem
	// WindowRefused is why the API server denied the last cordon window, though it allows nodeinit's other changes.
	WindowRefused api.Problem
	// LastWrite is the last attempt to change the taints. It is forgotten when the Node has been read again.
	LastWrite Write
	// PodsRead is a read of the pods that did not rely on the watch. It is forgotten at the next attempt to change the taints.
	PodsRead PodsRead
}

// WithoutConfig reports whether the node is known to lack the config that it should have, with no last good one either.
func (s *State) WithoutConfig() bool {
	return s.Config != api.Problem{} || !s.ClusterConfig.InForce && s.ClusterConfig.Reason != ""
}

// WallTime converts a moment on the boot clock.
func (s *State) WallTime(at Instant) time.Time { return s.BootTime.Add(time.Duration(at)) }

// Instant converts a wall time. One from before this boot is negative.
func (s *State) Instant(at time.Time) Instant { return Instant(at.Sub(s.BootTime)) }

// NodeCondition returns the Node's condition of that type, or an empty one.
func (s *State) NodeCondition(kind corev1.NodeConditionType) corev1.NodeCondition {
	if s.Node != nil {
		for _, c := range s.Node.Status.Conditions {
			if c.Type == kind {
				return c
			}
		}
	}
	return corev1.NodeCondition{}
}

// Labels returns the Node's, or kubelet's own until there is a Node.
func (s *State) Labels() map[string]string {
	if s.Node == nil {
		return s.Kubelet.Labels
	}
	return s.Node.Labels
}

// NodeTaints returns the Node's taints, or none if there is no Node.
func (s *State) NodeTaints() []corev1.Taint {
	if s.Node == nil {
		return nil
	}
	return s.Node.Spec.Taints
}

// A Source says whether an observation can be relied on. The zero value has not answered yet.
type Source struct {
	Current bool
	api.Problem
}

// ClusterConfig is how things stand with the ConfigMap that configFrom names.
type ClusterConfig struct {
	// InForce says that the node has had a valid config from the ConfigMap.
	InForce bool
	// Changed is the config's new hash. It is set only for the one decision that follows the change.
	Changed string
	// Source is current if the config in force is the ConfigMap's latest version.
	Source
}

// Files is what the manifests on the node's disk hold.
type Files struct {
	DaemonSets []*appsv1.DaemonSet
	StaticPods []*corev1.Pod
}

// A Lease is where the node stands with one pool of the disruption limit. The zero value has not answered yet.
type Lease struct {
	Held bool
	// Lasting says that the Lease would stay taken for an hour if the node were deleted.
	Lasting bool
	// Full says that other nodes hold all of the pool's Size.
	Full bool
	Size int
	// Problem is why the pool cannot be asked.
	api.Problem
}

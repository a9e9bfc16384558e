// Package history holds what happened to one Node, tells it as a timeline, and checks it against nodeinit's promises.
// It knows nothing of nodeinit's code, so a mistake there cannot hide itself here.
package history

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

// The names by which nodeinit shows on a Node.
const (
	StartupKey = "startup-taint.cluster-autoscaler.kubernetes.io/nodeinit"
	StatusKey  = "status-taint.cluster-autoscaler.kubernetes.io/nodeinit"
	Condition  = "NodeinitReady"
	PhaseLabel = "nodeinit/phase"
	// CordonAnnotation and WindowTaint come with the cordon of a cordon window.
	CordonAnnotation = "nodeinit/cordon"
	WindowTaint      = "node.kubernetes.io/not-ready:PreferNoSchedule"
)

// History is every version of a Node and of its pods, and the events about it.
type History []Entry

// Entry is one write to the cluster. One of Node, Pod and Event is set.
type Entry struct {
	// Version is the resource version. With one etcd, it orders writes to different kinds too.
	Version uint64
	// At is when the write was seen.
	At    time.Time
	Node  *Node
	Pod   *Pod
	Event *Event
}

// Node is a version of the Node.
type Node struct {
	UID     string
	Deleted bool
	Ready   bool
	BootID  string
	// OnHold says that an operator has set nodeinit/override=hold.
	OnHold bool
	// Cordoned is spec.unschedulable, and OwnCordon says that the Node has CordonAnnotation.
	Cordoned, OwnCordon bool
	// Capacity is status.capacity.pods.
	Capacity int
	// Taints are written key:effect.
	Taints []string
	Phase  string
	// Verdict is the NodeinitReady condition, as text.
	Verdict string
}

// Pod is a version of a pod that is bound to the Node.
type Pod struct {
	UID, Name string
	Deleted   bool
	Ready     bool
	// DaemonSet is the owner's "namespace/name", if that is one.
	DaemonSet string
	// Workload is set for a pod that the startup taint should keep away.
	Workload bool
	// Leaving is set for one that has ended, or is being deleted.
	Leaving bool
	// Containers holds the ids of the running containers.
	Containers string
	// Reason is status.reason.
	Reason string
}

// Event is an event about the Node, or about a pod that its kubelet turned away.
type Event struct {
	Source, Type, Reason, Message string
}

// effect returns the effect of the taint with this key, or "".
func (n *Node) effect(key string) string {
	for _, taint := range n.Taints {
		if effect, ok := strings.CutPrefix(taint, key+":"); ok {
			return effect
		}
	}
	return ""
}

// inWindow reports whether a cordon keeps workloads off in place of the taint with this key.
func (n *Node) inWindow(key string) bool {
	return n.Cordoned && n.OwnCordon && n.effect(key) == "PreferNoSchedule"
}

// Windows returns how long each cordon window that has closed was seen to last.
func (h History) Windows() (lengths []time.Duration) {
	var opened time.Time
	for _, entry := range h.sorted() {
		switch {
		case entry.Node == nil:
		case entry.Node.inWindow(StartupKey) || entry.Node.inWindow(StatusKey):
			opened = cmp.Or(opened, entry.At)
		case !opened.IsZero():
			lengths, opened = append(lengths, entry.At.Sub(opened)), time.Time{}
		}
	}
	return lengths
}

// Events returns the events, oldest first.
func (h History) Events() []Event {
	var events []Event
	for _, entry := range h.sorted() {
		if entry.Event != nil {
			events = append(events, *entry.Event)
		}
	}
	return events
}

// sorted puts the entries in the order of their writes, which separate watches do not keep.
func (h History) sorted() History {
	return slices.SortedStableFunc(slices.Values(h), func(a, b Entry) int { return cmp.Compare(a.Version, b.Version) })
}

// without returns the elements of a that b lacks.
func without(a, b []string) []string {
	return slices.DeleteFunc(slices.Clone(a), func(s string) bool { return slices.Contains(b, s) })
}

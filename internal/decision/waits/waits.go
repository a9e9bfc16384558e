// Package waits says what a node can wait for, and why. The rules choose an ID and a reason code; package report has the sentences.
package waits

import (
	"slices"
	"strings"
)

// A Wait is one thing that the node is waiting for, and the reason that it does not pass yet.
type Wait struct {
	For ID
	Reason
}

// An ID identifies what is awaited. Subject is empty for a kind of which a node has only one.
type ID struct {
	Kind    Kind
	Subject string
}

// A Kind is a kind of thing to wait for.
type Kind int

// The kinds. names shows which of them have a subject.
const (
	Config Kind = iota + 1
	ClusterConfig
	Manifests
	Kubelet
	Node
	DaemonSetList
	PodList
	ResourceSlices
	CloudProvider
	CordonWindow
	StableFor
	Capacity
	LastChecks
	OwnTaint
	Override
	Drain

	DaemonSet
	Check
	Image
	Label
	OthersTaint
	Resource
	Driver
	Lease
	Wave
	// Controller is a platform's, which has yet to register the Node. Its name is the subject alone, so it must stay last.
	Controller
)

// names has what users see for each kind, with * for the subject. Status, metrics and the saved state all use these, so none may change.
var names = [...]string{
	Config: "config", ClusterConfig: "cluster config", Manifests: "manifests", Kubelet: "kubelet", Node: "Node",
	DaemonSetList: "DaemonSets", PodList: "pods", ResourceSlices: "ResourceSlices", CloudProvider: "cloud provider",
	CordonWindow: "cordon window", StableFor: "stableFor", Capacity: "pod capacity", LastChecks: "last checks",
	OwnTaint: "taint", Override: "override", Drain: "drain",

	DaemonSet: "DaemonSet *", Check: "check *", Image: "image *", Label: "label *", OthersTaint: "taint *",
	Resource: "resource *", Driver: "DRA driver *", Lease: "a Lease to *", Wave: "the wave to * pods", Controller: "*",
}

// ID identifies the one thing of a kind that has no subject.
func (k Kind) ID() ID { return ID{Kind: k} }

// Of identifies a thing of this kind, such as a DaemonSet by its namespace/name.
func (k Kind) Of(subject string) ID { return ID{k, subject} }

// IsService tells DaemonSets, checks and images from kubelet and the release's own steps.
func (k Kind) IsService() bool { return k == DaemonSet || k == Check || k == Image }

// String is the name that users see, such as "check haproxy".
func (id ID) String() string { return strings.Replace(names[id.Kind], "*", id.Subject, 1) }

// Parse is the inverse of String, for a name that was read from the saved state or from a Node.
func Parse(name string) ID {
	for kind, pattern := range names[:Controller] {
		prefix, suffix, hasSubject := strings.Cut(pattern, "*")
		if !hasSubject && name == pattern {
			return Kind(kind).ID()
		}
		if subject, ok := strings.CutPrefix(name, prefix); hasSubject && ok && strings.HasSuffix(subject, suffix) {
			return Kind(kind).Of(strings.TrimSuffix(subject, suffix))
		}
	}
	return Controller.Of(name)
}

// MarshalText lets an ID be the key of a saved map.
func (id ID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText reads such a key.
func (id *ID) UnmarshalText(text []byte) error {
	*id = Parse(string(text))
	return nil
}

// Has reports whether any of the waits is for this thing.
func Has(all []Wait, id ID) bool {
	return slices.ContainsFunc(all, func(w Wait) bool { return w.For == id })
}

// Because reports whether any of the waits has this reason.
func Because(all []Wait, code Code) bool {
	return slices.ContainsFunc(all, func(w Wait) bool { return w.Code == code })
}

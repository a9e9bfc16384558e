package api

import (
	"encoding/json"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/input"
)

// Summary is the part of a Status that nodeinit publishes on its Node, for nodeinit nodes to read. Its JSON is a stored format.
type Summary struct {
	// Since is when the phase began.
	Since   time.Time `json:"since"`
	Waiting []Wait    `json:"waiting,omitempty"`
	// TaintKey is the key of the startup taint. MaxPods is kubelet's configured value, and is set while the Node may show less.
	TaintKey string `json:"taintKey,omitempty"`
	MaxPods  int    `json:"maxPods,omitempty"`
	// ConfigProblem is why the latest config cannot be used.
	ConfigProblem string `json:"configProblem,omitempty"`
	// NoGrant is why nodeinit only observes, if the cluster lacks what it takes to remove a taint.
	NoGrant Problem `json:"noGrant,omitzero"`
	// WithoutConfig says that the node has no last good config either. It is nil in an annotation from version 0.2.0.
	WithoutConfig *bool `json:"withoutConfig,omitempty"`
	// Reloaded is the last ReloadRequest that has been carried out.
	Reloaded string `json:"reloaded,omitempty"`
	// Failing are the checks that fail on a released node, whether or not they count against it.
	Failing []Check `json:"failing,omitempty"`
	// PullErrors are the pre-pulls that have failed, or are to be tried again, with only their image, state, attempts and error.
	PullErrors []Pull `json:"pullErrors,omitempty"`
}

// JSON is the annotation's value.
func (s Summary) JSON() string { return compact(s) }

// SummaryOf returns the zero value for a Node whose annotation cannot be read.
func SummaryOf(node *corev1.Node) (s Summary) {
	if json.Unmarshal([]byte(node.Annotations[StatusAnnotation]), &s) != nil {
		return Summary{}
	}
	return s
}

// ReloadRequest returns the value of the annotation that nodeinit reload sets, as a Summary repeats it.
func ReloadRequest(node *corev1.Node) string {
	return input.Line(node.Annotations[ReloadAnnotation], 64)
}

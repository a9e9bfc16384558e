package observed

import corev1 "k8s.io/api/core/v1"

// A Write is an attempt to change the Node's taints and cordon. The zero value is none.
type Write struct {
	// At is when the attempt ended, and NodeVersion the resource version that it was conditional on.
	At          Instant
	NodeVersion string
	// Cordons says that the write would open a cordon window.
	Cordons bool
	Result  WriteResult
}

// A WriteResult is what is known of a write's effect.
type WriteResult int

// The results.
const (
	Written WriteResult = iota
	// Conflict means that the Node had changed, so nothing was written.
	Conflict
	// Denied means that the API server will not accept this write.
	Denied
	// InDoubt is for any other failure. The write may have taken effect and lost its reply.
	InDoubt
)

// PodsRead is the result of one request for the node's pods. Pods is empty if the request failed.
type PodsRead struct {
	At   Instant
	Pods []*corev1.Pod
}

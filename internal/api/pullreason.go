package api

// A PullReason says why an image is pulled. Its values are a public format.
type PullReason string

// The reasons.
const (
	ForSandbox    PullReason = "sandbox"
	ForStaticPod  PullReason = "staticPod"
	ForDaemonSet  PullReason = "daemonSet"
	ForConfig     PullReason = "config"
	ForBoundPod   PullReason = "boundPod"
	ForPendingPod PullReason = "pendingPod"
)

// ForWorkload reports whether the image is no part of the node's own start. Kubelet is in charge of such an image, so it is never pinned.
func (r PullReason) ForWorkload() bool { return r == ForBoundPod || r == ForPendingPod }

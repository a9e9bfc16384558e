package prepull

import (
	"slices"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision/pods"
)

// A Priority says who waits for an image. A lower number is more urgent, and a pull gets only the bandwidth that more urgent ones leave.
type Priority int

// The priorities.
const (
	// ForRelease is for what a held node waits for.
	ForRelease Priority = iota
	// ForPod is for an image that a pod on the node needs. Kubelet's own pulls have this priority too.
	ForPod
	// ForLater is for an image that may be needed later.
	ForLater
)

// A Pull is an image's place in the order.
type Pull struct {
	Ref      string
	Reason   api.PullReason
	Priority Priority
	// First puts the image ahead of the others of its priority, since their pods cannot start before its pod has.
	First bool
}

// NodeImages are a node's images, by their source. To add a source, add a field here and a line to InOrder.
type NodeImages struct {
	Listed     []config.Image
	StaticPods []string
	// Awaited are the images of the DaemonSets that the release waits for, the most urgent first.
	Awaited, OtherDaemonSets []string
	// Network are the images in Awaited that may belong to a network plugin.
	Network []string
	// Pending are the images of unschedulable pods that may come to the node, the most wanted
	// first. Starting are those of pods that have just been bound.
	Pending, Starting []string
	// InUse are the images of the pods that are bound to the node. They add no pull, but raise the priority of one from another source.
	InUse    []string
	Released bool
}

// InOrder returns each image once, the most urgent first.
func (n NodeImages) InOrder() (pulls []Pull) {
	inUse, seen := map[string]bool{}, map[string]bool{}
	for _, ref := range n.InUse {
		inUse[pods.CanonicalImage(ref)] = true
	}
	add := func(reason api.PullReason, awaited bool, refs []string) {
		for _, ref := range refs {
			pull, name := Pull{Ref: ref, Reason: reason, Priority: ForLater}, pods.CanonicalImage(ref)
			if awaited && !n.Released {
				pull.Priority, pull.First = ForRelease, slices.Contains(n.StaticPods, ref) || slices.Contains(n.Network, ref)
			} else if inUse[name] {
				pull.Priority = ForPod
			}
			if !seen[name] {
				seen[name], pulls = true, append(pulls, pull)
			}
		}
	}
	// A static pod may be the node's way to the API server.
	add(api.ForStaticPod, true, n.StaticPods)
	add(api.ForDaemonSet, true, n.Awaited)
	add(api.ForConfig, true, config.References(slices.DeleteFunc(slices.Clone(n.Listed), func(entry config.Image) bool { return !entry.Required })))
	add(api.ForConfig, false, config.References(n.Listed))
	add(api.ForDaemonSet, false, n.OtherDaemonSets)
	add(api.ForPendingPod, false, n.Pending)
	add(api.ForBoundPod, false, n.Starting)
	slices.SortStableFunc(pulls, func(a, b Pull) int { return int(a.Priority - b.Priority) })
	return pulls
}

// Awaits reports whether the config makes the release wait for this DaemonSet, if it gets a pod on the node.
func Awaits(cfg config.Config, key string) bool {
	rules := cfg.DaemonSets
	return rules.Requires(key) || rules.Discover && !rules.Ignores(key) ||
		slices.ContainsFunc(cfg.Checks, func(c config.Check) bool { return c.DaemonSet != nil && c.DaemonSet.Name == key })
}

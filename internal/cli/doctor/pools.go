package doctor

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/nodeinit/nodeinit/internal/cli/fleet"
	"github.com/nodeinit/nodeinit/internal/input"
	"github.com/nodeinit/nodeinit/internal/platform"
)

const (
	// newest is how many of a pool's newest nodes must be held before doctor warns.
	newest = 3
	// usualHold is the default deadline.optional. A healthy node is released before that.
	usualHold = 3 * time.Minute
)

// pools finds two problems that a platform's own view of a node pool hides: the platform counts a held node as available,
// and does not know that a node has joined without nodeinit.
func (r *Report) pools(all []fleet.Node, now time.Time) {
	byPool := map[string][]fleet.Node{}
	for _, n := range all {
		byPool[poolOf(n)] = append(byPool[poolOf(n)], n)
	}
	for _, pool := range slices.Sorted(maps.Keys(byPool)) {
		nodes, subject := byPool[pool], cmp.Or(prefixed("the pool ", pool), "the cluster")
		slices.SortFunc(nodes, func(a, b fleet.Node) int { return b.Object.CreationTimestamp.Compare(a.Object.CreationTimestamp.Time) })
		held := slices.IndexFunc(nodes, func(n fleet.Node) bool { return !n.Held() || n.Phase.Working() || n.OnHold() })
		if held < 0 {
			held = len(nodes)
		}
		if held >= min(newest, len(nodes)) && now.Sub(nodes[held-1].Object.CreationTimestamp.Time) > usualHold {
			r.add("pools", Warning, fmt.Sprintf("the newest nodes of %s are all held, %d of its %d, and a rolling replacement would count them as available", subject, held, len(nodes)),
				"pause any replacement of its nodes, and see nodeinit nodes --stuck")
		}
		// A node that is older than the pool's first node with nodeinit has not missed nodeinit: the rollout has just not
		// replaced it yet.
		missed := slices.DeleteFunc(slices.Clone(nodes), func(n fleet.Node) bool {
			created := n.Object.CreationTimestamp
			return n.Phase != "" || n.Tainted || now.Sub(created.Time) < 10*time.Second ||
				!slices.ContainsFunc(nodes, func(other fleet.Node) bool {
					return other.Phase != "" && !created.Before(&other.Object.CreationTimestamp)
				})
		})
		if pool != "" && len(missed) > 0 {
			r.add("pools", Warning, fmt.Sprintf("%d of the %d nodes of %s have joined without nodeinit, such as %s", len(missed), len(nodes), subject, missed[0].Name),
				"see the machine's console log; with more than one part in the user data, use nodeinit cloud-init --format mime")
		}
	}
}

func poolOf(n fleet.Node) string { return input.Line(platform.Pool(n.Object), 100) }

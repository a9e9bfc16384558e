package kube

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/kube/manifests"
)

const (
	// leaseLife is how long a Lease stays its holder's without a renewal.
	leaseLife = time.Minute
	// drainedLife replaces leaseLife for a node that drains itself. An autoscaler soon deletes an empty node, and if that
	// freed its Lease, one fault could drain the whole cluster a few nodes at a time.
	drainedLife = time.Hour
	// clockSlack is how far two nodes' clocks may differ before one takes a live Lease for a dead one.
	clockSlack = 30 * time.Second
	// lastChance is how long an expired Lease is left to its holder. After an outage of the API server, all have expired.
	lastChance = 15 * time.Second
)

// A pool is what one list has shown of a pool's Leases.
type pool struct {
	size int
	// own is the Lease that names this node. counts says that it is within the limit: fewer than size other nodes hold a Lease before it.
	own    *coordinationv1.Lease
	counts bool
	free   []*coordinationv1.Lease
	// expiring says that a Lease is in its last chance.
	expiring bool
}

// A sighting is when a version of a Lease was first seen, and first seen expired, by this node's monotonic clock.
type sighting struct {
	version     string
	at, expired time.Time
}

// poolSize is what the pool's first Lease says. It reports false where the manifests were applied without their Leases.
func poolSize(kind api.Pool, leases []coordinationv1.Lease) (int, bool) {
	i := slices.IndexFunc(leases, func(l coordinationv1.Lease) bool { return l.Name == kind.Lease(0) })
	if i < 0 {
		return 0, false
	}
	size, err := strconv.Atoi(leases[i].Annotations[api.SizeAnnotation])
	return min(max(size, 0), manifests.LargestPool), err == nil
}

// withMissing adds the Leases that are yet to be created, as free ones with no version.
func withMissing(leases []coordinationv1.Lease, kind api.Pool, size int) []coordinationv1.Lease {
	for i := range size {
		if name := kind.Lease(i); !slices.ContainsFunc(leases, func(l coordinationv1.Lease) bool { return l.Name == name }) {
			leases = append(leases, coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{api.PoolLabel: string(kind)}}})
		}
	}
	return leases
}

// readPool sorts a pool's Leases, of which size may be held at a time, and brings sightings up to date.
// The size falls as the cluster shrinks, so a Lease counts wherever it is, and the last ones are given back.
func readPool(leases []coordinationv1.Lease, size int, node string, sightings map[string]sighting, now time.Time) pool {
	p, others := pool{size: size}, 0
	byIndex := func(a, b *coordinationv1.Lease) int {
		return cmp.Or(len(a.Name)-len(b.Name), cmp.Compare(a.Name, b.Name))
	}
	for _, lease := range slices.SortedFunc(slices.Values(pointers(leases)), byIndex) {
		seen := sightings[lease.Name]
		if seen.version != lease.ResourceVersion {
			seen = sighting{version: lease.ResourceVersion, at: now}
		}
		// A Lease also expires when this node has seen it unchanged for its whole duration, since a
		// holder whose clock runs ahead writes a time in the future.
		renewed, life := lease.Spec.RenewTime, lifeOf(lease)
		if seen.expired.IsZero() && (now.Sub(seen.at) > life || renewed == nil || now.Sub(renewed.Time) > life+clockSlack) {
			seen.expired = now
		}
		sightings[lease.Name] = seen
		switch {
		case holder(lease) == node:
			p.own, p.counts = lease, others < size
		case holder(lease) == "", !seen.expired.IsZero() && now.Sub(seen.expired) >= lastChance:
			p.free = append(p.free, lease)
		default:
			p.expiring = p.expiring || !seen.expired.IsZero()
			others++
		}
	}
	// Every node finds the same ones free, so those that take one together cannot pass the size.
	p.free = p.free[:min(len(p.free), max(size-others, 0))]
	return p
}

// lifeOf returns the Lease's duration, within bounds, so that a holder cannot claim any duration that it likes.
func lifeOf(lease *coordinationv1.Lease) time.Duration {
	if seconds := lease.Spec.LeaseDurationSeconds; seconds != nil {
		return min(max(time.Duration(*seconds)*time.Second, leaseLife), drainedLife)
	}
	return leaseLife
}

// anyFree chooses at random, so that nodes that fail together do not all reach for the same Lease.
func (p pool) anyFree() *coordinationv1.Lease { return p.free[rand.N(len(p.free))] }

func holder(lease *coordinationv1.Lease) string {
	if lease.Spec.HolderIdentity == nil {
		return ""
	}
	return *lease.Spec.HolderIdentity
}

package cluster

import (
	"math/rand/v2"
	"strconv"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/nodeinit/nodeinit/internal/manifests"
)

const (
	// leaseLife is how long a Lease stays its holder's without a renewal.
	leaseLife = time.Minute
	// clockSlack is how far two nodes' clocks may differ before one takes a live Lease for a dead one.
	clockSlack = 30 * time.Second
)

// A pool is what one list has shown of a pool's Leases.
type pool struct {
	size int
	// own is the Lease that names this node, and counts whether it is one of the first size.
	own    *coordinationv1.Lease
	counts bool
	free   []*coordinationv1.Lease
}

// A sighting is when a version of a Lease was first seen, by this node's monotonic clock.
type sighting struct {
	version string
	at      time.Time
}

// readPool sorts the Leases, and brings sightings up to date. It reports false if they are not a pool.
func readPool(kind manifests.Pool, leases []coordinationv1.Lease, node string, sightings map[string]sighting, now time.Time) (pool, bool) {
	byName := make(map[string]*coordinationv1.Lease, len(leases))
	var p pool
	for i := range leases {
		byName[leases[i].Name] = &leases[i]
		if holder(&leases[i]) == node {
			p.own = &leases[i]
		}
	}
	first := byName[kind.Lease(0)]
	if first == nil {
		return p, false
	}
	size, err := strconv.Atoi(first.Annotations[manifests.SizeAnnotation])
	if err != nil {
		return p, false
	}
	p.size = min(max(size, 0), manifests.LargestPool)

	for i := range p.size {
		lease := byName[kind.Lease(i)]
		if lease == nil {
			continue
		}
		if sightings[lease.Name].version != lease.ResourceVersion {
			sightings[lease.Name] = sighting{lease.ResourceVersion, now}
		}
		// A holder whose clock ran ahead leaves a time that would not pass for long.
		unchanged := now.Sub(sightings[lease.Name].at) > leaseLife
		switch renewed := lease.Spec.RenewTime; {
		case holder(lease) == node:
			p.own, p.counts = lease, true
		case holder(lease) == "", unchanged, renewed == nil, now.Sub(renewed.Time) > leaseLife+clockSlack:
			p.free = append(p.free, lease)
		}
	}
	return p, true
}

// anyFree chooses at random, so that nodes that fail together do not all reach for the same Lease.
func (p pool) anyFree() *coordinationv1.Lease { return p.free[rand.N(len(p.free))] }

func holder(lease *coordinationv1.Lease) string {
	if lease.Spec.HolderIdentity == nil {
		return ""
	}
	return *lease.Spec.HolderIdentity
}

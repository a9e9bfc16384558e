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
	// lastChance is how long an expired Lease is left to its holder. After an outage of the API server, all have expired.
	lastChance = 15 * time.Second
)

// A pool is what one list has shown of a pool's Leases.
type pool struct {
	size int
	// own is the Lease that names this node, and counts whether it is one of the first size.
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
		seen := sightings[lease.Name]
		if seen.version != lease.ResourceVersion {
			seen = sighting{version: lease.ResourceVersion, at: now}
		}
		// A holder whose clock ran ahead leaves a time that would not pass for long.
		renewed := lease.Spec.RenewTime
		if seen.expired.IsZero() && (now.Sub(seen.at) > leaseLife || renewed == nil || now.Sub(renewed.Time) > leaseLife+clockSlack) {
			seen.expired = now
		}
		sightings[lease.Name] = seen
		switch {
		case holder(lease) == node:
			p.own, p.counts = lease, true
		case holder(lease) == "", !seen.expired.IsZero() && now.Sub(seen.expired) >= lastChance:
			p.free = append(p.free, lease)
		case !seen.expired.IsZero():
			p.expiring = true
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

package manifests

import (
	"fmt"

	"github.com/nodeinit/nodeinit/internal/api"
)

// The default sizes of the two pools of Leases that form the disruption limit, and the largest size of either pool.
const (
	DefaultMaxTainted  = 20
	DefaultMaxDraining = 3
	LargestPool        = 500
)

// lease is one Lease as the template sees it.
type lease struct {
	Name string
	Pool api.Pool
	// Size is the pool's size on its first Lease, and empty on the others.
	Size string
}

// leasesOf returns a pool's Leases. Even a pool of size 0 has a first Lease, because that Lease records the size.
func leasesOf(p api.Pool, size int) []lease {
	leases := make([]lease, max(size, 1))
	for i := range leases {
		leases[i] = lease{Name: p.Lease(i), Pool: p}
	}
	leases[0].Size = fmt.Sprint(size)
	return leases
}

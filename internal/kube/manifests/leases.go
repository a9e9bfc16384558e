package manifests

import (
	"fmt"

	"github.com/nodeinit/nodeinit/internal/api"
)

// The pools' default sizes, and the limit to each.
const (
	DefaultMaxTainted  = 20
	DefaultMaxDraining = 3
	LargestPool        = 500
)

// lease is one Lease as the template sees it.
type lease struct {
	Name string
	Pool api.Pool
	// Size is empty on all but the first.
	Size string
}

// leasesOf has a first Lease even for a size of 0, to record it.
func leasesOf(p api.Pool, size int) []lease {
	leases := make([]lease, max(size, 1))
	for i := range leases {
		leases[i] = lease{Name: p.Lease(i), Pool: p}
	}
	leases[0].Size = fmt.Sprint(size)
	return leases
}

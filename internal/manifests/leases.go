package manifests

import "fmt"

const (
	// LeaseNamespace holds nothing but the pools, so that the permission to list its Leases shows no others.
	LeaseNamespace = "nodeinit"
	// PoolLabel names a Lease's pool.
	PoolLabel = "nodeinit/pool"
	// SizeAnnotation, on a pool's first Lease, says how many count. kubectl apply deletes none when a pool shrinks.
	SizeAnnotation = "nodeinit/pool-size"

	// The pools' default sizes, and the limit to each.
	DefaultMaxTainted  = 20
	DefaultMaxDraining = 3
	LargestPool        = 500
)

// A Pool is a fixed number of Leases. A node must hold one to do what the pool is named for.
type Pool string

// The pools.
const (
	TaintPool Pool = "taint"
	DrainPool Pool = "drain"
)

// Lease names one of the pool's Leases, counting from 0.
func (p Pool) Lease(index int) string { return fmt.Sprintf("%s-%s-%d", Name, p, index) }

// lease is one Lease as the template sees it.
type lease struct {
	Name string
	Pool Pool
	// Size is empty on all but the first.
	Size string
}

// leases has a first Lease even for a size of 0, to record it.
func (p Pool) leases(size int) []lease {
	leases := make([]lease, max(size, 1))
	for i := range leases {
		leases[i] = lease{Name: p.Lease(i), Pool: p}
	}
	leases[0].Size = fmt.Sprint(size)
	return leases
}

package api

import "fmt"

// The objects that nodeinit manifests makes.
const (
	// Namespace holds the service account and the DaemonSet.
	Namespace = "kube-system"
	// Name is that of the service account, the DaemonSet and the admission policy.
	Name = "nodeinit"
	// DaemonSet is the DaemonSet's namespace/name.
	DaemonSet = Namespace + "/" + Name
	// OptionsRole is the ClusterRole whose OptionsAnnotation holds the manifests.Options.
	OptionsRole       = Name + "-list-daemonsets"
	OptionsAnnotation = "nodeinit/options"
	// TaintKeysAnnotation lists, on the role's binding, the keys that the policy lets a node change.
	TaintKeysAnnotation = "nodeinit/taint-keys"
	// PendingPodsAnnotation, on the DaemonSet, tells nodes that their token may list pods.
	PendingPodsAnnotation = "nodeinit/pending-pods"
	// ProbeName is a name under which the admission policies let no one create a Node or a
	// Lease. A denied dry run shows that they are in force.
	ProbeName = "nodeinit-policy-probe"
	// LifterGroup is the group of the identity in taint.kubeconfig.
	LifterGroup = "nodeinit:lifters"
)

// The Leases of the disruption limit.
const (
	// LeaseNamespace holds nothing but the pools, so that the permission to list its Leases shows no others.
	LeaseNamespace = "nodeinit"
	// PoolLabel names a Lease's pool.
	PoolLabel = "nodeinit/pool"
	// SizeAnnotation, on a pool's first Lease, says how many of its Leases count. kubectl apply deletes none when a pool shrinks.
	SizeAnnotation = "nodeinit/pool-size"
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

package decision

import (
	"time"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/decision/pods"
	"github.com/nodeinit/nodeinit/internal/decision/waits"
)

// Slow is how long a service may take before nodeinit spends requests and words on why.
const Slow = 20 * time.Second

// Reads says what the agent should ask the API server for, besides its watches of the Node and its pods.
type Reads struct {
	// DaemonSets asks for them to be listed each minute, and Relist for the next list to come now.
	DaemonSets, Relist bool
	// PendingPods asks for the cluster's unschedulable pods.
	PendingPods bool
	// Grant asks for the grant to be looked for, which the hook has found missing.
	Grant bool
	// Token asks for a token ahead of its use, so that removing the taint takes one request.
	Token bool
	// Mounts are the Secrets and ConfigMaps to look for, since a slow pod may be waiting for one that does not exist.
	Mounts []pods.Mount
	// AtRest says that nothing waits for the API server. After an outage, a fleet of such nodes comes back slowly.
	AtRest bool
}

func (d *Decision) reads(cfg config.Config, seen *observed.State) Reads {
	pod := pods.ForToken(seen.Pods)
	return Reads{
		DaemonSets: !d.Next.Released(), Relist: d.Startup.Relist, PendingPods: d.Prepull.ListPending, Grant: d.Startup.NoGrant != api.Problem{},
		// A node's permission for a pod's token follows the binding by a moment. Kubelet's first status of the pod comes later than that.
		Token: cfg.Taint.LiftedBy != config.ByController && d.Next.Phase == api.Holding && d.Next.Startup.TaintKey != "" &&
			pod != nil && pod.Status.StartTime != nil,
		Mounts: d.awaitedMounts(), AtRest: d.Next.Phase.Working(),
	}
}

// awaitedMounts counts the time from when the Node could first have had pods.
func (d *Decision) awaitedMounts() (mounts []pods.Mount) {
	for _, ds := range d.Health.DaemonSets {
		if len(ds.Pods) > 0 && waits.Has(d.Startup.Waits, ds.For) && d.Clock.Elapsed(Slow, d.Health.CapacitySince) {
			mounts = append(mounts, pods.AwaitedMounts(ds.Pods[len(ds.Pods)-1])...)
		}
	}
	return mounts
}

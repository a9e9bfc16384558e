package health

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/decision/waits"
)

// FromThisBoot reports whether there is a Node, and kubelet has updated its status since the machine booted.
func FromThisBoot(seen *observed.State) bool {
	return seen.Node != nil && seen.Node.Status.NodeInfo.BootID == seen.BootID
}

// NodeReady reports whether the last version of the Node that was seen is Ready in this boot, even if the API server is unreachable now.
func NodeReady(seen *observed.State) bool {
	return FromThisBoot(seen) && seen.NodeCondition(corev1.NodeReady).Status == corev1.ConditionTrue
}

// currentNode passes if the Node's status can be believed.
func currentNode(seen *observed.State) Verdict {
	switch {
	case !seen.NodeSource.Current:
		return unknown(waits.FromSource(seen.NodeSource.Problem))
	case seen.Node == nil:
		return unknown(waits.Reason{Code: waits.NotRegistered})
	case !FromThisBoot(seen):
		return unknown(waits.Reason{Code: waits.NotReported})
	}
	return pass()
}

func (e *evaluation) node() Verdict {
	if v := currentNode(e.seen); !v.Passes() || NodeReady(e.seen) {
		return v
	}
	return fail(waits.Reason{Code: waits.NodeNotReady, Problem: api.Problem{Reason: e.seen.NodeCondition(corev1.NodeReady).Message}})
}

func (e *evaluation) showsMaxPods() bool {
	kubelet := e.seen.Kubelet
	if !kubelet.Running || !FromThisBoot(e.seen) {
		return false
	}
	switch shown := int(e.seen.Node.Status.Allocatable.Pods().Value()); {
	case kubelet.ReducedMaxPods > 0:
		return shown == kubelet.ReducedMaxPods
	// The state that recorded a reduction may have been lost. A low capacity counts only once the running kubelet has reported it.
	case e.in.ReducedMaxPods == 0 && shown < kubelet.Capacity && !kubelet.Record.Fresh && !e.in.UsedBefore:
		return e.reportedSinceStart()
	// Kubelet may count cores otherwise than nodeinit does, so anything above the reduced value will do.
	default:
		return shown > e.in.ReducedMaxPods || shown == kubelet.Capacity
	}
}

func (e *evaluation) noteCapacity() observed.Instant {
	if !e.showsMaxPods() {
		e.state.CapacitySince = 0
	} else if e.state.CapacitySince <= e.seen.Kubelet.Started {
		e.state.CapacitySince = e.clock.Now
	}
	return e.state.CapacitySince
}

// reportedSinceStart reports whether the Node's status is the running kubelet's. After a step of the clock, that takes its next report.
func (e *evaluation) reportedSinceStart() bool {
	heartbeat := e.seen.NodeCondition(corev1.NodeReady).LastHeartbeatTime.Time
	return !heartbeat.Before(e.seen.WallTime(e.seen.Kubelet.Started).Truncate(time.Second)) &&
		heartbeat.Before(e.seen.WallTime(e.clock.Now).Add(observed.BootTimeDrift))
}

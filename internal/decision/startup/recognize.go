package startup

import (
	"cmp"
	"time"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/decision/health"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
)

// These tell what kind of node this is, from what the Node and the machine show.

func (s *step) hasStartupTaint() bool { return len(s.startupTaints()) > 0 }
func (s *step) neverTainted() bool    { return s.TaintKey == "" }
func (s *step) usedBefore() bool      { return s.Machine.UsedBefore() }

// newStartupTaint is true when the startup taint is first seen. That includes a Node
// that is created again while the status taint holds it.
func (s *step) newStartupTaint() bool {
	return s.hasStartupTaint() && (s.State == Registering || s.Cause.usesStatusTaint())
}

func (s *step) startupTaintGone() bool {
	return s.seen.Node != nil && !s.neverTainted() && !s.hasStartupTaint()
}

func (s *step) holdAfresh() { s.Hold = Hold{Since: s.clock.Now} }

// releasedInThisBoot recognizes a released node whose state under /run has been lost.
func (s *step) releasedInThisBoot() bool {
	return s.seen.Node != nil && s.usedBefore() && s.Machine.ReleasedIn == s.seen.BootID && !s.hasStatusTaint()
}

func (s *step) rebooted() bool {
	record := s.seen.Kubelet.Record
	hadPods := !record.Fresh && (record.FirstStart != 0 || s.seen.PodsOnDisk)
	return s.seen.Node != nil && s.usedBefore() || s.nodeShowsEarlierRelease() && hadPods
}

func (s *step) noteEarlierRelease() { s.Machine.ReleasedIn = cmp.Or(s.Machine.ReleasedIn, EarlierBoot) }

// nodeShowsEarlierRelease recognizes a release in an earlier boot from the Node alone, for a machine that could not save its state.
func (s *step) nodeShowsEarlierRelease() bool {
	// Kubelet may have reported the new boot's ID already, but nodeinit has yet to write.
	written := s.seen.NodeCondition(api.ReadyCondition).LastHeartbeatTime.Time
	return s.seen.Node != nil && api.Phase(s.seen.Node.Labels[api.PhaseLabel]).Working() &&
		(!health.FromThisBoot(s.seen) || written.Before(s.seen.BootTime.Truncate(time.Second)))
}

func (s *step) kubeletRunsWithNode() bool { return s.seen.Node != nil && s.seen.Kubelet.Running }

func (s *step) freshKubelet() bool {
	return s.kubeletRunsWithNode() && s.seen.Kubelet.Hooked && s.seen.Kubelet.Record.Fresh
}

// underOldNode recognizes a new machine that has taken over an existing Node. Kubelet's --register-with-taints has no effect on a Node
// that exists. The status taint marks such a machine if it has rebooted while held, or has lost its state.
func (s *step) underOldNode() bool {
	return s.freshKubelet() || s.nodeShowsEarlierRelease() || s.hasStatusTaint()
}

// missedTheHook reports whether the Node was created in this boot, when nodeinit was there to taint it.
func (s *step) missedTheHook() bool {
	if !s.kubeletRunsWithNode() || s.observing() || s.seen.Node.Labels[api.PhaseLabel] != "" {
		return false
	}
	kubelet, created := s.seen.Kubelet, s.seen.Node.CreationTimestamp.Time
	return created.After(s.seen.BootTime.Add(-observed.BootTimeDrift)) &&
		(s.Launch.Began < kubelet.Started || !kubelet.InstalledAt.IsZero() && created.After(kubelet.InstalledAt))
}

func (s *step) nodeIsNew() bool {
	return s.seen.WallTime(s.clock.Now).Sub(s.seen.Node.CreationTimestamp.Time) < s.cfg.Deadline.Required
}

package startup

import (
	"slices"
	"time"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/decision/scheduling"
)

// A taint that nobody may remove keeps a cluster from growing. So the hook asks the API server first,
// and after a clear no, kubelet registers without the taint and nodeinit only observes.

// These keep a kubelet that crashes in a loop from asking at each start.
const answerStands, failureStands = time.Minute, 5 * time.Second

// AsksForGrant reports whether the hook should ask before this start of kubelet. Any start may create the Node, except one while that is held.
func AsksForGrant(cfg config.Config, in HookInput, saved Saved, now observed.Instant) bool {
	last, stands := in.Record.Grant, failureStands
	if last.Found || last.Missing != (api.Problem{}) {
		stands = answerStands
	}
	return in.Startable && enforces(cfg, in) && !scheduling.HasTaint(in.Taints, cfg.Taint.Key) &&
		!slices.Contains(held, saved.State) && (last.Asked == 0 || now.Sub(last.Asked) >= stands)
}

// MissingGrant is what the hook has found the cluster to lack, unless that has been applied since.
func (s Saved) MissingGrant(record observed.HookRecord) api.Problem {
	if s.GrantFoundFor == record.Grant.Asked {
		return api.Problem{}
	}
	return record.Grant.Missing
}

// noteGrant leaves a Node that has the startup taint to be held, and to say why it cannot be released.
func (s *step) noteGrant() {
	record := s.seen.Kubelet.Record
	if s.seen.GrantFound {
		s.GrantFoundFor = record.Grant.Asked
	}
	if !s.hasStartupTaint() {
		s.result.NoGrant = s.MissingGrant(record)
	}
}

func (s *step) lacksGrant() bool { return s.result.NoGrant != api.Problem{} }

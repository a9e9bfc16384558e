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

// The hook reuses an answer, or a failure to get one, for this long. A kubelet in a crash loop would otherwise ask at each start.
const answerReuse, failureReuse = time.Minute, 5 * time.Second

// AsksForGrant reports whether the hook should ask before this start of kubelet. Any start
// may create the Node, unless the Node is being held.
func AsksForGrant(cfg config.Config, in HookInput, saved Saved, now observed.Instant) bool {
	last, reuse := in.Record.Grant, failureReuse
	if last.Found || last.Missing != (api.Problem{}) {
		reuse = answerReuse
	}
	return in.Startable && enforces(cfg, in) && !scheduling.HasTaint(in.Taints, cfg.Taint.Key) &&
		!slices.Contains(held, saved.State) && (last.Asked == 0 || now.Sub(last.Asked) >= reuse)
}

// MissingGrant is what the hook has found the cluster to lack, unless that has been applied since.
func (s Saved) MissingGrant(record observed.HookRecord) api.Problem {
	if s.GrantFoundFor == record.Grant.Asked {
		return api.Problem{}
	}
	return record.Grant.Missing
}

// noteGrant makes nodeinit only observe while the grant is missing. A Node that has the startup taint anyway stays held, and reports why.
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

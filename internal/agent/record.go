package agent

import (
	"encoding/json"
	"strings"
	"time"

	"github.com/nodeinit/nodeinit/internal/plain"
	"github.com/nodeinit/nodeinit/internal/report"
	"github.com/nodeinit/nodeinit/internal/startup"
)

// mostWaits bounds an annotation that every watcher of Nodes receives.
const mostWaits = 10

// annotate adds what goes along with any write. None of it causes one, or a fleet that reloads together would write together.
func (a *Agent) annotate(annotations map[string]*string, t Turn) {
	status, saved := a.status(t), t.Next.Startup
	annotations[report.InfoAnnotation] = new(a.info())

	standing := report.Standing{
		Since: t.Seen.WallTime(t.Report.PhaseSince).UTC().Truncate(time.Second), Waiting: status.Waiting[:min(len(status.Waiting), mostWaits)],
		TaintKey: saved.TaintKey, ConfigProblem: t.Seen.ClusterConfig.Reason, NoGrant: t.Startup.NoGrant,
	}
	if a.Config.Err != nil {
		standing.ConfigProblem = plain.Line(a.Config.Err.Error(), plain.LongestReason)
	}
	if t.Seen.Kubelet.ReducedMaxPods > 0 || saved.MaxPods > 0 && !t.Next.Released() {
		standing.MaxPods = t.Seen.Kubelet.Capacity
	}
	annotations[report.StandingAnnotation] = new(standing.JSON())

	// A finished record stays: after nodeinit's restart, it no longer knows the pulls.
	var written report.Boot
	_ = json.Unmarshal([]byte(t.Seen.Node.Annotations[report.BootAnnotation]), &written) // What cannot be read is replaced.
	if written.Cause == "" || !strings.HasPrefix(t.Seen.BootID, written.ID) {
		annotations[report.BootAnnotation] = new(report.NewBoot(status, t.Seen.BootID, saved.Cause == startup.Rebooted, time.Now()).JSON())
	}
}

func (a *Agent) info() string {
	if a.Config.Err != nil {
		return "version=" + a.Version + ",config=unreadable"
	}
	return "version=" + a.Version + ",config=" + a.configHash
}

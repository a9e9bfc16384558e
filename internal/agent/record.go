package agent

import (
	"encoding/json"
	"strings"
	"time"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/decision/report"
	"github.com/nodeinit/nodeinit/internal/decision/startup"
	"github.com/nodeinit/nodeinit/internal/input"
)

// annotate adds the annotations that go along with any write. A change to them causes no write, or a fleet that reloads together would write together.
func (a *Agent) annotate(annotations map[string]*string, t Turn) {
	status := a.status(t)
	annotations[api.InfoAnnotation] = new(a.info())

	summary := report.NewSummary(status, t.Seen, t.Decision, t.Report)
	if summary.Reloaded = a.clusterConfig.reloaded; a.Config.Err != nil {
		summary.ConfigProblem = input.Line(a.Config.Err.Error(), input.LongestReason)
	}
	annotations[api.StatusAnnotation] = new(summary.JSON())

	// A finished record of the boot is not replaced: after a restart, the agent no longer knows how long the pulls took.
	var written api.Boot
	_ = json.Unmarshal([]byte(t.Seen.Node.Annotations[api.BootAnnotation]), &written) // What cannot be read is replaced.
	if written.Cause == "" || !strings.HasPrefix(t.Seen.BootID, written.ID) {
		annotations[api.BootAnnotation] = new(report.NewBoot(status, t.Seen.BootID, t.Next.Startup.Cause == startup.Rebooted, time.Now()).JSON())
	}
}

func (a *Agent) info() string {
	if a.Config.Err != nil {
		return "version=" + a.Version + ",config=unreadable"
	}
	return "version=" + a.Version + ",config=" + a.configHash
}

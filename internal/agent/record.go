package agent

import (
	"encoding/json"
	"strings"
	"time"

	"github.com/nodeinit/nodeinit/internal/observed"
	"github.com/nodeinit/nodeinit/internal/plain"
	"github.com/nodeinit/nodeinit/internal/prepull"
	"github.com/nodeinit/nodeinit/internal/report"
	"github.com/nodeinit/nodeinit/internal/startup"
)

// These bound an annotation that every watcher of Nodes receives.
const mostWaits, mostPullErrors = 10, 3

// annotate adds what goes along with any write. None of it causes one, or a fleet that reloads together would write together.
func (a *Agent) annotate(annotations map[string]*string, t Turn) {
	status, saved := a.status(t), t.Next.Startup
	annotations[report.InfoAnnotation] = new(a.info())

	standing := report.Standing{
		Since: t.Seen.WallTime(t.Report.PhaseSince).UTC().Truncate(time.Second), Waiting: status.Waiting[:min(len(status.Waiting), mostWaits)],
		TaintKey: saved.TaintKey, ConfigProblem: t.Seen.ClusterConfig.Reason, NoGrant: t.Startup.NoGrant,
		WithoutConfig: new(a.withoutConfig(t)), Reloaded: a.clusterConfig.reloaded,
	}
	for _, check := range status.Checks {
		if !check.Healthy && t.Next.Released() && len(standing.Failing) < mostWaits {
			standing.Failing = append(standing.Failing, check)
		}
	}
	for _, pull := range status.Pulls {
		// One that is under way has no error, only what it waits for. A workload's image is no business of the Node's readers.
		if pull.Error != "" && pull.State != prepull.Pulling && pull.Attempts > 0 && !pull.Reason.ForWorkload() && len(standing.PullErrors) < mostPullErrors {
			standing.PullErrors = append(standing.PullErrors, report.PullError{Image: pull.Image, State: pull.State, Error: plain.Line(pull.Error, 2*plain.LongestReason)})
		}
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

// withoutConfig reports whether the node is known to lack the config that it should have, with no last good one either.
func (a *Agent) withoutConfig(t Turn) bool {
	return t.Seen.Config != observed.Problem{} || !t.Seen.ClusterConfig.InForce && t.Seen.ClusterConfig.Reason != ""
}

func (a *Agent) info() string {
	if a.Config.Err != nil {
		return "version=" + a.Version + ",config=unreadable"
	}
	return "version=" + a.Version + ",config=" + a.configHash
}

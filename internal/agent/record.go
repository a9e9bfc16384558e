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

// These bound an annotation that every watcher of Nodes receives.
const mostWaits, mostPullErrors = 10, 3

// annotate adds what goes along with any write. None of it causes one, or a fleet that reloads together would write together.
func (a *Agent) annotate(annotations map[string]*string, t Turn) {
	status, saved := a.status(t), t.Next.Startup
	annotations[api.InfoAnnotation] = new(a.info())

	summary := api.Summary{
		Since: t.Seen.WallTime(t.Report.PhaseSince).UTC().Truncate(time.Second), Waiting: status.Waiting[:min(len(status.Waiting), mostWaits)],
		TaintKey: saved.TaintKey, ConfigProblem: t.Seen.ClusterConfig.Reason, NoGrant: t.Startup.NoGrant,
		WithoutConfig: new(a.withoutConfig(t)), Reloaded: a.clusterConfig.reloaded,
	}
	for _, check := range status.Checks {
		if !check.Healthy && t.Next.Released() && len(summary.Failing) < mostWaits {
			summary.Failing = append(summary.Failing, check)
		}
	}
	for _, pull := range status.Pulls {
		// One that is under way has no error, only what it waits for. A workload's image is no business of the Node's readers.
		if pull.Error != "" && pull.State != api.Pulling && pull.Attempts > 0 && !pull.Reason.ForWorkload() && len(summary.PullErrors) < mostPullErrors {
			summary.PullErrors = append(summary.PullErrors, api.PullError{Image: pull.Image, State: pull.State, Error: input.Line(pull.Error, 2*input.LongestReason)})
		}
	}
	if a.Config.Err != nil {
		summary.ConfigProblem = input.Line(a.Config.Err.Error(), input.LongestReason)
	}
	if t.Seen.Kubelet.ReducedMaxPods > 0 || saved.MaxPods > 0 && !t.Next.Released() {
		summary.MaxPods = t.Seen.Kubelet.Capacity
	}
	annotations[api.StatusAnnotation] = new(summary.JSON())

	// A finished record stays: after nodeinit's restart, it no longer knows the pulls.
	var written api.Boot
	_ = json.Unmarshal([]byte(t.Seen.Node.Annotations[api.BootAnnotation]), &written) // What cannot be read is replaced.
	if written.Cause == "" || !strings.HasPrefix(t.Seen.BootID, written.ID) {
		annotations[api.BootAnnotation] = new(report.NewBoot(status, t.Seen.BootID, saved.Cause == startup.Rebooted, time.Now()).JSON())
	}
}

// withoutConfig reports whether the node is known to lack the config that it should have, with no last good one either.
func (a *Agent) withoutConfig(t Turn) bool {
	return t.Seen.Config != api.Problem{} || !t.Seen.ClusterConfig.InForce && t.Seen.ClusterConfig.Reason != ""
}

func (a *Agent) info() string {
	if a.Config.Err != nil {
		return "version=" + a.Version + ",config=unreadable"
	}
	return "version=" + a.Version + ",config=" + a.configHash
}

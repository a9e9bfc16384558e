package report

import (
	"time"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/decision"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/input"
)

// These bound an annotation that every watcher of Nodes receives.
const mostWaits, mostPullErrors = 10, 3

// NewSummary is the part of a status that goes on the Node. The agent adds what only it knows of its config.
func NewSummary(status api.Status, seen *observed.State, d *decision.Decision, r *Report) api.Summary {
	saved := d.Next.Startup
	summary := api.Summary{
		Since: seen.WallTime(r.PhaseSince).UTC().Truncate(time.Second), Waiting: status.Waiting[:min(len(status.Waiting), mostWaits)],
		TaintKey: saved.TaintKey, ConfigProblem: seen.ClusterConfig.Reason, NoGrant: d.Startup.NoGrant, WithoutConfig: new(seen.WithoutConfig()),
	}
	for _, check := range status.Checks {
		if !check.Healthy && d.Next.Released() && len(summary.Failing) < mostWaits {
			summary.Failing = append(summary.Failing, check)
		}
	}
	for _, pull := range status.Pulls {
		// The Error of a pull that is under way only says what it waits for. A workload's image is no business of the Node's readers.
		if pull.Error != "" && pull.State != api.Pulling && pull.Attempts > 0 && !pull.Reason.ForWorkload() && len(summary.PullErrors) < mostPullErrors {
			summary.PullErrors = append(summary.PullErrors, api.Pull{
				Image: pull.Image, State: pull.State, Attempts: pull.Attempts, Error: input.Line(pull.Error, 2*input.LongestReason),
			})
		}
	}
	if seen.Kubelet.ReducedMaxPods > 0 || saved.MaxPods > 0 && !d.Next.Released() {
		summary.MaxPods = seen.Kubelet.Capacity
	}
	return summary
}

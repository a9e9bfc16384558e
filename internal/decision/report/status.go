package report

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
)

// NewStatus describes a decision for nodeinit status.
func NewStatus(cfg config.Config, seen *observed.State, d *decision.Decision, r *Report, pulls []api.Pull) api.Status {
	status := api.Status{
		Phase: r.Phase, Node: seen.Kubelet.NodeName, MaxPods: seen.Kubelet.ReducedMaxPods, MaxPodsReason: d.Startup.NotReduced,
		Waiting: append([]api.Wait{}, r.Waiting...), Checks: []api.Check{}, Pulls: append([]api.Pull{}, pulls...), Warnings: slices.Concat(r.Warnings, warnings(seen, d)),
		BootTime: seen.BootTime.UTC(), Running: true,
		Tainted: seen.Node != nil && d.Taints.Remain(seen.Node), Draining: d.Next.Remediation.Drain.Since != 0 && d.Next.Remediation.Drain.End == "",
	}
	if d.Next.Released() {
		status.ReleaseCause = r.ReleaseCause
	}
	switch r.Phase {
	case api.Degraded:
		status.Message = r.remedy(d)
	case api.Released:
		status.Message = r.Release.Message
	default:
	}
	for _, check := range d.Health.Checks {
		status.Checks = append(status.Checks, api.Check{Name: check.Config.Name, Healthy: check.State.Status == corev1.ConditionTrue, Reason: CheckReason(cfg, check.State.Reason)})
	}

	for _, label := range d.Labels.Pending {
		status.PendingLabels = append(status.PendingLabels, api.PendingLabel{Key: label.Key, Value: label.Value, At: status.BootTime.Add(time.Duration(label.At)).Truncate(time.Second)})
	}

	add := func(kind, name string, from, to observed.Instant) {
		status.Timeline = append(status.Timeline, api.Span{Kind: kind, Name: name, Start: seconds(from), End: seconds(to)})
	}
	for _, span := range r.Timeline {
		add(span.Kind, span.Name, span.From, span.To)
	}
	add(api.PhaseSpan, string(r.Phase), r.PhaseSince, 0)
	for _, wait := range d.Waits() {
		add(api.WaitSpan, wait.For.String(), r.WaitingSince[wait.For], 0)
	}
	// BootTime carries a monotonic reading, so a stepped clock does not move a pull.
	instant := func(t time.Time) observed.Instant {
		if t.IsZero() {
			return 0
		}
		return observed.Instant(t.Sub(seen.BootTime))
	}
	for _, p := range pulls {
		if !p.Started.IsZero() && p.State != api.PullPresent && !p.Reason.ForWorkload() {
			add(api.PullSpan, p.Image, instant(p.Started), instant(p.Finished))
		}
	}
	slices.SortStableFunc(status.Timeline, func(a, b api.Span) int { return cmp.Compare(a.Start, b.Start) })
	return status
}

// warnings are the faults that only nodeinit status tells of.
func warnings(seen *observed.State, d *decision.Decision) (all []string) {
	if seen.Uninstalling {
		all = append(all, "this report is from nodeinit uninstall; if that has ended, run it again, or systemctl start nodeinit")
	}
	if hook := seen.Kubelet.NoHook; hook != "" {
		all = append(all, "kubelet's unit has no hook: "+hook)
	}
	if missing := d.Startup.NoGrant; missing.Reason != "" {
		all = append(all, "nodeinit only observes, since "+missing.Reason+" ("+missing.Fix+")")
	}
	var paused []string
	for _, check := range d.Health.Checks {
		if check.Paused() && !seen.Kubelet.Running {
			paused = append(paused, check.For.String())
		}
	}
	if len(paused) > 0 {
		all = append(all, "paused while kubelet is not running: "+list(paused))
	}
	if trouble := seen.NodeSource.Reason; trouble != "" && d.Next.Released() {
		all = append(all, trouble)
	}
	return all
}

func seconds(i observed.Instant) float64 { return float64(time.Duration(i).Milliseconds()) / 1000 }

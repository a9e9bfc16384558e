package report

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/gate"
	"github.com/nodeinit/nodeinit/internal/pull"
)

const pullSpan = "pull"

// New describes a decision.
func New(want gate.Desired, seen gate.Observed, pulls []pull.Status) Status {
	boot := want.Saved.Boot
	status := Status{
		Phase: want.Phase, Node: seen.Kubelet.NodeName, MaxPods: seen.Kubelet.Cap, MaxPodsReason: want.NotReduced, Warnings: want.Warnings,
		Waiting: []Wait{}, Checks: []Check{}, Pulls: append([]pull.Status{}, pulls...),
		BootTime: seen.BootTime.UTC(), Running: true,
	}
	switch want.Phase {
	case gate.Degraded:
		status.Message = want.Response
	case gate.Released:
		status.Message = boot.Summary
	default:
	}
	for _, c := range want.Schedule.Checks {
		health := boot.Checks[c.Name]
		status.Checks = append(status.Checks, Check{c.Name, health.Status == corev1.ConditionTrue, health.Reason})
	}

	for _, label := range want.Pending {
		status.PendingLabels = append(status.PendingLabels, PendingLabel{label.Key, label.Value, status.BootTime.Add(time.Duration(label.At)).Truncate(time.Second)})
	}

	add := func(kind, name string, from, to gate.Instant) {
		status.Timeline = append(status.Timeline, Span{kind, name, seconds(from), seconds(to)})
	}
	for _, span := range boot.Timeline {
		add(span.Kind, span.Name, span.From, span.To)
	}
	add(gate.PhaseSpan, string(want.Phase), boot.PhaseSince, 0)
	for _, w := range want.Waiting {
		since := status.BootTime.Add(time.Duration(w.Since)).Truncate(time.Second)
		status.Waiting = append(status.Waiting, Wait{w.Name, w.Reason, since, w.Fix})
		add(gate.WaitSpan, w.Name, w.Since, 0)
	}
	// BootTime carries a monotonic reading, so a stepped clock does not move a pull.
	instant := func(t time.Time) gate.Instant {
		if t.IsZero() {
			return 0
		}
		return gate.Instant(t.Sub(seen.BootTime))
	}
	for _, p := range pulls {
		if !p.Started.IsZero() && p.State != pull.Present {
			add(pullSpan, p.Image, instant(p.Started), instant(p.Finished))
		}
	}
	slices.SortStableFunc(status.Timeline, func(a, b Span) int { return cmp.Compare(a.Start, b.Start) })
	return status
}

func seconds(i gate.Instant) float64 { return float64(time.Duration(i).Milliseconds()) / 1000 }

// NotStarted is the status of a node on which nodeinit has not run in this boot.
func NotStarted(version string, bootTime time.Time) Status {
	bootTime = bootTime.UTC().Truncate(time.Second)
	return Status{
		Phase: gate.Starting, Version: version, BootTime: bootTime, Timeline: []Span{}, Pulls: []pull.Status{}, Checks: []Check{},
		Waiting: []Wait{{Name: "nodeinit", Reason: "has not run in this boot", Since: bootTime, Fix: "nodeinit install --start"}},
	}
}

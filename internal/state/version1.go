package state

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/decision/health"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/decision/prepull"
	"github.com/nodeinit/nodeinit/internal/decision/remediation"
	"github.com/nodeinit/nodeinit/internal/decision/report"
	"github.com/nodeinit/nodeinit/internal/decision/startup"
	"github.com/nodeinit/nodeinit/internal/decision/waits"
)

// version1 is state.json in its first format, whose keys are these fields' names. What it had about a restart in progress is left
// out: every version forgets that when it starts, since its sources have yet to answer.
type version1 struct {
	NodeName, ReleasedIn string
	NodeUID              types.UID
	Released, Lost       bool
	Images               []string
	Boot                 struct {
		Began, FilesSince, AdmittedAt, PhaseSince               observed.Instant
		KubeletStarted, FilesMissed, Uncapped, Listed, Admitted bool
		KubeletStarts                                           []observed.Instant
		Cap                                                     int
		Summary                                                 string
		Phase                                                   api.Phase
		WaitingSince                                            map[waits.ID]observed.Instant
		ListedAt, Rollouts                                      map[string]observed.Instant
		Timeline                                                []report.PastSpan
		Round                                                   struct {
			Cause                             startup.Cause
			Since, UselessSince, PassingSince observed.Instant
			Tainted, Observed, DeadlineRan    bool
			Key, Outcome                      string
			Told                              []string
			Restart                           struct{ Resources []corev1.ResourceName }
			Ramp                              struct{ Begun bool }
		}
		Checks map[string]struct {
			Status                              corev1.ConditionStatus
			Reason                              string
			Failing, Waived, Passed, Intolerant bool
		}
		Response struct {
			Tainted    bool
			Refused    api.Pool
			DrainSince observed.Instant
			Drained    string
			Tolerant   []types.UID
		}
	}
}

func (v version1) migrate() (s Saved) {
	boot, response := v.Boot, v.Boot.Response
	s.Startup = v.startup()
	s.Prepull = prepull.Saved{Images: v.Images, Listed: boot.Listed, ListedAt: boot.ListedAt, ReleasedAt: boot.AdmittedAt}
	s.Rollout = boot.Rollouts
	s.Health = health.State{KubeletStarts: boot.KubeletStarts, Resources: boot.Round.Restart.Resources}
	s.Remediation = remediation.State{Tainted: response.Tainted, NoLease: response.Refused, Drain: remediation.Drain{Since: response.DrainSince, Tolerant: response.Tolerant}}
	if response.Drained != "" {
		s.Remediation.Drain.End = remediation.Drained
	}
	if len(boot.Checks) > 0 {
		s.Health.Checks, s.Remediation.Checks = map[string]health.Check{}, map[string]remediation.History{}
	}
	for _, name := range slices.Sorted(maps.Keys(boot.Checks)) {
		c := boot.Checks[name]
		s.Health.Checks[name] = health.Check{Status: c.Status, Reason: waits.From(api.Problem{Reason: c.Reason}), Failing: c.Failing}
		// During the hold after a reboot, Waived only said that the check had yet to pass.
		if boot.Admitted || boot.Round.Cause != startup.Rebooted {
			s.Remediation.Checks[name] = remediation.History{Excused: c.Waived, HasPassed: c.Passed, Intolerant: c.Intolerant}
		}
		if c.Failing && !c.Waived {
			s.Remediation.Failing = append(s.Remediation.Failing, name)
		}
	}

	s.Report = report.State{Phase: boot.Phase, PhaseSince: boot.PhaseSince, WaitingSince: boot.WaitingSince, Timeline: boot.Timeline, DrainEnd: response.Drained}
	if message := boot.Round.Outcome; boot.Admitted || message != "" {
		if boot.Admitted {
			message = boot.Summary
		}
		s.Report.Release = report.Event{Type: corev1.EventTypeNormal, Reason: "Released", Message: message}
	}
	for _, told := range boot.Round.Told {
		for prefix, reason := range sentEvents {
			if subject, ok := strings.CutPrefix(told, prefix); ok {
				s.Report.Sent = append(s.Report.Sent, reason+subject)
			}
		}
	}
	return s
}

// sentEvents has the reason of each event that was sent once, by the start of its entry in Told.
var sentEvents = map[string]string{
	"holding": "Holding ", "deadline": "DeadlineExceeded ", "ramp": "RampSkipped ", "observing": "OnlyObserving ",
	"intolerant ": "DaemonSetNotTolerant ", "given up ": "GaveUp ",
}

func (v version1) startup() startup.Saved {
	boot, round := v.Boot, v.Boot.Round
	s := startup.Saved{
		Machine: startup.Machine{NodeName: v.NodeName, NodeUID: v.NodeUID, Lost: v.Lost},
		Launch:  startup.Launch{Began: boot.Began, FilesSince: boot.FilesSince},
		Cause:   round.Cause, MaxPods: boot.Cap, NodeKnown: round.Cause != "" || boot.Admitted,
		Hold: startup.Hold{Since: round.Since, PassingSince: round.PassingSince, StuckSince: round.UselessSince, DeadlineRan: round.DeadlineRan, Ramped: round.Ramp.Begun},
	}
	if v.Released {
		s.Machine.ReleasedIn = cmp.Or(v.ReleasedIn, startup.EarlierBoot)
	}
	if round.Tainted {
		s.TaintKey = cmp.Or(round.Key, api.DefaultTaintKey)
	}
	if boot.Uncapped {
		s.Restored = startup.AsPlanned
	}
	switch {
	case boot.KubeletStarted:
		s.Launch.Stage = startup.KubeletStarted
	case boot.FilesMissed:
		s.Launch.Stage = startup.FilesMissing
	}
	// The first decision finds the way from Holding to any later state.
	switch {
	case boot.Admitted:
		s.State = startup.Released
	case round.Observed && !round.Tainted:
		s.State = startup.Observing
	case round.Cause != "":
		s.State = startup.Holding
	}
	return s
}

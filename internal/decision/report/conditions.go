package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision"
	"github.com/nodeinit/nodeinit/internal/decision/scheduling"
	"github.com/nodeinit/nodeinit/internal/decision/startup"
)

// mostExplained bounds the condition's message, which every watcher of Nodes receives.
const mostExplained = 10

// A Condition is a Node condition without its times.
type Condition struct {
	Type    corev1.NodeConditionType
	Status  corev1.ConditionStatus
	Reason  string
	Message string
}

// IsOwn reports whether nodeinit has written the condition. It goes by the reason, so it needs no memory of earlier configs or machines.
func IsOwn(c corev1.NodeCondition) bool {
	return c.Type == api.ReadyCondition || strings.HasPrefix(c.Reason, api.CheckReasonPrefix)
}

var checkReasons = map[corev1.ConditionStatus]string{
	corev1.ConditionTrue: api.ReasonCheckPassed, corev1.ConditionFalse: api.ReasonCheckFailed, corev1.ConditionUnknown: api.ReasonCheckUnknown,
}

func (w *writer) conditions() {
	next := w.d.Next.Startup
	status, parts := corev1.ConditionTrue, []string{w.whyObserving()}
	if next.Cause == startup.HookFailed && next.State != startup.Released {
		parts, w.Warnings = append(parts, w.whyUntainted()), append(w.Warnings, w.whyUntainted())
	}
	if w.Phase == api.Released {
		parts = append(parts, w.Release.Message)
	} else {
		parts = append(parts, w.remedy(w.d), w.waitingMessage())
		// True is node-readiness-controller's cue to remove the taint.
		if w.cfg.Taint.LiftedBy != config.ByController || next.State != startup.RemovingTaint {
			status = corev1.ConditionFalse
		}
	}
	w.Conditions = []Condition{{api.ReadyCondition, status, w.reason(), sentences(parts...)}}

	for _, check := range w.d.Health.Checks {
		if c, state := check.Config, check.State; c.Condition != "" {
			message := "Check " + c.Name + ": " + cmp.Or(CheckReason(w.cfg, state.Reason), "passes") + "."
			w.Conditions = append(w.Conditions, Condition{corev1.NodeConditionType(c.Condition), state.Status, checkReasons[state.Status], message})
		}
	}
}

var releaseReasons = map[api.ReleaseCause]string{
	api.CauseGaveUp: api.ReasonReleasedAfterGivingUp, api.CauseDeadline: api.ReasonReleasedAtDeadline, api.CauseOverride: api.ReasonReleasedByOverride, api.CauseSomeoneElse: api.ReasonReleasedBySomeoneElse, api.CauseAdopted: api.ReasonAdopted,
}

// reason is the condition's reason: the phase, or for a release that went without something, a reason that says so.
func (w *writer) reason() (reason string) {
	if reason = string(w.Phase); w.Phase == api.Released {
		reason = cmp.Or(releaseReasons[w.ReleaseCause], reason)
	}
	if w.d.Startup.Observing {
		return api.ObservingReasonPrefix + reason
	}
	return reason
}

// remedy says what has been done about failing checks.
func (r *Report) remedy(d *decision.Decision) string {
	if !d.Next.Remediation.Tainted {
		return ""
	}
	if !slices.Contains(d.Taints.Want, scheduling.StatusTaint()) && len(d.Taints.Want) > 0 {
		return "Asking the scheduler to prefer other nodes."
	}
	return sentences("Keeping new pods off.", r.DrainEnd)
}

func (w *writer) whyObserving() string {
	switch {
	case w.seen.Uninstalling:
		return "nodeinit is being uninstalled. If this stays, that was interrupted: run nodeinit uninstall again, or systemctl start nodeinit."
	case w.cfg.Mode == config.Observe:
		return "Only observing, as the config says."
	case w.d.Startup.NoGrant.Reason != "":
		return "Only observing, since nodeinit could not remove a taint: " + w.d.Startup.NoGrant.Reason + " (" + w.d.Startup.NoGrant.Fix + ")."
	case w.d.Startup.Observing:
		return "Only observing: " + w.seen.Kubelet.Platforms.WhyNoTaint(w.cfg.Taint.Key, w.seen.Kubelet.Taints)
	}
	return ""
}

func (w *writer) whyUntainted() string {
	return "Kubelet registered without the startup taint, since it started without nodeinit's hook: " +
		cmp.Or(w.seen.Kubelet.Unhooked, "the hook failed") + " (" + kubeletLog(w.cfg) + ")."
}

func (w *writer) waitingMessage() string {
	var parts []string
	for _, wait := range w.Waiting[:min(len(w.Waiting), mostExplained)] {
		part := fmt.Sprintf("Waiting since %s for %s: %s", wait.Since.Format(time.RFC3339), wait.Name, wait.Reason)
		if wait.Fix != "" {
			part += " (" + wait.Fix + ")"
		}
		parts = append(parts, part+".")
	}
	if more := len(w.Waiting) - len(parts); more > 0 {
		parts = append(parts, fmt.Sprintf("And for %d more: run nodeinit status on the node.", more))
	}
	return sentences(parts...)
}

func sentences(parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), " ")
}

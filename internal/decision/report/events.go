package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision/pods"
	"github.com/nodeinit/nodeinit/internal/decision/remediation"
	"github.com/nodeinit/nodeinit/internal/decision/scheduling"
	"github.com/nodeinit/nodeinit/internal/decision/startup"
	"github.com/nodeinit/nodeinit/internal/decision/waits"
)

// mostEvents bounds the events of each reason in one hold, since a fleet multiplies them.
const mostEvents = 5

// An Event is one to send about the Node. Its JSON is a stored format.
type Event struct {
	Type    string `json:"type"`
	Reason  string `json:"reason"`
	Message string `json:"message"`
}

func normal(reason, format string, args ...any) Event {
	return Event{corev1.EventTypeNormal, reason, fmt.Sprintf(format, args...)}
}

func warning(reason, format string, args ...any) Event {
	return Event{corev1.EventTypeWarning, reason, fmt.Sprintf(format, args...)}
}

// events finds the events of this decision, in the order in which things happen to a node. docs/reference/node.md lists them.
func (w *writer) events() {
	prev, next := w.d.Prev, w.d.Next
	if prev.Startup.Machine.NodeUID != next.Startup.Machine.NodeUID || prev.Released() && !next.Released() {
		w.Sent = nil
	}
	w.overrideEvents()
	if p := w.seen.ClusterConfig.Problem; p.Reason != "" && w.seen.NodeSource.Current {
		message := "The node has no good config from the cluster: " + p.Reason + " (" + p.Fix + ")"
		if w.seen.ClusterConfig.InForce {
			message = "The last good config stays in force: " + p.Reason + " (" + p.Fix + ")"
		}
		w.Warnings = append(w.Warnings, message)
		w.sendOnce(p.Reason, warning(api.EventClusterConfigIgnored, "%s.", message))
	} else if w.seen.ClusterConfig.Current {
		// A node reads the ConfigMap for months, so each new fault in it gets an event.
		w.Sent = slices.DeleteFunc(slices.Clone(w.Sent), func(id string) bool { return strings.HasPrefix(id, api.EventClusterConfigIgnored+" ") })
	}
	if hash := w.seen.ClusterConfig.Changed; hash != "" {
		w.send(normal(api.EventConfigChanged, "The config of ConfigMap %s has changed, and the node's hash is now %s.", w.cfg.ConfigFrom.ConfigMap, hash))
	}
	w.serviceEvents()
	w.cordonEvents()
	w.maxPodsEvents()
	w.releaseEvents()
	w.checkEvents()
	w.remediationEvents()
	if w.d.Startup.Observing && w.cfg.Mode != config.Observe {
		w.sendOnce("", warning(api.EventOnlyObserving, "%s", w.whyObserving()))
	}
	if w.Phase == api.Holding && !next.Released() {
		w.sendOnce("", normal(api.EventHolding, "%s", w.whyHolding()))
	}
}

func (w *writer) send(e Event) { w.Events = append(w.Events, e) }

// sendOnce sends an event for something that stays true over many decisions. Each reason has its own
// limit, so that many events of one reason do not hide another.
func (w *writer) sendOnce(subject string, e Event) {
	sent := 0
	for _, earlier := range w.Sent {
		if strings.HasPrefix(earlier, e.Reason+" ") {
			sent++
		}
	}
	if id := e.Reason + " " + subject; w.seen.Node != nil && sent < mostEvents && !slices.Contains(w.Sent, id) {
		w.Sent = append(slices.Clip(w.Sent), id)
		w.send(e)
	}
}

func (w *writer) serviceEvents() {
	services, deadline := w.d.Startup.Services, w.cfg.Deadline
	if services == nil {
		return
	}
	for _, key := range services.Intolerant {
		w.sendOnce(key, warning(api.EventDaemonSetNotTolerant, "DaemonSet %s does not tolerate the taint %s, so it is not waited for and starts among the workloads%s. To fix this, %s.",
			key, w.d.Startup.HoldingTaint.Key, w.noWindow(), w.tolerationFix()))
	}
	for _, wait := range services.GivenUp {
		w.sendOnce(wait.For.String(), warning(api.EventGaveUp, "Gave up on %s after %s: %s.", wait.For, deadline.Optional, w.diagnose(wait, w.explain(wait)).Reason))
	}
	if services.Stuck {
		w.sendOnce("", warning(api.EventDeadlineExceeded, "Not ready after %s; waiting for %s.", deadline.Required, cmp.Or(names(services.Unmet), "the permission to remove the taint")))
	}
	// Until the release, the label may still come.
	for _, ds := range w.seen.DaemonSets {
		if key := scheduling.Key(ds); services.Pass && slices.Contains(services.Skipped, key) {
			w.sendOnce(key, warning(api.EventDaemonSetSkipped, "DaemonSet %s is required, but is not waited for: it %s; %s.",
				key, w.d.Prev.Obstacle(w.cfg, ds, w.seen.Node), LateLabelFix(key)))
		}
	}
}

func (w *writer) maxPodsEvents() {
	prev, next, result := w.d.Prev.Startup, w.d.Next.Startup, w.d.Startup
	running := w.seen.Kubelet.ReducedMaxPods
	switch {
	case prev.Restored != "" || running == 0:
	case next.Restored == startup.Exempt:
		w.send(normal(api.EventCapDropped, "Restoring maxPods early: %s.", cmp.Or(next.Exemption, "nodeinit is being uninstalled")))
	case next.Restored == startup.ServicesNeedMore:
		w.send(normal(api.EventCapDropped, "Restoring maxPods early: the node's services need %d pods, and it is reduced to %d.", result.NeededPods, next.MaxPods))
	case next.Restored == startup.FilledByOthers:
		w.send(warning(api.EventCapDropped, "Restoring maxPods early: pods that tolerate the startup taint have taken all %d slots, and a DaemonSet has no room.", next.MaxPods))
	case result.NeededPods > max(prev.MaxPods, running):
		w.send(normal(api.EventCapRaised, "Raising the reduced maxPods from %d to %d: the node's services need %d pods.", max(prev.MaxPods, running), next.MaxPods, result.NeededPods))
	}

	switch devices := w.d.Health.DeviceNames; {
	case len(w.cfg.MaxPods.Ramp) == 0 || !w.servicesPass() || next.Cause != startup.NewNode || result.Observing:
	case result.NotReduced != "":
		w.sendOnce("", warning(api.EventRampSkipped, "Workloads are not admitted in waves, since maxPods is not reduced: %s.", result.NotReduced))
	case len(devices) > 0 && prev.Restored == "" && result.Services.Waiver == startup.NoWaiver:
		w.sendOnce("", warning(api.EventRampSkipped, "Workloads are not admitted in waves: restarting kubelet under them could fail those that use %s.", devices[0]))
	}
}

func (w *writer) checkEvents() {
	prev := w.d.Prev
	for _, f := range w.d.Remediation.Failures {
		if !slices.Contains(prev.Remediation.Failing, f.Config.Name) {
			w.send(warning(api.EventCheckFailed, "Check %s is failing: %s.", f.Config.Name, CheckReason(w.cfg, f.Why)))
		}
	}
	for _, check := range w.d.Health.Checks {
		name := check.Config.Name
		if wasFailing := prev.Health.Checks[name].Failing || slices.Contains(prev.Remediation.Failing, name); prev.Released() && wasFailing && check.Passes() {
			w.send(normal(api.EventCheckRecovered, "Check %s passes again.", name))
		}
	}
}

func (w *writer) remediationEvents() {
	prev, next, result := w.d.Prev.Remediation, w.d.Next.Remediation, w.d.Remediation
	failing := make([]string, len(next.Failing))
	for i, name := range next.Failing {
		failing[i] = waits.Check.Of(name).String()
	}
	// After a reboot, the node has the taint already.
	if next.Tainted && !prev.Tainted && w.d.Prev.Released() {
		w.send(warning(api.EventTainted, "Tainting the node, to keep new pods off until %s passes again.", list(failing)))
	}
	for _, wait := range result.Waits {
		if next.NoLease != prev.NoLease && wait.For == waits.Lease.Of(string(next.NoLease)) {
			w.send(warning(api.EventNoLease, "No Lease to %s: %s.", next.NoLease, w.words(wait.Reason).Reason))
		}
	}
	if next.Drain.Since != 0 && prev.Drain.Since != next.Drain.Since {
		w.send(warning(api.EventDraining, "Evicting %s, for %s.%s", Count(len(result.ToEvict), "pod"), list(failing), w.leftAlone()))
	}

	var end Event
	switch next.Drain.End {
	case prev.Drain.End:
		return
	case remediation.Drained:
		end = normal(api.EventDrained, "Drained.%s", w.leftAlone())
		w.send(end)
	case remediation.TimedOut:
		end = warning(api.EventDrainTimedOut, "Gave up draining after %s, with %s. It is tried again later.%s", w.cfg.Drain.Timeout, w.podsLeft().Reason, w.leftAlone())
		w.send(end)
	}
	w.DrainEnd = end.Message
}

// leftAlone names the workloads that the drain must not evict.
func (w *writer) leftAlone() (text string) {
	left := map[pods.Protection][]string{}
	for _, pod := range w.seen.Pods {
		if protection := pods.Protected(pod, w.cfg.Drain.DeleteEmptyDirData); pods.Workload(pod) {
			left[protection] = append(left[protection], pod.Namespace+"/"+pod.Name)
		}
	}
	for protection, why := range []string{
		pods.NoController: "no controller would replace them",
		pods.Annotated:    "an annotation protects them",
		pods.HasEmptyDir:  "their emptyDir data would be lost and drain.deleteEmptyDirData is not set",
	} {
		if names := left[pods.Protection(protection)]; why != "" && len(names) > 0 {
			text += " Left alone, as " + why + ": " + list(names) + "."
		}
	}
	return text
}

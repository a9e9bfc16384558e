package report

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision/remediation"
	"github.com/nodeinit/nodeinit/internal/decision/scheduling"
	"github.com/nodeinit/nodeinit/internal/decision/startup"
	"github.com/nodeinit/nodeinit/internal/decision/waits"
	"github.com/nodeinit/nodeinit/internal/input"
)

// mostNamed bounds a list in a message, which every watcher of Nodes receives.
const mostNamed = 40

// explain returns the words that follow the wait's name.
func (w *writer) explain(wait waits.Wait) api.Problem {
	if wait.For.Kind != waits.Check {
		return w.words(wait.Reason)
	}
	reason := CheckReason(w.cfg, wait.Reason)
	if slices.ContainsFunc(w.d.Remediation.Failures, func(f remediation.Failure) bool {
		return f.For == wait.For && f.Config.WhenFailing == config.DrainNode && !f.HasPassed
	}) {
		reason += "; it has never passed here, so it drains nothing"
	}
	return say(reason, "to try it, run nodeinit check on the node")
}

// CheckReason is why a check does not pass, in one line.
func CheckReason(cfg config.Config, r waits.Reason) string {
	p := healthWords(cfg, r)
	if p.Fix != "" {
		p.Reason += "; " + p.Fix
	}
	return input.Line(p.Reason, input.LongestReason)
}

func say(reason, fix string) api.Problem { return api.Problem{Reason: reason, Fix: fix} }

func kubeletLog(cfg config.Config) string { return "see journalctl -u " + cfg.Kubelet.Unit }

// healthWords covers the codes of package health.
func healthWords(cfg config.Config, r waits.Reason) api.Problem {
	switch r.Code {
	case waits.NoAnswer, waits.NotListed:
		return cmp.Or(r.Problem, say("no answer yet", ""))
	case waits.NotRegistered:
		return say("kubelet has not registered it", kubeletLog(cfg))
	case waits.NotReported:
		return say("kubelet has not reported since the machine booted", kubeletLog(cfg))
	case waits.KubeletSilent:
		return say("kubelet has stopped reporting", kubeletLog(cfg))
	case waits.NodeNotReady:
		return say("not Ready: "+cmp.Or(r.Reason, "no reason given"), kubeletLog(cfg))
	case waits.NoDaemonSet:
		return say("does not exist, or is of another API group and has no pod here", "create it, or take it out of daemonSets.require")
	case waits.NoPod:
		return say("has no pod on this node: not created, or not scheduled", "see "+describeDaemonSet(r.Subject)+", and its Pending pods")
	case waits.PodNotProbed:
		return say("pod "+r.Subject+" is reported Ready by a kubelet that has just restarted, and may not have probed it yet", r.Fix)
	case waits.PodNotConfirmed:
		return say("pod "+r.Subject+" cannot be confirmed as running: "+cmp.Or(r.Reason, "the container runtime has not answered yet"), r.Fix)
	case waits.PodNotRunning:
		return say("pod "+r.Subject+" is reported Ready, but its containers are not running", r.Fix)
	case waits.PodJustStarted:
		return say("pod "+r.Subject+" is Ready, and its containers must stay up for "+r.Want, r.Fix)
	case waits.PodRestarted:
		return say("pod "+r.Subject+" has had a container restarted, which must now stay up for "+r.Want, r.Fix)
	case waits.PodNotAvailable:
		return say("pod "+r.Subject+" must be Ready for "+r.Want+", which is its DaemonSet's minReadySeconds", r.Fix)
	case waits.NoImage:
		return say("is required, and "+cmp.Or(r.Reason, "is still being pulled"), "see nodeinit status")
	case waits.PluginNotBack:
		return say("its device plugin has not registered since kubelet restarted", "see the log of the device plugin that provides "+r.Subject)
	case waits.SlicesNotBack:
		return say("has not published its ResourceSlices since kubelet started, which deletes them", "see kubectl get resourceslices, and the driver's log")
	case waits.TooFewAttempts:
		return say("has not been tried often enough yet", "")
	case waits.TooFewPasses:
		return say("must pass "+r.Want+" times in a row", "")
	case waits.CheckPaused:
		return say("is paused while kubelet is stopped or has just started", "")
	case waits.CheckFindsNoPod:
		return say("DaemonSet "+r.Subject+" has no pod on this node", "see that it selects the node and tolerates nodeinit's taints: "+describeDaemonSet(r.Subject))
	case waits.NoResource:
		return say("the Node has no allocatable "+r.Subject, "see the log of the device plugin that provides it")
	case waits.TooLittleResource:
		return say(fmt.Sprintf("the Node has %s allocatable %s, and needs %s", r.Have, r.Subject, r.Want), "")
	case waits.NoCondition:
		return say("the Node has no condition "+r.Subject, "see that what sets it, such as node-problem-detector, runs here")
	case waits.WrongCondition:
		if r.Reason != "" {
			r.Have += " (" + r.Reason + ")"
		}
		return say(fmt.Sprintf("the Node's condition %s is %s, not %s", r.Subject, r.Have, r.Want), "")
	}
	return r.Problem
}

// words covers the codes of the other packages too.
func (w *writer) words(r waits.Reason) api.Problem {
	const leases = "see kubectl -n " + api.LeaseNamespace + " get leases"
	switch cfg := w.cfg; r.Code {
	case waits.KubeletNotEnabled:
		return say("is not enabled, and nodeinit did not start it before the reboot", "systemctl enable --now "+cfg.Kubelet.Unit)
	case waits.ProvisionerRuns:
		return say("is not started until "+r.Subject+" has finished, which may still change its settings", "see systemctl list-jobs, or have the user data start it")
	case waits.LabelNotSet:
		return say("is not on the Node yet", "see nodeinit status")
	case waits.NotSetUp:
		return say("has not been removed, so the Node may still lack labels", "check that the controller which owns it is running")
	case waits.CloudNotInitialized:
		return say("has not initialized the Node", "check that the cloud controller manager is running")
	case waits.RegistrationPending:
		return say("has not registered the Node", r.Fix)
	case waits.BehindTaint:
		return say("can get no pod until the taint "+r.Subject+" has been removed", "check that whatever removes that taint is running")
	case waits.NotTolerant:
		return say("cannot get a pod here: it does not tolerate the taint "+r.Subject+w.noWindow(), w.tolerationFix())
	case waits.NoPodFromWindow, waits.WindowBlocked, waits.WindowOpen, waits.WindowClosing:
		return w.windowWords(r)
	case waits.NotStableYet:
		return say(fmt.Sprintf("everything passes, and must go on passing for %s", cfg.StableFor), "")
	case waits.NotRestored:
		return say("the Node does not show kubelet's configured maxPods yet", kubeletLog(cfg))
	case waits.NotRaised:
		return say("the Node does not show a capacity of "+r.Want+" pods yet", kubeletLog(cfg))
	case waits.CheckNotFresh:
		return say("check "+r.Subject+" must pass once more", "")
	case waits.ListNotFresh:
		return say("the DaemonSets must be listed once more", "")
	case waits.PodFlapping:
		return say("the pod of DaemonSet "+r.Subject+" must be Ready again after kubelet's restart", "")
	case waits.WaveHasRoom:
		return say("has room for more", "")
	case waits.WaveIsStarting:
		starting, _ := strconv.Atoi(r.Have)
		return say("has "+Count(starting, "pod")+" still starting", "")
	case waits.HeldByOperator:
		return say("the Node is annotated "+api.OverrideAnnotation+"="+api.OverrideHold, "kubectl annotate node "+w.seen.Node.Name+" "+api.OverrideAnnotation+"-")
	case waits.NoFreeTaintLease:
		return say("the disruption limit is reached: none of the "+r.Have+" is free, so this node stays untainted", leases)
	case waits.NoFreeDrainLease:
		return say("the disruption limit is reached: none of the "+r.Have+" is free, so this node keeps its pods for now", leases)
	case waits.PodsLeft:
		return w.podsLeft()
	case waits.RemovingTaint:
		if r.Fix != "" {
			r.Fix += "; or " + RemoveTaintsByHand(w.seen.Node, w.d.Taints.OwnKeys)
		}
		return cmp.Or(r.Problem, say("is being removed", ""))
	case waits.ControllerRemoves:
		fix := "see kubectl get nodereadinessrules"
		// The controller removes only its rule's key, and only once.
		if next := w.d.Next.Startup; next.TaintKey != cfg.Taint.Key || next.Cause == startup.TaintReturned {
			fix = RemoveTaintsByHand(w.seen.Node, []string{next.TaintKey})
		}
		return say("is node-readiness-controller's to remove", "if it stays, "+fix)
	}
	return healthWords(w.cfg, r)
}

// podsLeft names the first pod whose eviction was refused.
func (w *writer) podsLeft() api.Problem {
	left := Count(len(w.d.Remediation.ToEvict), "pod") + " left to evict"
	for _, pod := range w.d.Remediation.ToEvict {
		if refusal, refused := w.seen.Refusals[pod.UID]; refused {
			return say(left+"; "+refusal.Reason, refusal.Fix)
		}
	}
	return say(left, "")
}

// RemoveTaintsByHand is the advice to remove those of the Node's taints that have one of the keys.
func RemoveTaintsByHand(node *corev1.Node, keys []string) string {
	advice := "run: kubectl taint node " + node.Name
	for _, key := range keys {
		if scheduling.HasTaint(node.Spec.Taints, key) {
			advice += " " + key + "-"
		}
	}
	if slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.MatchTaint(&scheduling.CordonTaint) }) {
		advice += fmt.Sprintf(" %s:%s-", scheduling.CordonTaint.Key, scheduling.CordonTaint.Effect)
	}
	if scheduling.HasCordonRecord(node) {
		advice += fmt.Sprintf(" && kubectl uncordon %s && kubectl annotate node %[1]s %s-", node.Name, api.CordonAnnotation)
	}
	return advice
}

func describeDaemonSet(key string) string {
	namespace, name, _ := strings.Cut(key, "/")
	return "kubectl -n " + namespace + " describe daemonset " + name
}

func names(all []waits.Wait) string {
	names := make([]string, len(all))
	for i, wait := range all {
		names[i] = wait.For.String()
	}
	return list(names)
}

func list(items []string) string {
	if len(items) > mostNamed {
		return fmt.Sprintf("%s and %d more", strings.Join(items[:mostNamed], ", "), len(items)-mostNamed)
	}
	return strings.Join(items, ", ")
}

// Count writes a number with its noun, as in "1 pod" or "2 pods".
func Count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

// LateLabelFix says how to wait for a DaemonSet whose label another agent, such as node-feature-discovery, adds.
func LateLabelFix(key string) string {
	_, name, _ := strings.Cut(key, "/")
	return fmt.Sprintf("if the node gets that label later, wait for it with the check {name: %.63s, daemonSet: {name: %s}}, "+
		"and a nodeSelector if the config is shared with other nodes", name, key)
}

// Package fleet has the commands that work on Nodes through the API server: nodes, status, release, hold and reload.
//
// A node can write anything on its Node. So text is made safe for a terminal as it is read, and numbers are bounded.
package fleet

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/decision/scheduling"
	"github.com/nodeinit/nodeinit/internal/decision/startup"
	"github.com/nodeinit/nodeinit/internal/decision/waits"
	"github.com/nodeinit/nodeinit/internal/input"
	"github.com/nodeinit/nodeinit/internal/platform"
)

const (
	// longestSilence is the longest heartbeat, with time for a retry and for clocks that differ.
	longestSilence = 8 * time.Minute
	// firstReportWithin is how long a new Node may go without a report from nodeinit.
	firstReportWithin = 30 * time.Second
	// catchingUp is for a write that is on its way, and for clocks that differ.
	catchingUp = 5 * time.Second
	deadFix    = "replace the node, or see systemctl status nodeinit there; nodeinit release and hold still work from here"
	// longestText bounds each piece of text, and longestBoot each time in a boot's record.
	longestText, longestBoot = 600, 1e7
	mostEntries              = 20
)

// Node is one Node, as nodeinit nodes shows it. Its JSON is a public format.
type Node struct {
	Name string `json:"name"`
	// Phase is empty where nodeinit has never run.
	Phase      api.Phase  `json:"phase"`
	Since      time.Time  `json:"since"`
	Waiting    []api.Wait `json:"waiting"`
	Version    string     `json:"version"`
	ConfigHash string     `json:"configHash"`
	// State is what the Node itself shows, whatever nodeinit has last reported. Heartbeat is the time of that report.
	State     State     `json:"state"`
	Heartbeat time.Time `json:"reported,omitzero"`
	// Notes are what an operator should know besides the waits.
	Notes []string `json:"notes"`

	Object *corev1.Node `json:"-"`
	// Stuck says that the node is held, degraded or Silent. Silent says that nodeinit has stopped reporting there, or has never started.
	Stuck, Silent bool `json:"-"`
	// NoGrant says that nodeinit only observes there, since the cluster lacks its grant. That counts as Stuck too.
	NoGrant bool `json:"-"`
	// TaintKeys are the keys that are known to be nodeinit's. Tainted says that the Node has
	// one of them, or the key that its own annotation names.
	TaintKeys []string `json:"-"`
	Tainted   bool     `json:"-"`
	// Reduced says that maxPods is reduced, or may be.
	Reduced   bool `json:"-"`
	Observing bool `json:"-"`
	// WithoutConfig says that the node lacks the config that it should have, which counts as Stuck too.
	WithoutConfig bool `json:"-"`
	// Reloaded is the last request of nodeinit reload that it has carried out.
	Reloaded   string      `json:"-"`
	Failing    []api.Check `json:"-"`
	PullErrors []api.Pull  `json:"-"`
	// Reason and Message are those of the condition.
	Reason, Message string    `json:"-"`
	ConfigProblem   string    `json:"-"`
	Boot            *api.Boot `json:"-"`
}

// Read sorts the Nodes by name. taintKey is the one that the cluster's manifests are for, if that is known.
func Read(objects []*corev1.Node, taintKey string, now time.Time) []Node {
	all := make([]Node, len(objects))
	for i, object := range objects {
		all[i] = read(object, taintKey, now)
	}
	slices.SortFunc(all, func(a, b Node) int { return cmp.Compare(a.Name, b.Name) })
	return all
}

func text(untrusted string) string { return input.Line(untrusted, longestText) }

func conditionOf(object *corev1.Node, kind corev1.NodeConditionType) corev1.NodeCondition {
	if i := slices.IndexFunc(object.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == kind }); i >= 0 {
		return object.Status.Conditions[i]
	}
	return corev1.NodeCondition{}
}

func read(object *corev1.Node, taintKey string, now time.Time) Node {
	var summary api.Summary
	recorded := json.Unmarshal([]byte(object.Annotations[api.StatusAnnotation]), &summary) == nil
	condition := conditionOf(object, api.ReadyCondition)
	n := Node{
		Name: object.Name, Object: object, Phase: api.Phase(object.Labels[api.PhaseLabel]), Waiting: []api.Wait{},
		Since:     cmp.Or(summary.Since, condition.LastTransitionTime.Time, object.CreationTimestamp.Time).UTC(),
		Heartbeat: condition.LastHeartbeatTime.Time, Reason: text(condition.Reason), Message: text(condition.Message),
		ConfigProblem: text(summary.ConfigProblem), Boot: readBoot(object),
		TaintKeys: []string{api.DefaultTaintKey, api.ControllerTaintKey, api.StatusTaintKey, taintKey},
	}
	// The key in a node's annotation is trusted only if it contains nodeinit's name. A compromised node
	// could otherwise get an operator to remove any taint from it.
	if strings.Contains(summary.TaintKey, api.Name) {
		n.TaintKeys = append(n.TaintKeys, summary.TaintKey)
	}
	_, n.Observing = object.Labels[api.ObservingLabel]
	_, n.Tainted = scheduling.MergeScheduling(object, append(n.TaintKeys, summary.TaintKey), nil, scheduling.Uncordon)
	n.Version, n.ConfigHash, _ = strings.Cut(strings.TrimPrefix(text(object.Annotations[api.InfoAnnotation]), "version="), ",config=")

	capacity := int(object.Status.Capacity.Pods().Value())
	// With no record, a capacity below kubelet's default is in doubt.
	if n.Reduced = capacity < summary.MaxPods; !recorded {
		n.Reduced = capacity < 110 && !platform.OfNode(object).Has(platform.Karpenter) && !n.Phase.Working()
	}

	n.State = n.state()
	// What a dead nodeinit was waiting for may be long gone.
	if n.noteSilence(condition, summary.TaintKey != "", now); !n.Silent {
		for _, w := range summary.Waiting[:min(len(summary.Waiting), mostEntries)] {
			n.Waiting = append(n.Waiting, api.Wait{Name: text(w.Name), Reason: text(w.Reason), Since: w.Since, Fix: text(w.Fix)})
		}
	}
	n.readNotes(summary)
	if missing := summary.NoGrant; missing.Reason != "" {
		n.NoGrant, n.Waiting = true, append(n.Waiting, api.Wait{
			Name: waits.Manifests.ID().String(), Reason: "is not held, since " + text(missing.Reason), Since: n.Since, Fix: text(missing.Fix),
		})
	}
	// An observing node is open to workloads while it waits.
	open := n.Phase == "" || n.Phase == api.Released || n.Observing && n.Phase != api.Degraded
	if n.Stuck = n.Silent || n.NoGrant || n.WithoutConfig || n.Tainted || !open; n.Stuck && len(n.Waiting) == 0 {
		n.Waiting = []api.Wait{{Name: api.Name, Reason: cmp.Or(n.Message, "has yet to report"), Since: n.Since}}
	}
	return n
}

func (n *Node) noteSilence(condition corev1.NodeCondition, hadStartupTaint bool, now time.Time) {
	wait, ready := api.Wait{Name: api.Name}, conditionOf(n.Object, corev1.NodeReady)
	switch {
	case condition.Type == "" && n.Tainted && now.Sub(n.Since) > firstReportWithin:
		wait.Since, wait.Reason, wait.Fix = n.Since, "has never started", "its download may have failed; see the machine's console log"
	case condition.Type == "":
		return
	case n.State == Unreachable && !n.Heartbeat.After(ready.LastTransitionTime.Time):
		wait.Since, wait.Reason, wait.Fix = ready.LastTransitionTime.Time, "has stopped reporting, and so has kubelet", "see whether the machine is running"
	// A nodeinit that runs says so at once when its taint has gone.
	case hadStartupTaint && !n.Tainted && n.Held() && now.Sub(n.Heartbeat) > catchingUp:
		n.Phase = api.Released
		wait.Since, wait.Reason, wait.Fix = n.Heartbeat, "has not reported since its taint was removed", deadFix
	case now.Sub(n.Heartbeat) <= longestSilence:
		return
	default:
		wait.Since, wait.Reason, wait.Fix = n.Heartbeat, "has stopped reporting", deadFix
	}
	n.Silent, n.Waiting = true, []api.Wait{wait}
}

func readBoot(object *corev1.Node) *api.Boot {
	var b api.Boot
	if json.Unmarshal([]byte(object.Annotations[api.BootAnnotation]), &b) != nil {
		return nil
	}
	seconds := func(untrusted float64) float64 { return min(max(untrusted, 0), longestBoot) }
	stages := map[string]float64{}
	for _, stage := range api.Stages() {
		stages[stage] = seconds(b.Stages[stage])
	}
	b.ID, b.Cause, b.Stages = text(b.ID), api.ReleaseCause(text(string(b.Cause))), stages
	for _, steps := range []*[]api.Step{&b.Waits, &b.Pulls} {
		*steps = (*steps)[:min(len(*steps), mostEntries)]
		for i, step := range *steps {
			(*steps)[i] = api.Step{Name: text(step.Name), Start: seconds(step.Start), End: max(seconds(step.Start), seconds(step.End))}
		}
	}
	return &b
}

// WaitsFor takes a wait's name, with or without its kind, as in "check haproxy" or "haproxy".
func (n Node) WaitsFor(name string) bool {
	return slices.ContainsFunc(n.Waiting, func(w api.Wait) bool { return w.Name == name || strings.HasSuffix(w.Name, " "+name) })
}

func (n Node) waitsFor(id waits.ID) bool {
	return slices.ContainsFunc(n.Waiting, func(w api.Wait) bool { return waits.Parse(w.Name) == id })
}

// Held reports whether nodeinit keeps workloads off the node. It also goes by the phase, since the taint's key may not be known here.
func (n Node) Held() bool { return n.Tainted || n.Phase != "" && !n.Phase.Working() && !n.Observing }

// Released reports whether the node is in the phase Released, and the Node itself agrees.
func (n Node) Released() bool {
	return n.Phase == api.Released && n.State != Tainted && n.State != Unreachable
}

// HasStartupTaint reports whether the Node has one of nodeinit's other than the status taint.
func (n Node) HasStartupTaint() bool {
	return slices.ContainsFunc(n.Object.Spec.Taints, func(t corev1.Taint) bool {
		return t.Key != api.StatusTaintKey && slices.Contains(n.TaintKeys, t.Key)
	})
}

// OnHold reports whether an operator has asked for the taint.
func (n Node) OnHold() bool { return startup.NodeOverride(n.Object) == api.OverrideHold }

// OnlyLacksPermission reports whether nodeinit has done all but remove the taint.
func (n Node) OnlyLacksPermission() bool {
	return len(n.Waiting) == 1 && n.waitsFor(waits.OwnTaint.ID())
}

// Status is what nodeinit status would say on the node, as far as the Node shows it.
func (n Node) Status() api.Status {
	s := api.Status{
		Phase: n.Phase, Node: n.Name, Version: n.Version, ConfigHash: n.ConfigHash, Tainted: n.Tainted, Running: !n.Silent,
		Waiting: n.Waiting, Draining: n.waitsFor(waits.Drain.ID()),
		Timeline: []api.Span{}, Pulls: append([]api.Pull{}, n.PullErrors...), Checks: append([]api.Check{}, n.Failing...),
		State: string(n.State), Reported: n.Heartbeat, Warnings: n.Notes,
	}
	if n.Phase == api.Released {
		s.Message = n.Message
	}
	if n.Reduced && n.Phase != "" {
		s.MaxPods = int(n.Object.Status.Capacity.Pods().Value())
	}
	if n.Boot != nil {
		s.BootTime, s.ReleaseCause = n.Boot.Time, n.Boot.Cause
	}
	// Of an adopted node, the record would show the machine's uptime as its boot.
	if n.Boot != nil && n.Boot.Cause != api.CauseAdopted {
		s.Timeline = append(s.Timeline, n.Boot.Timeline()...)
	}
	// The record ends at the node's last write, and what was under way then still is.
	for i, span := range s.Timeline {
		if s.ReleaseCause == "" && !n.Silent && span.End > n.Boot.Total()-0.5 && (span.Name == string(n.Phase) || span.Kind == api.WaitSpan && n.waitsFor(waits.Parse(span.Name))) {
			s.Timeline[i].End = 0
		}
	}
	return s
}

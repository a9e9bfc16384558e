package agent

import (
	"context"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeinit/nodeinit/internal/cluster"
	"github.com/nodeinit/nodeinit/internal/gate"
	"github.com/nodeinit/nodeinit/internal/manifests"
)

const (
	// InfoAnnotation holds nodeinit's version and the hash of its config.
	InfoAnnotation = "nodeinit/info"

	// heartbeat is the least time between writes at rest. Up to a fifth is added, to spread a fleet's.
	heartbeat = 5 * time.Minute
	// mostQueued bounds the events that wait out an outage.
	mostQueued = 32
)

// publisher keeps the Node's label, annotation and conditions, and sends events.
type publisher struct {
	throttle
	lastWrite     gate.Instant
	nextHeartbeat gate.Instant
	// labelErr is why rolloutLabels were refused. They are left out until labelsAgain, so that all else gets through.
	labelErr    error
	labelsAgain gate.Instant
	events      []*corev1.Event
	eventPace   throttle
	// settled says that the cluster has been told all that there is to tell.
	settled bool
}

func newPublisher() publisher { return publisher{throttle: newThrottle(), eventPace: newThrottle()} }

func (a *Agent) publish(ctx context.Context, seen gate.Observed, want gate.Desired) {
	p := &a.publisher
	// A write that follows from an outdated Node would only have to be undone.
	if !seen.NodeSource.Current {
		return
	}
	if p.nextHeartbeat == 0 {
		p.nextHeartbeat = a.firstHeartbeat(seen.Node)
	}
	if !a.due(p.labelsAgain) {
		want.Labels = nil
	}
	change, urgent := a.change(seen, want)
	beat := a.due(p.nextHeartbeat)
	if (beat || urgent || (!change.Empty() && a.due(a.nextMessageAt(want)))) && a.due(p.notBefore) {
		// This goes along with other writes, or a fleet that reloads together would write together.
		change.Annotations[InfoAnnotation] = new(a.info())
		change.Conditions = nodeConditions(seen, want.Conditions, time.Now())
		node, err := a.sources.client.Change(ctx, seen.Node.UID, change)
		p.after(err, a.Now())
		if len(want.Labels) > 0 {
			if p.labelErr = nil; !cluster.WorthRetrying(err) {
				p.labelErr, p.labelsAgain = err, a.Now().Add(heartbeat)
			}
		}
		if err != nil {
			a.Log.Warn("the Node is not updated", "err", err)
			a.wakeBy(p.notBefore)
			return
		}
		p.lastWrite, p.nextHeartbeat = a.Now(), a.Now().Add(heartbeat+rand.N(heartbeat/5))
		a.sources.node.Update(node)
		change = cluster.Change{}
	}
	p.settled = a.sendEvents(ctx) && change.Empty()
}

// firstHeartbeat carries on from an earlier nodeinit's last one.
func (a *Agent) firstHeartbeat(node *corev1.Node) gate.Instant {
	var age time.Duration
	if last := findCondition(node, gate.ReadyCondition); last != nil {
		age = min(max(0, time.Since(last.LastHeartbeatTime.Time)), heartbeat)
	}
	return a.Now().Add(heartbeat - age + rand.N(heartbeat/5))
}

// nextMessageAt spaces out writes that change only words. Each is sent to every
// watcher of Nodes, and the words change with each pod that starts.
func (a *Agent) nextMessageAt(want gate.Desired) gate.Instant {
	last := a.publisher.lastWrite
	return last.Add(min(max(3*time.Second, last.Sub(want.Saved.Boot.PhaseSince)/2), 30*time.Second))
}

// change is what differs on the Node. It is urgent if more than a message does.
func (a *Agent) change(seen gate.Observed, want gate.Desired) (change cluster.Change, urgent bool) {
	node := seen.Node
	change.Labels, change.Annotations = map[string]*string{}, map[string]*string{}
	if phase := string(want.Phase); node.Labels[manifests.PhaseLabel] != phase {
		change.Labels[manifests.PhaseLabel] = &phase
	}
	// The token's pod must stay until the last taint has been removed.
	_, tainted := cluster.MergeTaints(node, want.OwnKeys, nil)
	observing := want.Observing && !tainted
	if _, set := node.Labels[manifests.ObservingLabel]; set && !observing {
		change.Labels[manifests.ObservingLabel] = nil
	} else if !set && observing {
		change.Labels[manifests.ObservingLabel] = new("true")
	}
	for key, value := range want.Labels {
		if has, set := node.Labels[key]; !set || has != value {
			change.Labels[key] = &value
		}
	}
	if want.ClearOverride {
		// The operator may have replaced it with a hold since.
		change.Annotations[gate.OverrideAnnotation], change.IfVersion = nil, node.ResourceVersion
	}
	for _, c := range node.Status.Conditions {
		if ownCondition(c) && !slices.ContainsFunc(want.Conditions, func(w gate.Condition) bool { return w.Type == c.Type }) {
			change.RemoveConditions = append(change.RemoveConditions, c.Type)
		}
	}
	urgent = !change.Empty()

	for _, c := range nodeConditions(seen, want.Conditions, time.Now()) {
		old := findCondition(node, c.Type)
		turned := old == nil || old.Status != c.Status || old.Reason != c.Reason
		if turned || old.Message != c.Message {
			change.Conditions = append(change.Conditions, c)
		}
		urgent = urgent || turned
	}
	return change, urgent
}

func (a *Agent) info() string {
	if a.Config.Err != nil {
		return "version=" + a.Version + ",config=unreadable"
	}
	return "version=" + a.Version + ",config=" + a.configHash
}

// nodeConditions dates the conditions. One from before this boot hands down nothing.
func nodeConditions(seen gate.Observed, wanted []gate.Condition, now time.Time) []corev1.NodeCondition {
	conditions := make([]corev1.NodeCondition, len(wanted))
	for i, c := range wanted {
		since := metav1.NewTime(now)
		old := findCondition(seen.Node, c.Type)
		if old != nil && old.Status == c.Status && !old.LastTransitionTime.Time.Before(seen.BootTime.Truncate(time.Second)) {
			since = old.LastTransitionTime
		}
		conditions[i] = corev1.NodeCondition{
			Type: c.Type, Status: c.Status, Reason: c.Reason, Message: c.Message,
			LastHeartbeatTime: metav1.NewTime(now), LastTransitionTime: since,
		}
	}
	return conditions
}

// ownCondition goes by the reason, so that it needs no memory of earlier configs or machines.
func ownCondition(c corev1.NodeCondition) bool {
	return c.Type == gate.ReadyCondition || strings.HasPrefix(c.Reason, "Nodeinit")
}

func findCondition(node *corev1.Node, kind corev1.NodeConditionType) *corev1.NodeCondition {
	for i, c := range node.Status.Conditions {
		if c.Type == kind {
			return &node.Status.Conditions[i]
		}
	}
	return nil
}

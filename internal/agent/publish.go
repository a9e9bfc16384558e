package agent

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/decision/report"
	"github.com/nodeinit/nodeinit/internal/kube"
)

const (
	// heartbeat is the least time between writes at rest. Up to a fifth is added, to spread a fleet's.
	heartbeat = 5 * time.Minute
	// mostQueued bounds the events that wait out an outage.
	mostQueued = 32
)

// publisher keeps the Node's label, annotation and conditions, and sends events.
type publisher struct {
	throttle
	lastWrite     observed.Instant
	nextHeartbeat observed.Instant
	// labelErr is why rolloutLabels were refused. They are left out until labelsAgain, so that all else gets through.
	labelErr    error
	labelsAgain observed.Instant
	events      []*corev1.Event
	eventPace   throttle
	// settled says that the cluster has been told all that there is to tell.
	settled bool
}

func newPublisher() publisher { return publisher{throttle: newThrottle(), eventPace: newThrottle()} }

func (a *Agent) publish(ctx context.Context, t Turn) {
	p := &a.publisher
	// A write that follows from an outdated Node would only have to be undone.
	if !t.Seen.NodeSource.Current {
		return
	}
	if p.nextHeartbeat == 0 {
		p.nextHeartbeat = a.firstHeartbeat(t.Seen.NodeCondition(api.ReadyCondition))
	}
	labels := t.Labels.Due
	if !a.due(p.labelsAgain) {
		labels = nil
	}
	change, urgent := changeOf(t, labels)
	// nodeinit reload waits for its answer, and --stuck must show a node that has no config.
	summary := api.SummaryOf(t.Seen.Node)
	urgent = urgent || summary.Reloaded != a.clusterConfig.reloaded || (summary.WithoutConfig != nil && *summary.WithoutConfig) != t.Seen.WithoutConfig()
	beat := a.due(p.nextHeartbeat)
	if (beat || urgent || (!change.Empty() && a.due(a.nextMessageAt(t.Report)))) && a.due(p.notBefore) {
		a.annotate(change.Annotations, t)
		change.Conditions = nodeConditions(t, time.Now())
		node, err := a.cluster.client.Change(ctx, t.Seen.Node.UID, change)
		p.after(err, a.Now())
		if len(labels) > 0 {
			if p.labelErr = nil; !kube.WorthRetrying(err) {
				p.labelErr, p.labelsAgain = err, a.Now().Add(heartbeat)
			}
		}
		if err != nil {
			a.Log.Warn("the Node is not updated", "err", err)
			a.wakeBy(p.notBefore)
			return
		}
		p.lastWrite, p.nextHeartbeat = a.Now(), a.Now().Add(heartbeat+rand.N(heartbeat/5))
		a.cluster.node.Update(node)
		change = kube.Change{}
	}
	p.settled = a.sendEvents(ctx) && change.Empty()
}

// firstHeartbeat returns when the first heartbeat is due. It counts from the last heartbeat
// of an earlier process, so a restart causes no write.
func (a *Agent) firstHeartbeat(last corev1.NodeCondition) observed.Instant {
	var age time.Duration
	if last.Type != "" {
		age = min(max(0, time.Since(last.LastHeartbeatTime.Time)), heartbeat)
	}
	return a.Now().Add(heartbeat - age + rand.N(heartbeat/5))
}

// nextMessageAt spaces out writes that change only words. Each is sent to every
// watcher of Nodes, and the words change with each pod that starts.
func (a *Agent) nextMessageAt(r *report.Report) observed.Instant {
	last := a.publisher.lastWrite
	return last.Add(min(max(3*time.Second, last.Sub(r.PhaseSince)), 30*time.Second))
}

// changeOf returns what must change on the Node. The change is urgent if it is more than a condition's message.
func changeOf(t Turn, labels map[string]string) (change kube.Change, urgent bool) {
	node := t.Seen.Node
	change.Labels, change.Annotations = map[string]*string{}, map[string]*string{}
	if phase := string(t.Next.Phase); node.Labels[api.PhaseLabel] != phase {
		change.Labels[api.PhaseLabel] = &phase
	}
	// The token's pod must stay until the last taint has been removed.
	observing := t.Startup.Observing && !t.Taints.Remain(node)
	if _, set := node.Labels[api.ObservingLabel]; set && !observing {
		change.Labels[api.ObservingLabel] = nil
	} else if !set && observing {
		change.Labels[api.ObservingLabel] = new("true")
	}
	for key, value := range labels {
		if has, set := node.Labels[key]; !set || has != value {
			change.Labels[key] = &value
		}
	}
	if t.Taints.ClearOverride {
		// The operator may have replaced it with a hold since.
		change.Annotations[api.OverrideAnnotation], change.IfVersion = nil, node.ResourceVersion
	}
	for _, c := range node.Status.Conditions {
		if report.IsOwn(c) && !slices.ContainsFunc(t.Report.Conditions, func(w report.Condition) bool { return w.Type == c.Type }) {
			change.RemoveConditions = append(change.RemoveConditions, c.Type)
		}
	}
	urgent = !change.Empty()

	for _, c := range nodeConditions(t, time.Now()) {
		old := t.Seen.NodeCondition(c.Type)
		turned := old.Status != c.Status || old.Reason != c.Reason
		if turned || old.Message != c.Message {
			change.Conditions = append(change.Conditions, c)
		}
		urgent = urgent || turned
	}
	return change, urgent
}

// nodeConditions dates the conditions. A reboot resets lastTransitionTime.
func nodeConditions(t Turn, now time.Time) []corev1.NodeCondition {
	conditions := make([]corev1.NodeCondition, len(t.Report.Conditions))
	for i, c := range t.Report.Conditions {
		since := metav1.NewTime(now)
		old := t.Seen.NodeCondition(c.Type)
		if old.Status == c.Status && !old.LastTransitionTime.Time.Before(t.Seen.BootTime.Truncate(time.Second)) {
			since = old.LastTransitionTime
		}
		conditions[i] = corev1.NodeCondition{
			Type: c.Type, Status: c.Status, Reason: c.Reason, Message: c.Message,
			LastHeartbeatTime: metav1.NewTime(now), LastTransitionTime: since,
		}
	}
	return conditions
}

package sim

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/nodeinit/nodeinit/test/lab/history"
	"github.com/nodeinit/nodeinit/test/sim/apiserver"
)

func (n *node) history() (h history.History) {
	writes, _ := n.s.api.Writes()
	if n.judgedTo != 0 {
		writes = writes[:n.judgedTo]
	}
	// Of the earlier writes, the history has what a list would have shown: each object's last.
	last := map[types.UID]*apiserver.Write{}
	for _, w := range writes[:n.judgedFrom] {
		last[w.Object.GetUID()] = w
	}
	for _, w := range slices.Concat(slices.Collect(maps.Values(last)), writes[n.judgedFrom:]) {
		if entry, ok := history.EntryOf(w.Object, w.Type == watch.Deleted, w.At, n.name, n.want.Key()); ok {
			h = append(h, entry)
		}
	}
	return h
}

// judge fails the test for each broken promise and for a loop of requests, and shows what happened on the node if the test has failed.
func (n *node) judge() {
	t, h := n.s.t, n.history()
	for _, violation := range h.Violations(n.want) {
		t.Errorf("%s: %s", n.name, violation)
	}
	var requests []history.Request
	lines := h.Timeline()
	n.s.locked(func() {
		for _, c := range n.link.calls {
			requests = append(requests, history.Request{At: c.at, Verb: c.Method, URI: c.RequestURI})
			lines = append(lines, history.Line{At: c.at, About: "request", Text: c.step})
		}
	})
	if err := history.WithinBudget(requests, n.repeats); err != nil {
		t.Errorf("%s: %v", n.name, err)
	}
	if !t.Failed() {
		return
	}
	var timeline strings.Builder
	slices.SortStableFunc(lines, func(a, b history.Line) int { return a.At.Compare(b.At) })
	for _, line := range lines {
		fmt.Fprintf(&timeline, "%6d %s\n", line.Version, line.Format(n.s.began))
	}
	n.seen.mu.Lock()
	defer n.seen.mu.Unlock()
	t.Logf("timeline of %s, with resource versions:\n%s\nnodeinit's log:\n%s", n.name, &timeline, &n.seen.log)
}

// wantNode waits until check accepts the Node, and returns that version.
func (n *node) wantNode(what string, check func(*corev1.Node) error) (object *corev1.Node) {
	n.s.t.Helper()
	n.s.eventually(n.name+" "+what, func() error {
		if object = n.object(); object == nil {
			return errors.New("it does not exist")
		}
		return check(object)
	})
	return object
}

// wantHeld waits until the Node has the startup taint, and NodeinitReady is False with each text in its message.
func (n *node) wantHeld(texts ...string) *corev1.Node {
	n.s.t.Helper()
	return n.wantTaint(n.want.Key(), texts)
}

// wantStatusTaint is wantHeld for the status taint.
func (n *node) wantStatusTaint(texts ...string) *corev1.Node {
	n.s.t.Helper()
	return n.wantTaint(history.StatusKey, texts)
}

func (n *node) wantTaint(key string, texts []string) *corev1.Node {
	n.s.t.Helper()
	return n.wantNode("to have the taint "+key, func(object *corev1.Node) error {
		return errors.Join(unless(hasTaint(object, key), "its taints are %v", object.Spec.Taints), hasCondition(object, history.Condition, corev1.ConditionFalse, texts...))
	})
}

// wantStillHeld requires that every version of the Node has the startup taint for a while.
func (n *node) wantStillHeld(period time.Duration) {
	n.s.t.Helper()
	n.wantAllThrough(period, func(object *corev1.Node) error { return unless(hasTaint(object, n.want.Key()), "it is not held") })
}

// wantAllThrough lets time pass, and requires that check accepts the present version of the Node and each that follows.
func (n *node) wantAllThrough(period time.Duration, check func(*corev1.Node) error) {
	n.s.t.Helper()
	before, _ := n.s.api.Writes()
	n.s.must(check(n.object()))
	n.s.pass(period)
	after, _ := n.s.api.Writes()
	for _, w := range after[len(before):] {
		if object, ok := w.Object.(*corev1.Node); ok && object.Name == n.name {
			n.s.must(check(object))
		}
	}
}

// wantOpen waits until the Node has full capacity and neither of nodeinit's taints, whoever saw to that.
func (n *node) wantOpen() *corev1.Node {
	n.s.t.Helper()
	return n.wantNode("to be open", n.isOpen)
}

func (n *node) isOpen(object *corev1.Node) error {
	return errors.Join(
		unless(!hasTaint(object, n.want.Key()) && !hasTaint(object, history.StatusKey), "its taints are %v", object.Spec.Taints),
		unless(object.Annotations[history.CordonAnnotation] == "", "it has nodeinit's cordon"),
		unless(capacity(object) == configuredMaxPods, "it has room for %d pods", capacity(object)),
	)
}

// wantReleased is wantOpen, and NodeinitReady is True with each text in its message.
// The release must have gone without nothing, unless one of the texts expects that.
func (n *node) wantReleased(texts ...string) *corev1.Node {
	n.s.t.Helper()
	released := n.wantNode("to be released", func(object *corev1.Node) error {
		return errors.Join(n.isOpen(object), hasCondition(object, history.Condition, corev1.ConditionTrue, texts...))
	})
	for _, shortfall := range []string{"Gave up on", "without waiting for", "Skipped"} {
		said := hasCondition(released, history.Condition, corev1.ConditionTrue, shortfall) == nil
		n.s.require(!said || contains(strings.Join(texts, " "), shortfall) == nil, "the release of %s says %q", n.name, shortfall)
	}
	return released
}

// wantEvent waits for an event about the Node with this reason and each text in its message.
func (n *node) wantEvent(reason string, texts ...string) (event *corev1.Event) {
	n.s.t.Helper()
	n.s.eventually(fmt.Sprintf("an event %s with %q", reason, texts), func() error {
		for _, event = range n.events(reason) {
			if contains(event.Message, texts...) == nil {
				return nil
			}
		}
		return errors.New("the timeline has none")
	})
	return event
}

// wantWarning is wantEvent, for one of the type Warning.
func (n *node) wantWarning(reason string, texts ...string) {
	n.s.t.Helper()
	event := n.wantEvent(reason, texts...)
	n.s.require(event.Type == corev1.EventTypeWarning, "the event %s has the type %s", reason, event.Type)
}

// wantNoEvent requires that the Node has had no event with this reason, and gets none in period.
func (n *node) wantNoEvent(reason string, period time.Duration) {
	n.s.t.Helper()
	n.s.pass(period)
	n.s.require(len(n.events(reason)) == 0, "%s has an event %s", n.name, reason)
}

func (n *node) events(reason string) []*corev1.Event {
	return slices.DeleteFunc(apiserver.List[*corev1.Event](n.s.api), func(e *corev1.Event) bool { return e.InvolvedObject.Name != n.name || e.Reason != reason })
}

// wantLeases waits until the node holds a Lease of each of these pools, and no other.
func (n *node) wantLeases(pools ...string) {
	n.s.t.Helper()
	n.s.eventually(fmt.Sprintf("%s to hold the Leases %v", n.name, pools), func() error {
		var held []string
		for _, lease := range apiserver.List[*coordinationv1.Lease](n.s.api) {
			if holder := lease.Spec.HolderIdentity; holder != nil && *holder == n.name {
				held = append(held, lease.Labels["nodeinit/pool"])
			}
		}
		return unless(slices.Equal(held, pools), "it holds %v", held)
	})
}

// wantCapacities requires the pod capacities that the Node has shown, in order.
func (n *node) wantCapacities(want ...int) {
	n.s.t.Helper()
	var shown []int
	for _, entry := range n.history() {
		if entry.Node != nil {
			shown = append(shown, entry.Node.Capacity)
		}
	}
	shown = slices.Compact(shown)
	n.s.require(slices.Equal(shown, want), "the capacities were %v, not %v", shown, want)
}

func hasTaint(object *corev1.Node, key string) bool {
	return slices.ContainsFunc(object.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == key })
}

func capacity(object *corev1.Node) int { return int(object.Status.Capacity.Pods().Value()) }

func hasCondition(object *corev1.Node, kind corev1.NodeConditionType, status corev1.ConditionStatus, texts ...string) error {
	for _, c := range object.Status.Conditions {
		if c.Type == kind {
			return errors.Join(unless(c.Status == status, "%s is %s: %s", kind, c.Status, c.Message), contains(c.Message, texts...))
		}
	}
	return fmt.Errorf("it has no condition %s", kind)
}

// Package rollout says when a node sets each of rolloutLabels on itself. It is pure.
package rollout

import (
	"cmp"
	"maps"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
)

// State has the moment at which the node first heard of each key=value. Its JSON is a stored format.
type State map[string]observed.Instant

// Result has the labels that are due, and those that are not yet.
type Result struct {
	Due     map[string]string
	Pending []Pending
}

// Pending is a label whose time has not come.
type Pending struct {
	Key, Value string
	At         observed.Instant
}

// Step makes all labels due at once on a new node. On a node that has been released, each label is due at a moment within its spread.
func Step(labels []config.RolloutLabel, node *corev1.Node, usedBefore bool, prev State, clock *observed.Clock) (Result, State) {
	result, next := Result{Due: map[string]string{}}, State{}
	for _, label := range labels {
		pair := label.Key + "=" + label.Value
		next[pair] = cmp.Or(prev[pair], clock.Now)
		at := next[pair].Add(observed.Share(label.Spread, node.Name+" "+pair))
		if value, set := node.Labels[label.Key]; !usedBefore || (set && value == label.Value) || clock.Reached(at) {
			result.Due[label.Key] = label.Value
		} else {
			result.Pending = append(result.Pending, Pending{label.Key, label.Value, at})
		}
	}
	return result, next
}

// Labeled is the node as it will be once nodeinit has labeled it.
func Labeled(labels []config.RolloutLabel, node *corev1.Node, usedBefore bool) *corev1.Node {
	labeled := *node
	// nodeinit's own DaemonSet selects on this one.
	labeled.Labels = map[string]string{api.PhaseLabel: string(api.Holding)}
	maps.Copy(labeled.Labels, node.Labels)
	for _, label := range labels {
		if !usedBefore {
			labeled.Labels[label.Key] = label.Value
		}
	}
	return &labeled
}

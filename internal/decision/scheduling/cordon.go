package scheduling

import (
	"encoding/json"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/decision/pods"
	"github.com/nodeinit/nodeinit/internal/decision/waits"
)

// A cordon window lets every DaemonSet's pod onto a held node, and no workload: the DaemonSet
// controller ignores a PreferNoSchedule taint, and gives each pod a toleration for a cordon.

// CordonTaint is on the Node during a window, so that cluster-autoscaler still counts the node as starting. That autoscaler counts a
// cordoned Ready node as started, even under a startup taint, but not one with this key, whatever the effect. The value tells the taint
// from Kubernetes' own: kubectl taint and Cluster API write the whole list with no precondition, and so can put it back after the window.
var CordonTaint = corev1.Taint{Key: corev1.TaintNodeNotReady, Value: api.FieldManager, Effect: corev1.TaintEffectPreferNoSchedule}

// cordonRecord is on the Node, so that whichever nodeinit finds the window open can close it. Its JSON is a stored format.
type cordonRecord struct {
	// Taints are those that announce a drain, and were there before the cordon.
	Taints []string `json:"taints,omitempty"`
}

// HasCordonRecord reports whether nodeinit has cordoned the node, and has yet to undo that.
func HasCordonRecord(node *corev1.Node) bool { return SchedulingOf(node).CordonRecord != nil }

// A Cordon is what to do about a Node's cordon. No choice removes a cordon that lacks nodeinit's annotation.
type Cordon int

// The choices.
const (
	Uncordon Cordon = iota
	// SetCordon leaves a node that is cordoned already as it is.
	SetCordon
	// LeaveCordon removes only the record, and so makes the cordon someone else's.
	LeaveCordon
)

// Scheduling is the part of a Node that nodeinit's token may change.
type Scheduling struct {
	Taints        []corev1.Taint
	Unschedulable bool
	// CordonRecord is the value of CordonAnnotation.
	CordonRecord *string
}

// SchedulingOf returns that part of a Node, or the zero value for nil.
func SchedulingOf(node *corev1.Node) Scheduling {
	if node == nil {
		return Scheduling{}
	}
	s := Scheduling{Taints: node.Spec.Taints, Unschedulable: node.Spec.Unschedulable}
	if record, set := node.Annotations[api.CordonAnnotation]; set {
		s.CordonRecord = &record
	}
	return s
}

// MergeScheduling does what MergeTaints does, and also sets or removes the cordon.
func MergeScheduling(node *corev1.Node, ownKeys []string, own []corev1.Taint, cordon Cordon) (merged Scheduling, changed bool) {
	merged = SchedulingOf(node)
	merged.Taints, changed = MergeTaints(node, ownKeys, own)
	switch recorded := merged.CordonRecord != nil; {
	case cordon == SetCordon && !recorded && !merged.Unschedulable:
		record, _ := json.Marshal(cordonRecord{drainTaints(node)}) // Strings always encode.
		merged.Taints, merged.Unschedulable, merged.CordonRecord = append(withoutCordonTaint(merged.Taints), CordonTaint), true, new(string(record))
	case cordon != SetCordon && recorded:
		merged.Taints, merged.Unschedulable, merged.CordonRecord = withoutCordonTaint(merged.Taints), merged.Unschedulable && cordon == LeaveCordon, nil
	case !recorded && slices.Contains(merged.Taints, CordonTaint):
		merged.Taints = withoutCordonTaint(merged.Taints)
	default:
		return merged, changed
	}
	return merged, true
}

func withoutCordonTaint(taints []corev1.Taint) []corev1.Taint {
	return slices.DeleteFunc(taints, func(t corev1.Taint) bool { return t.MatchTaint(&CordonTaint) })
}

// SignOfDrain returns why someone else seems to want the node cordoned, in a cordon window, or the zero value. It must go by signs,
// since kubectl writes nothing to cordon a Node that is cordoned already. bound are the node's pods.
func SignOfDrain(node *corev1.Node, bound []*corev1.Pod) waits.Reason {
	if manager := otherCordoner(node); manager != "" {
		return waits.Reason{Code: waits.CordonedByOther, Subject: manager}
	}
	if taint := drainTaintSinceCordon(node); taint != "" {
		return waits.Reason{Code: waits.TaintedByOther, Subject: taint}
	}
	if i := slices.IndexFunc(bound, pods.BeingEvicted); i >= 0 {
		return waits.Reason{Code: waits.PodEvicted, Subject: bound[i].Namespace + "/" + bound[i].Name}
	}
	return waits.Reason{}
}

// drainTaintSinceCordon returns a taint that announces a drain, and that another party has added since nodeinit's cordon.
func drainTaintSinceCordon(node *corev1.Node) string {
	var record cordonRecord
	_ = json.Unmarshal([]byte(node.Annotations[api.CordonAnnotation]), &record) // Without it, every taint is new.
	for _, taint := range drainTaints(node) {
		if !slices.Contains(record.Taints, taint) {
			return taint
		}
	}
	return ""
}

func drainTaints(node *corev1.Node) (taints []string) {
	for _, t := range node.Spec.Taints {
		if announcesDrain(t) {
			taints = append(taints, t.Key+":"+string(t.Effect))
		}
	}
	return taints
}

// otherCordoner returns a field manager other than nodeinit that has set the Node's cordon.
func otherCordoner(node *corev1.Node) string {
	for _, entry := range node.ManagedFields {
		// The API server merges the oldest entries under the name ancient-changes, which may include nodeinit's own.
		if entry.Manager != api.FieldManager && entry.Manager != "ancient-changes" && entry.FieldsV1 != nil &&
			strings.Contains(entry.FieldsV1.GetRawString(), `"f:unschedulable"`) {
			return entry.Manager
		}
	}
	return ""
}

package history

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// EntryOf reduces a version of an object to an entry, and reports whether that belongs in the named Node's history.
func EntryOf(object runtime.Object, deleted bool, at time.Time, node, taintKey string) (Entry, bool) {
	entry := Entry{At: at}
	var version string
	switch object := object.(type) {
	case *corev1.Node:
		if object.Name == node {
			version, entry.Node = object.ResourceVersion, nodeEntry(object, deleted)
		}
	case *corev1.Pod:
		if object.Spec.NodeName == node {
			version, entry.Pod = object.ResourceVersion, podEntry(object, deleted, taintKey)
		}
	case *corev1.Event:
		if about := object.InvolvedObject; !deleted && (about.Kind == "Node" && about.Name == node || object.Source.Host == node) {
			version = object.ResourceVersion
			entry.Event = &Event{Source: object.Source.Component, Type: object.Type, Reason: object.Reason, Message: object.Message}
		}
	}
	var err error
	entry.Version, err = strconv.ParseUint(version, 10, 64)
	return entry, err == nil
}

func nodeEntry(node *corev1.Node, deleted bool) *Node {
	entry := &Node{
		UID: string(node.UID), Deleted: deleted, BootID: node.Status.NodeInfo.BootID, OnHold: strings.EqualFold(node.Annotations["nodeinit/override"], "hold"),
		Capacity: int(node.Status.Capacity.Pods().Value()), Phase: node.Labels[PhaseLabel],
	}
	_, entry.OwnCordon = node.Annotations[CordonAnnotation]
	entry.Cordoned = node.Spec.Unschedulable
	for _, taint := range node.Spec.Taints {
		entry.Taints = append(entry.Taints, taint.Key+":"+string(taint.Effect))
	}
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady {
			entry.Ready = condition.Status == corev1.ConditionTrue
		}
		if condition.Type == Condition {
			entry.Verdict = fmt.Sprintf("%s (%s) %s", condition.Status, condition.Reason, condition.Message)
		}
	}
	return entry
}

func podEntry(pod *corev1.Pod, deleted bool, taintKey string) *Pod {
	entry := &Pod{UID: string(pod.UID), Name: pod.Name, Deleted: deleted, Ready: PodReady(pod), Reason: pod.Status.Reason}
	if owner := metav1.GetControllerOf(pod); owner != nil && owner.Kind == "DaemonSet" {
		entry.DaemonSet = pod.Namespace + "/" + owner.Name
	}
	_, static := pod.Annotations[corev1.MirrorPodAnnotationKey]
	tolerates := slices.ContainsFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool {
		return (t.Key == "" || t.Key == taintKey) && (t.Effect == "" || t.Effect == corev1.TaintEffectNoSchedule)
	})
	entry.Workload = entry.DaemonSet == "" && !static && !tolerates
	entry.Leaving = pod.DeletionTimestamp != nil || pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
	var running []string
	for _, container := range pod.Status.ContainerStatuses {
		if container.State.Running != nil {
			running = append(running, container.ContainerID)
		}
	}
	entry.Containers = strings.Join(running, " ")
	return entry
}

// PodReady reports whether the pod's Ready condition is true.
func PodReady(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

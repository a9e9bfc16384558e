package scheduling

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/nodeinit/nodeinit/internal/decision/pods"
)

// No autoscaler says which pod a node was added for. So a held node guesses, from the cluster's unschedulable pods.

// PendingPods are unschedulable pods that need the same of a node. Nothing else of their specs is kept.
type PendingPods struct {
	Count    int
	Images   []string
	Requests corev1.ResourceList
	// Placement has only the selector, the node affinity, the tolerations and the OS. Admission has added those of the RuntimeClass.
	Placement corev1.PodSpec
}

// NewPendingPods returns false for a pod that is not waiting for a node with room.
func NewPendingPods(pod *corev1.Pod) (PendingPods, bool) {
	unschedulable := slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodScheduled && c.Reason == corev1.PodReasonUnschedulable
	})
	ofDaemonSet := slices.ContainsFunc(pod.OwnerReferences, func(owner metav1.OwnerReference) bool { return owner.Kind == "DaemonSet" })
	if !unschedulable || ofDaemonSet || pod.DeletionTimestamp != nil {
		return PendingPods{}, false
	}
	placement := corev1.PodSpec{NodeSelector: pod.Spec.NodeSelector, Tolerations: pod.Spec.Tolerations, OS: pod.Spec.OS}
	if affinity := pod.Spec.Affinity; affinity != nil && affinity.NodeAffinity != nil {
		placement.Affinity = &corev1.Affinity{NodeAffinity: affinity.NodeAffinity}
	}
	return PendingPods{1, pods.Images(&pod.Spec), requests(pod), placement}, true
}

func requests(pod *corev1.Pod) corev1.ResourceList {
	all := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})
	all[corev1.ResourcePods] = *resource.NewQuantity(1, resource.DecimalSI)
	return all
}

// A NewNode is a held node, as it will be at its release.
type NewNode struct {
	*corev1.Node
	// MaxPods is kubelet's configured value, which the Node does not show yet.
	MaxPods    int
	Transient  []string
	Bound      []*corev1.Pod
	DaemonSets []*appsv1.DaemonSet
}

// Guess returns the images of pending pods that may be scheduled here, those that the most pods want first, and no
// more than most. One pod for each of the images would fit on the node together.
func (n NewNode) Guess(pending []PendingPods, most int) (images []string) {
	room, wanted := n.room(), map[string]int{}
	pending = slices.DeleteFunc(slices.Clone(pending), func(p PendingPods) bool { return !n.accepts(p) || !n.fits(p, room) })
	for _, p := range pending {
		for _, ref := range p.Images {
			wanted[ref] += p.Count
		}
	}
	// A sidecar that every pod has says nothing of which pod will come.
	slices.SortStableFunc(pending, func(a, b PendingPods) int { return leastWanted(b, wanted) - leastWanted(a, wanted) })
	for _, p := range pending {
		more := slices.DeleteFunc(slices.Clone(p.Images), func(ref string) bool { return slices.Contains(images, ref) })
		if len(more) > 0 && n.fits(p, room) {
			images = append(images, more...)
			take(room, p.Requests)
		}
	}
	slices.SortStableFunc(images, func(a, b string) int { return wanted[b] - wanted[a] })
	return images[:min(len(images), most)]
}

func leastWanted(p PendingPods, wanted map[string]int) (count int) {
	for _, ref := range p.Images {
		count = min(cmp.Or(count, wanted[ref]), wanted[ref])
	}
	return count
}

func (n NewNode) room() corev1.ResourceList {
	room := corev1.ResourceList{}
	maps.Copy(room, n.Status.Allocatable.DeepCopy())
	// A device plugin's resource is 0 until it has found its devices.
	maps.DeleteFunc(room, func(name corev1.ResourceName, amount resource.Quantity) bool {
		return isExtended(name) && amount.IsZero()
	})
	if n.MaxPods > 0 {
		room[corev1.ResourcePods] = *resource.NewQuantity(int64(n.MaxPods), resource.DecimalSI)
	}
	for _, pod := range n.Bound {
		take(room, requests(pod))
	}
	return room
}

func take(room, requests corev1.ResourceList) {
	for name, amount := range requests {
		if left, known := room[name]; known {
			left.Sub(amount)
			room[name] = left
		}
	}
}

func isExtended(name corev1.ResourceName) bool { return strings.Contains(string(name), "/") }

func (n NewNode) accepts(p PendingPods) bool {
	spec := &p.Placement
	selected, _ := nodeaffinity.NewRequiredNodeAffinity(spec.NodeSelector, spec.Affinity).Match(n.Node) // The scheduler, too, takes an error for no match.
	return selected && (spec.OS == nil || spec.OS.Name == osOf(n.Node)) && !slices.ContainsFunc(n.Spec.Taints, func(t corev1.Taint) bool {
		// The cordon may be that of a window.
		passing := t.Effect == corev1.TaintEffectPreferNoSchedule || t.Key == corev1.TaintNodeUnschedulable || Transient(t, n.Transient)
		return !passing && !PodTolerates(spec, t)
	})
}

func (n NewNode) fits(p PendingPods, room corev1.ResourceList) bool {
	for name, amount := range p.Requests {
		left, known := room[name]
		if amount.Cmp(left) > 0 && (known || !isExtended(name) || !n.mayGet(name, p)) {
			return false
		}
	}
	return true
}

// mayGet reports whether there is any sign that the node will get a device that it has yet to report. Without one, every new
// node of a cluster would pull the images of the pods that wait for a GPU, which are the largest.
func (n NewNode) mayGet(device corev1.ResourceName, p PendingPods) bool {
	vendor, kind, _ := strings.Cut(string(device), "/")
	names := func(text string) bool {
		return strings.Contains(text, vendor) || strings.Contains(text, kind) || strings.Contains(text, "accelerator")
	}
	for key, value := range n.Labels {
		_, selects := p.Placement.NodeSelector[key]
		if names(key+"="+value) || selects && key != corev1.LabelOSStable && key != corev1.LabelArchStable {
			return true
		}
	}
	return p.Placement.Affinity != nil && p.Placement.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution != nil ||
		slices.ContainsFunc(n.Spec.Taints, func(t corev1.Taint) bool { return names(t.Key + "=" + t.Value) }) ||
		slices.ContainsFunc(n.DaemonSets, func(ds *appsv1.DaemonSet) bool { return pods.IsDevicePlugin(&ds.Spec.Template.Spec) })
}

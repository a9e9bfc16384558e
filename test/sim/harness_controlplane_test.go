package sim

import (
	"context"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/nodeinit/nodeinit/test/lab/history"
	"github.com/nodeinit/nodeinit/test/sim/apiserver"
)

// The control plane shares no code with nodeinit, so that a mistake in nodeinit's idea of scheduling shows.

const (
	// reaction is how long a controller or a kubelet takes to act on a change.
	reaction = 50 * time.Millisecond
	// targetLabel stands for the node affinity with which the DaemonSet controller ties a pod to its node.
	targetLabel = "sim/target"
)

// reconcileOnChange calls reconcile, under the lock, a moment after each write to the cluster and each poke.
func (s *scenario) reconcileOnChange(ctx context.Context, poked <-chan struct{}, reconcile func()) {
	for ctx.Err() == nil {
		_, changed := s.api.Writes()
		s.mu.Lock()
		reconcile()
		s.mu.Unlock()
		select {
		case <-changed:
		case <-poked:
		case <-ctx.Done():
		}
		time.Sleep(reaction)
	}
}

// runControlPlane schedules first, so that the scheduler sees a cordon before its taint has been added, as a real one can.
func (s *scenario) runControlPlane() {
	if !s.schedulerIsStalled {
		s.schedule()
	}
	for _, node := range apiserver.List[*corev1.Node](s.api) {
		s.setTaint(node, corev1.TaintNodeNotReady, hasCondition(node, corev1.NodeReady, corev1.ConditionTrue) != nil)
		s.setTaint(node, corev1.TaintNodeUnschedulable, node.Spec.Unschedulable)
	}
	if !s.daemonSetsStalled {
		s.runDaemonSets()
	}
	for _, c := range s.crowds {
		for range c.size - len(c.pods()) {
			s.createPod(c.name, *c.template.DeepCopy())
		}
	}
}

// setTaint is the node lifecycle controller.
func (s *scenario) setTaint(node *corev1.Node, key string, wanted bool) {
	taint := corev1.Taint{Key: key, Effect: corev1.TaintEffectNoSchedule}
	if slices.Contains(node.Spec.Taints, taint) == wanted {
		return
	}
	apiserver.Update(s.api, node, "kube-controller-manager", func(node *corev1.Node) {
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t == taint })
		if wanted {
			node.Spec.Taints = append(node.Spec.Taints, taint)
		}
	})
}

func (s *scenario) runDaemonSets() {
	nodes, pods := apiserver.List[*corev1.Node](s.api), apiserver.List[*corev1.Pod](s.api)
	for _, ds := range apiserver.List[*appsv1.DaemonSet](s.api) {
		template := corev1.Pod{ObjectMeta: *ds.Spec.Template.ObjectMeta.DeepCopy(), Spec: *ds.Spec.Template.Spec.DeepCopy()}
		template.Namespace = ds.Namespace
		template.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "DaemonSet", Name: ds.Name, UID: ds.UID, Controller: new(true)}}
		template.Spec.Tolerations = append(template.Spec.Tolerations, tolerating(corev1.TaintNodeUnschedulable)...)
		var status appsv1.DaemonSetStatus
		for _, node := range nodes {
			i := slices.IndexFunc(pods, func(pod *corev1.Pod) bool {
				return metav1.IsControlledBy(pod, ds) && pod.Labels[targetLabel] == node.Name
			})
			selected := selects(&template, node)
			switch {
			case !selected && i >= 0:
				s.api.Delete(pods[i])
			case !selected, !toleratesAll(&template, node.Spec.Taints):
			case i >= 0:
				status.DesiredNumberScheduled++
				status.CurrentNumberScheduled++
				if history.PodReady(pods[i]) {
					status.NumberReady++
				}
			default:
				status.DesiredNumberScheduled++
				pod := template.DeepCopy()
				metav1.SetMetaDataLabel(&pod.ObjectMeta, targetLabel, node.Name)
				s.createPod(ds.Name, *pod)
			}
		}
		if old := ds.Status; old.DesiredNumberScheduled != status.DesiredNumberScheduled || old.CurrentNumberScheduled != status.CurrentNumberScheduled || old.NumberReady != status.NumberReady {
			apiserver.Update(s.api, ds, "kube-controller-manager", func(ds *appsv1.DaemonSet) { ds.Status = status })
		}
	}
}

// createPod creates nothing for a service account that does not exist, as admission refuses such a pod.
func (s *scenario) createPod(owner string, pod corev1.Pod) {
	if account := pod.Spec.ServiceAccountName; account != "" && apiserver.Get[*corev1.ServiceAccount](s.api, pod.Namespace, account) == nil {
		return
	}
	s.podCount++
	pod.Name, pod.Status.Phase = fmt.Sprint(owner, "-", s.podCount), corev1.PodPending
	if err := s.api.Create(&pod); err != nil {
		s.t.Error(err)
	}
}

// schedule binds DaemonSets' pods first, as their priority would have it.
func (s *scenario) schedule() {
	nodes, pods := apiserver.List[*corev1.Node](s.api), apiserver.List[*corev1.Pod](s.api)
	bound := map[string]int{}
	for _, pod := range pods {
		bound[pod.Spec.NodeName]++
	}
	slices.SortStableFunc(pods, func(a, b *corev1.Pod) int { return len(b.Labels[targetLabel]) - len(a.Labels[targetLabel]) })
	for _, pod := range pods {
		if pod.Spec.NodeName != "" || pod.Spec.SchedulerName != "" {
			continue
		}
		if i := slices.IndexFunc(nodes, func(node *corev1.Node) bool { return bound[node.Name] < capacity(node) && fits(pod, node) }); i >= 0 {
			bound[nodes[i].Name]++
			apiserver.Update(s.api, pod, "kube-scheduler", func(pod *corev1.Pod) { pod.Spec.NodeName = nodes[i].Name })
		}
	}
}

func fits(pod *corev1.Pod, node *corev1.Node) bool {
	cordon := []corev1.Taint{{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}}
	target, tied := pod.Labels[targetLabel]
	return (!tied || target == node.Name) && toleratesAll(pod, node.Spec.Taints) && (!node.Spec.Unschedulable || toleratesAll(pod, cordon)) && selects(pod, node)
}

func selects(pod *corev1.Pod, node *corev1.Node) bool {
	matches, err := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node)
	return matches && err == nil
}

// toleratesAll knows only the operator Exists.
func toleratesAll(pod *corev1.Pod, taints []corev1.Taint) bool {
	return !slices.ContainsFunc(taints, func(taint corev1.Taint) bool {
		return taint.Effect != corev1.TaintEffectPreferNoSchedule &&
			!slices.ContainsFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool { return t.Key == "" || t.Key == taint.Key })
	})
}

// tolerating takes "" for every key.
func tolerating(keys ...string) (tolerations []corev1.Toleration) {
	for _, key := range keys {
		tolerations = append(tolerations, corev1.Toleration{Key: key, Operator: corev1.TolerationOpExists})
	}
	return tolerations
}

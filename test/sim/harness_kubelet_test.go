package sim

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodeinit/nodeinit/test/lab/history"
	"github.com/nodeinit/nodeinit/test/sim/apiserver"
)

// All of the simulated kubelet runs under the scenario's lock.

const (
	configuredMaxPods = 110
	// A kubelet has credentials, reports its Node and takes its first pods so long after its start.
	untilCredentials, untilReport, untilPods = 200 * time.Millisecond, 500 * time.Millisecond, 1500 * time.Millisecond
)

// kubeletProcess is one run of kubelet.
type kubeletProcess struct {
	started time.Time
	// taint and reducedMaxPods are what the hook has added.
	taint          *corev1.Taint
	reducedMaxPods int

	// trustsUntil is when it first runs its probes. Until then it calls every running container ready, as a kubelet before 1.35 can.
	trustsUntil time.Time

	reported bool
	admitted map[types.UID]bool
}

func (k *kubeletProcess) maxPods() int {
	if k.reducedMaxPods > 0 {
		return k.reducedMaxPods
	}
	return configuredMaxPods
}

// container is a pod's only one. It outlasts kubelet, but not the boot.
type container struct {
	id      string
	started time.Time
}

func (n *node) runKubelet() {
	k := n.kubelet
	if k == nil || n.kubeletHangs || n.offline {
		return
	}
	if n.after(k.started, untilCredentials) && !n.joined {
		n.joined = true
		n.report(os.WriteFile(n.kubeconfig(), nil, 0o600))
	}
	if n.after(k.started, untilReport) {
		n.reportNode(k)
	}
	if n.after(k.started, untilPods) {
		for _, pod := range n.pods() {
			n.syncPod(k, pod)
		}
	}
}

// after reports whether d has passed since a moment, and wakes kubelet for it if not.
func (n *node) after(moment time.Time, d time.Duration) bool {
	left := time.Until(moment.Add(d))
	if left > 0 {
		time.AfterFunc(left, func() { poke(n.poked) })
	}
	return left <= 0
}

func (n *node) report(err error) {
	if err != nil {
		n.s.t.Error(err)
	}
}

func (n *node) reportNode(k *kubeletProcess) {
	ready := corev1.ConditionTrue
	if n.noNetworkPlugin {
		ready = corev1.ConditionFalse
	}
	setStatus := func(node *corev1.Node) {
		if node.Status.Capacity == nil {
			node.Status.Capacity, node.Status.Allocatable = corev1.ResourceList{}, corev1.ResourceList{}
		}
		pods := *resource.NewQuantity(int64(k.maxPods()), resource.DecimalSI)
		node.Status.Capacity[corev1.ResourcePods], node.Status.Allocatable[corev1.ResourcePods] = pods, pods
		node.Status.NodeInfo.BootID, node.Status.NodeInfo.KubeletVersion = n.store.BootID, kubeletVersion
		setNodeReady(node, ready)
	}
	object := n.object()
	switch {
	case object == nil && !k.reported:
		object = &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: n.name, Labels: maps.Clone(n.labels)}, Spec: corev1.NodeSpec{Taints: slices.Clone(n.taints)}}
		if k.taint != nil {
			object.Spec.Taints = append(object.Spec.Taints, *k.taint)
		}
		// The API server's admission adds this one to every new Node.
		object.Spec.Taints = append(object.Spec.Taints, corev1.Taint{Key: corev1.TaintNodeNotReady, Effect: corev1.TaintEffectNoSchedule})
		setStatus(object)
		n.report(n.s.api.Create(object))
	case object != nil && (!k.reported || hasCondition(object, corev1.NodeReady, ready) != nil):
		apiserver.Update(n.s.api, object, "kubelet", setStatus)
	}
	k.reported = true
}

func setNodeReady(node *corev1.Node, status corev1.ConditionStatus) {
	next := corev1.NodeCondition{Type: corev1.NodeReady, Status: status, LastHeartbeatTime: metav1.Now(), LastTransitionTime: metav1.Now()}
	i := slices.IndexFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == corev1.NodeReady })
	if i < 0 {
		node.Status.Conditions = append(node.Status.Conditions, next)
		return
	}
	if old := node.Status.Conditions[i]; old.Status == status {
		next.LastTransitionTime = old.LastTransitionTime
	}
	node.Status.Conditions[i] = next
}

func (n *node) syncPod(k *kubeletProcess, pod *corev1.Pod) {
	switch {
	case pod.Status.Phase == corev1.PodFailed:
	case pod.DeletionTimestamp != nil:
		if len(pod.Finalizers) == 0 && n.after(pod.DeletionTimestamp.Time, time.Second) {
			delete(k.admitted, pod.UID)
			delete(n.containers, pod.UID)
			n.s.api.Delete(pod)
		}
	case !k.admitted[pod.UID] && len(k.admitted) >= k.maxPods():
		apiserver.Update(n.s.api, pod, "kubelet", func(pod *corev1.Pod) { pod.Status.Phase, pod.Status.Reason = corev1.PodFailed, "OutOfpods" })
	case n.lacksSecret(pod):
		k.admitted[pod.UID] = true
		n.setPodStatus(pod, container{}, false)
	default:
		if _, runs := n.containers[pod.UID]; !runs {
			n.containers[pod.UID] = container{fmt.Sprintf("%s-%s", pod.UID, n.store.BootID), time.Now()}
			n.report(os.MkdirAll(filepath.Join(n.dir, "pods", string(pod.UID)), 0o700))
		}
		// A kubelet takes each probe as failed until it has run it, which is the readiness flap after a restart.
		probed := k.admitted[pod.UID] || pod.Spec.Containers[0].ReadinessProbe == nil
		k.admitted[pod.UID] = true
		passes := !n.failing[ownerOf(pod)] || !n.after(k.trustsUntil, 0)
		n.setPodStatus(pod, n.containers[pod.UID], probed && passes && len(pod.Spec.ReadinessGates) == 0)
		if !probed {
			poke(n.poked)
		}
	}
}

func (n *node) lacksSecret(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool {
		return v.Secret != nil && apiserver.Get[*corev1.Secret](n.s.api, pod.Namespace, v.Secret.SecretName) == nil
	})
}

// setPodStatus takes the zero container for one that is yet to be created.
func (n *node) setPodStatus(pod *corev1.Pod, c container, ready bool) {
	if old := pod.Status.ContainerStatuses; len(old) > 0 && strings.TrimPrefix(old[0].ContainerID, "containerd://") == c.id && history.PodReady(pod) == ready {
		return
	}
	apiserver.Update(n.s.api, pod, "kubelet", func(pod *corev1.Pod) {
		status := corev1.ContainerStatus{Name: pod.Spec.Containers[0].Name, Image: pod.Spec.Containers[0].Image}
		if c.id == "" {
			status.State.Waiting = &corev1.ContainerStateWaiting{Reason: "ContainerCreating"}
		} else {
			status.ContainerID, status.Started, status.State.Running = "containerd://"+c.id, new(true), &corev1.ContainerStateRunning{StartedAt: metav1.NewTime(c.started)}
			pod.Status.Phase = corev1.PodRunning
		}
		if pod.Status.StartTime == nil {
			pod.Status.StartTime = new(metav1.Now())
		}
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{status}
		setPodReady(pod, ready)
	})
}

func setPodReady(pod *corev1.Pod, ready bool) {
	status := map[bool]corev1.ConditionStatus{true: corev1.ConditionTrue, false: corev1.ConditionFalse}[ready]
	pod.Status.ContainerStatuses[0].Ready = ready
	pod.Status.Conditions = []corev1.PodCondition{
		{Type: corev1.PodReady, Status: status, LastTransitionTime: metav1.Now()},
		{Type: corev1.ContainersReady, Status: status, LastTransitionTime: metav1.Now()},
	}
}

func (n *node) pods() []*corev1.Pod {
	return slices.DeleteFunc(apiserver.List[*corev1.Pod](n.s.api), func(pod *corev1.Pod) bool { return pod.Spec.NodeName != n.name })
}

// object returns the Node, or nil.
func (n *node) object() *corev1.Node { return apiserver.Get[*corev1.Node](n.s.api, "", n.name) }

func (n *node) kubeconfig() string { return filepath.Join(n.dir, "kubelet.conf") }

var errNotJoined = errors.New("kubelet has not written its kubeconfig")

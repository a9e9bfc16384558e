package sim

import (
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeinit/nodeinit/test/lab/history"
	"github.com/nodeinit/nodeinit/test/sim/apiserver"
)

// noticing is how long a probe's or a check's result may take to reach nodeinit.
const noticing = 2 * time.Second

// service is a DaemonSet.
type service struct {
	*appsv1.DaemonSet
	s *scenario
	// An awaited service must be Ready at every release.
	awaited, unready bool
}

type serviceOption func(*service)

// unready keeps the service unready on each node until setReady.
func unready(svc *service) { svc.unready = true }

// notAwaited is for a service that nodeinit is right not to wait for.
func notAwaited(svc *service) { svc.awaited = false }

// intolerant takes the service's tolerations away, so that it needs a cordon window.
func intolerant(svc *service) { svc.pod().Tolerations = nil }

// toleratingOnlyNodeinit lets another party's taint keep the service off the node.
func toleratingOnlyNodeinit(svc *service) {
	svc.pod().Tolerations = tolerating(history.StartupKey, history.StatusKey)
}

// refused keeps the DaemonSet controller from creating the service's pods.
func refused(svc *service) { svc.pod().ServiceAccountName = "absent" }

// unschedulable leaves the service's pods pending.
func unschedulable(svc *service) { svc.pod().SchedulerName = "absent" }

func selecting(key, value string) serviceOption {
	return func(svc *service) { svc.pod().NodeSelector = map[string]string{key: value} }
}

// service creates a DaemonSet that tolerates everything, and is Ready as soon as it runs.
// It has an exec probe, since nodeinit would run any other itself, over a socket.
func (s *scenario) service(name string, options ...serviceOption) *service {
	s.t.Helper()
	svc := &service{s: s, awaited: true, DaemonSet: &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}}
	*svc.pod() = corev1.PodSpec{Tolerations: tolerating(""), Containers: []corev1.Container{{
		Name: "main", Image: "registry.example/" + name + ":1",
		ReadinessProbe: &corev1.Probe{ProbeHandler: corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: []string{"probe"}}}, PeriodSeconds: 1},
	}}}
	for _, option := range options {
		option(svc)
	}
	s.locked(func() {
		s.services = append(s.services, svc)
		for _, n := range s.nodes {
			n.expect(svc)
		}
	})
	s.must(s.api.Create(svc.DaemonSet))
	return svc
}

func (svc *service) id() string { return svc.Namespace + "/" + svc.Name }

func (svc *service) pod() *corev1.PodSpec { return &svc.Spec.Template.Spec }

// setReady makes the service pass or fail its probe on one node. It does not wait for the pod's status to follow.
func (svc *service) setReady(n *node, ready bool) {
	svc.s.locked(func() { n.failing[svc.id()] = !ready })
	if ready {
		n.noteFix(svc.id())
	} else if svc.awaited {
		n.noteFault(svc.id(), noticing)
	}
}

// wantReady waits until the service's pod on a node is Ready, or until it runs and is not. It returns the pod.
func (svc *service) wantReady(n *node, ready bool) (found *corev1.Pod) {
	svc.s.t.Helper()
	svc.s.eventually(fmt.Sprintf("%s on %s to have Ready=%t", svc.Name, n.name, ready), func() error {
		for _, found = range n.pods() {
			if ownerOf(found) == svc.id() {
				return unless(found.Status.Phase == corev1.PodRunning && history.PodReady(found) == ready, "the pod's status is %v", &found.Status)
			}
		}
		return fmt.Errorf("it has no pod there")
	})
	return found
}

func ownerOf(pod *corev1.Pod) string {
	if owner := metav1.GetControllerOf(pod); owner != nil {
		return pod.Namespace + "/" + owner.Name
	}
	return ""
}

// crowd is a ReplicaSet of workload pods.
type crowd struct {
	s        *scenario
	name     string
	size     int
	template corev1.Pod
}

func (s *scenario) crowd(size int, edits ...func(*corev1.Pod)) *crowd {
	c := &crowd{s: s, name: fmt.Sprint("crowd", len(s.crowds)+1), size: size}
	c.template.Namespace = namespace
	c.template.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: c.name, Controller: new(true)}}
	c.template.Spec.Containers = []corev1.Container{{Name: "main", Image: "registry.example/app:1"}}
	for _, edit := range edits {
		edit(&c.template)
	}
	s.locked(func() { s.crowds = append(s.crowds, c) })
	return c
}

func pinnedTo(n *node) func(*corev1.Pod) {
	return func(pod *corev1.Pod) { pod.Spec.NodeSelector = map[string]string{corev1.LabelHostname: n.name} }
}

// pods leaves out those that are being deleted.
func (c *crowd) pods() []*corev1.Pod {
	return slices.DeleteFunc(apiserver.List[*corev1.Pod](c.s.api), func(pod *corev1.Pod) bool {
		return ownerOf(pod) != namespace+"/"+c.name || pod.DeletionTimestamp != nil
	})
}

func (c *crowd) all(what string, is func(*corev1.Pod) bool) error {
	pods := slices.DeleteFunc(c.pods(), func(pod *corev1.Pod) bool { return !is(pod) })
	return unless(len(pods) == c.size, "%d pods of %d are %s", len(pods), c.size, what)
}

// wantPending gives the scheduler time, and then requires that no pod of the crowd is bound.
func (c *crowd) wantPending() {
	c.s.t.Helper()
	c.s.pass(2 * time.Second)
	c.s.must(c.all("pending", func(pod *corev1.Pod) bool { return pod.Spec.NodeName == "" }))
}

func (c *crowd) wantRunning() {
	c.s.t.Helper()
	c.s.eventually("the crowd to run", func() error {
		return c.all("running", func(pod *corev1.Pod) bool { return pod.Status.Phase == corev1.PodRunning })
	})
}

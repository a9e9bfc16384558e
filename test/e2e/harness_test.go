package e2e

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodeinit/nodeinit/test/lab"
	"github.com/nodeinit/nodeinit/test/lab/history"
	"github.com/nodeinit/nodeinit/test/lab/registry"
)

const (
	pollEvery = 200 * time.Millisecond
	// noticing is how long a busy machine may take to pass a probe's or a check's result on.
	noticing  = 5 * time.Second
	poolLabel = "lab/pool"
)

var (
	// patience bounds every wait. Only a failing test uses it up, so it is generous.
	// It is less than the optional deadline, so that no wait passes by nodeinit giving up.
	patience      = 160 * time.Second
	scenarioCount atomic.Int32
)

// scenario is one test's corner of a cluster: a namespace, a pool of nodes and a folder of the registry, all called name.
type scenario struct {
	t       *testing.T
	ctx     context.Context
	cluster *lab.Cluster
	name    string
	plain   bool // withoutNodeinit

	nodes      []*node
	daemonSets []*service
	crowds     int
}

type scenarioOption int

const (
	// ownCluster is for a test that stops the API server or changes what is cluster-wide.
	ownCluster scenarioOption = iota
	// withoutManifests is ownCluster, with nothing of nodeinit's applied.
	withoutManifests
	// withoutNodeinit is for a test of the lab itself: its nodes get no binary, and start kubelet directly.
	withoutNodeinit
)

// newScenario makes the test parallel. All that the scenario makes is removed when the test ends.
func newScenario(t *testing.T, options ...scenarioOption) *scenario {
	t.Helper()
	t.Parallel()
	l := needLab(t)
	s := unplacedScenario(t)
	s.plain = slices.Contains(options, withoutNodeinit)
	manifests := !s.plain && !slices.Contains(options, withoutManifests)

	var err error
	if slices.Contains(options, ownCluster) || slices.Contains(options, withoutManifests) {
		s.cluster, err = l.NewCluster(s.ctx)
		must(t, err)
		t.Cleanup(func() { must(t, s.cluster.Close()) })
		if manifests {
			must(t, s.cluster.ApplyManifests(s.ctx))
		}
	} else {
		s.cluster, err = shared.cluster()
		must(t, err)
		if manifests {
			must(t, shared.manifests())
		}
		t.Cleanup(s.leaveCluster)
	}
	must(t, s.cluster.CreateNamespace(s.ctx, s.name))
	return s
}

// scenarioIn is a scenario in a cluster that the caller has. It does not make the test parallel.
func scenarioIn(t *testing.T, cluster *lab.Cluster) *scenario {
	t.Helper()
	s := unplacedScenario(t)
	s.cluster = cluster
	t.Cleanup(s.leaveCluster)
	must(t, cluster.CreateNamespace(s.ctx, s.name))
	return s
}

func unplacedScenario(t *testing.T) *scenario {
	words := regexp.MustCompile(`[^a-z0-9]+`).ReplaceAllString(strings.ToLower(strings.TrimPrefix(t.Name(), "Test")), "-")
	name := fmt.Sprintf("%.24s-%d", strings.Trim(words, "-"), scenarioCount.Add(1))
	return &scenario{t: t, ctx: t.Context(), name: strings.ReplaceAll(name, "--", "-")}
}

func (s *scenario) leaveCluster() {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	client, now, all := s.cluster.Client, *metav1.NewDeleteOptions(0), metav1.ListOptions{}
	// Deleting the namespace would cost hundreds of requests, so it stays, with nothing that runs.
	must(s.t, client.AppsV1().DaemonSets(s.name).DeleteCollection(ctx, now, all))
	must(s.t, client.AppsV1().Deployments(s.name).DeleteCollection(ctx, now, all))
	must(s.t, client.AppsV1().ReplicaSets(s.name).DeleteCollection(ctx, now, all))
	must(s.t, client.CoreV1().Nodes().DeleteCollection(ctx, now, metav1.ListOptions{LabelSelector: poolLabel + "=" + s.name}))
	must(s.t, client.CoreV1().Pods(s.name).DeleteCollection(ctx, now, all))
	// A Lease outlives its node, and other tests need it.
	leases, err := client.CoordinationV1().Leases("nodeinit").List(ctx, all)
	must(s.t, err)
	for _, lease := range leases.Items {
		if holder := lease.Spec.HolderIdentity; holder != nil && strings.HasPrefix(*holder, s.name+"-") {
			_, err := client.CoordinationV1().Leases("nodeinit").Patch(ctx, lease.Name, types.MergePatchType, []byte(`{"spec":null}`), metav1.PatchOptions{})
			must(s.t, err)
		}
	}
}

// pool selects the scenario's nodes. A DaemonSet without it would land on other tests' nodes, and hold them.
func (s *scenario) pool() map[string]string { return map[string]string{poolLabel: s.name} }

// eventually waits until check returns nil. Its error should say how things stand.
func (s *scenario) eventually(what string, check func() error) {
	s.t.Helper()
	deadline := time.Now().Add(patience)
	for err := check(); err != nil; err = check() {
		if time.Now().After(deadline) {
			s.t.Fatalf("waited %s for %s: %v", patience, what, err)
		}
		time.Sleep(pollEvery)
	}
}

// consistently requires check to return nil all through period.
func (s *scenario) consistently(what string, period time.Duration, check func() error) {
	s.t.Helper()
	for start := time.Now(); time.Since(start) < period; time.Sleep(pollEvery) {
		if err := check(); err != nil {
			s.t.Fatalf("wanted %s for %s, but after %s: %v", what, period, time.Since(start).Round(time.Millisecond), err)
		}
	}
}

// kubectl runs in the scenario's namespace, and must succeed.
func (s *scenario) kubectl(args ...string) string {
	s.t.Helper()
	out, err := s.cluster.Kubectl(s.ctx, append([]string{"--namespace", s.name}, args...)...)
	must(s.t, err)
	return out
}

// apply applies YAML in which $NAMESPACE is the scenario's.
func (s *scenario) apply(manifests string) {
	s.t.Helper()
	// kubectl 1.31 takes YAML that starts with a brace for JSON.
	must(s.t, s.cluster.Apply(s.ctx, "---\n"+strings.ReplaceAll(manifests, "$NAMESPACE", s.name)))
}

// image pushes an image that no other test uses, with a layer of about size bytes, and returns its full name.
func (s *scenario) image(name string, size int) string {
	s.t.Helper()
	image, err := s.cluster.NewImage(s.ctx, s.name+"/"+name, size)
	must(s.t, err)
	return image
}

// registry applies a rule to the scenario's images, or to those whose names start with rule.Repository.
// The pause and crowd images are not among them.
func (s *scenario) registry(rule registry.Rule) (remove func()) {
	rule.Repository = s.name + "/" + rule.Repository
	remove = s.cluster.Registry.Add(rule)
	s.t.Cleanup(remove)
	return remove
}

// service is a DaemonSet on the scenario's nodes.
type service struct {
	lab.Service
	s *scenario
	// The recorders require an awaited service to be Ready at every release.
	awaited bool
	edits   []func(*appsv1.DaemonSet)
	// object is what was created.
	object *appsv1.DaemonSet
}

type serviceOption func(*service)

// unready keeps the service unready on each node until setReady.
func unready(svc *service) { svc.Unready = true }

func probedEvery(period time.Duration) serviceOption {
	return func(svc *service) { svc.ProbePeriod = period }
}

// notAwaited is for a service that nodeinit is right not to wait for, such as one that is ignored or given up.
func notAwaited(svc *service) { svc.awaited = false }

// intolerant takes the service's tolerations away, so that it needs a cordon window.
func intolerant(svc *service) {
	edited(func(ds *appsv1.DaemonSet) { ds.Spec.Template.Spec.Tolerations = nil })(svc)
}

func selecting(key, value string) serviceOption {
	return edited(func(ds *appsv1.DaemonSet) { ds.Spec.Template.Spec.NodeSelector[key] = value })
}

// withInitContainer adds an init container, whose image is svc.InitImage.
func withInitContainer(svc *service) { svc.InitImage = svc.s.image(svc.Name+"-init", 0) }

// edited changes the DaemonSet before it is created.
func edited(edit func(*appsv1.DaemonSet)) serviceOption {
	return func(svc *service) { svc.edits = append(svc.edits, edit) }
}

// service creates a DaemonSet with an image of its own. It tolerates everything, and is Ready as soon as it runs.
func (s *scenario) service(name string, options ...serviceOption) *service {
	s.t.Helper()
	svc := &service{s: s, awaited: true, Service: lab.Service{
		Namespace: s.name, Name: name, NodeSelector: s.pool(), Image: s.image(name, 0), Port: 9000 + len(s.daemonSets),
	}}
	for _, option := range options {
		option(svc)
	}
	svc.object = svc.DaemonSet()
	for _, edit := range svc.edits {
		edit(svc.object)
	}
	_, err := s.cluster.Client.AppsV1().DaemonSets(s.name).Create(s.ctx, svc.object.DeepCopy(), metav1.CreateOptions{})
	must(s.t, err)
	s.daemonSets = append(s.daemonSets, svc)
	for _, n := range s.nodes {
		n.expect(svc)
	}
	return svc
}

// services creates count services, named svc-1 and up.
func (s *scenario) services(count int, options ...serviceOption) []*service {
	s.t.Helper()
	created := make([]*service, count)
	for i := range created {
		created[i] = s.service(fmt.Sprint("svc-", len(s.daemonSets)+1), options...)
	}
	return created
}

// setReady makes the service pass or fail its probe on one node. It does not wait for the pod's status to follow.
func (svc *service) setReady(n *node, ready bool) {
	svc.s.t.Helper()
	if ready {
		n.recorder.NoteFix(svc.ID())
	} else if svc.awaited {
		n.recorder.NoteFault(svc.ID(), cmp.Or(svc.ProbePeriod, time.Second)+noticing)
	}
	must(svc.s.t, n.SetReady(svc.s.ctx, svc.Service, ready))
}

// wantReady waits until the service's pod on a node is Ready, or until it runs and is not. It returns the pod.
func (svc *service) wantReady(n *node, ready bool) (pod corev1.Pod) {
	svc.s.t.Helper()
	svc.s.eventually(fmt.Sprintf("%s on %s to have Ready=%t", svc.Name, n.Name, ready), func() error {
		pods, err := svc.s.pods(metav1.ListOptions{LabelSelector: lab.ServiceLabel + "=" + svc.Name, FieldSelector: "spec.nodeName=" + n.Name})
		if err != nil {
			return err
		}
		if len(pods) != 1 {
			return fmt.Errorf("it has %d pods there", len(pods))
		}
		if pod = pods[0]; pod.Status.Phase != corev1.PodRunning || history.PodReady(&pod) != ready {
			return fmt.Errorf("the pod is %s, with Ready=%t", pod.Status.Phase, history.PodReady(&pod))
		}
		return nil
	})
	return pod
}

func (s *scenario) pods(options metav1.ListOptions) ([]corev1.Pod, error) {
	list, err := s.cluster.Client.CoreV1().Pods(s.name).List(s.ctx, options)
	if err != nil {
		return nil, err
	}
	return list.Items, nil
}

// crowd is a ReplicaSet of workload pods that want the scenario's nodes.
type crowd struct {
	lab.Crowd
	s *scenario
}

// crowd creates size pods, and returns once they all exist.
func (s *scenario) crowd(size int, edits ...func(*corev1.PodSpec)) *crowd {
	s.t.Helper()
	s.crowds++
	c := &crowd{s: s, Crowd: lab.Crowd{Namespace: s.name, Name: fmt.Sprint("crowd-", s.crowds), NodeSelector: s.pool(), Size: size}}
	replicaSet := c.ReplicaSet()
	// A pod network for each would only cost the other tests CPU.
	replicaSet.Spec.Template.Spec.HostNetwork = true
	for _, edit := range edits {
		edit(&replicaSet.Spec.Template.Spec)
	}
	_, err := s.cluster.Client.AppsV1().ReplicaSets(s.name).Create(s.ctx, replicaSet, metav1.CreateOptions{})
	must(s.t, err)
	s.eventually("the crowd to be created", func() error { return c.all("there", func(*corev1.Pod) bool { return true }) })
	return c
}

func (c *crowd) selector() string { return lab.CrowdLabel + "=" + c.Name }

// wantPending requires that no pod of the crowd is bound, now or in the next two seconds.
func (c *crowd) wantPending() {
	c.s.t.Helper()
	c.s.consistently("the crowd to be pending", 2*time.Second, c.pending)
}

// wantReplaced is wantPending after a drain, when the ReplicaSet may be yet to make new pods.
func (c *crowd) wantReplaced() {
	c.s.t.Helper()
	c.s.eventually("the crowd to be replaced", c.pending)
	c.wantPending()
}

func (c *crowd) pending() error {
	return c.all("pending", func(pod *corev1.Pod) bool { return pod.Spec.NodeName == "" })
}

// wantRunning waits until the whole crowd is Ready.
func (c *crowd) wantRunning() {
	c.s.t.Helper()
	c.s.eventually("the crowd to run", func() error { return c.all("Ready", history.PodReady) })
}

func (c *crowd) all(what string, is func(*corev1.Pod) bool) error {
	pods, err := c.s.pods(metav1.ListOptions{LabelSelector: c.selector()})
	if err != nil {
		return err
	}
	if pods = slices.DeleteFunc(pods, func(pod corev1.Pod) bool { return !is(&pod) }); len(pods) < c.Size {
		return fmt.Errorf("%d pods of %d are %s", len(pods), c.Size, what)
	}
	return nil
}

package decision_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision"
	"github.com/nodeinit/nodeinit/internal/decision/health"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/decision/prepull"
	"github.com/nodeinit/nodeinit/internal/decision/report"
	"github.com/nodeinit/nodeinit/internal/decision/rollout"
	"github.com/nodeinit/nodeinit/internal/decision/scheduling"
	"github.com/nodeinit/nodeinit/internal/decision/startup"
	"github.com/nodeinit/nodeinit/internal/state"
)

const configuredPods = 110

// world is a model of one machine and its cluster. Each method is one thing that can happen to it.
type world struct {
	t   testing.TB
	cfg config.Config
	now observed.Instant

	// seen is the truth, as far as an agent could observe it.
	seen  observed.State
	saved state.Saved
	// unseenNode and unseenPods are in the API server, but the agent's watches have yet to bring them.
	unseenNode *corev1.Node
	unseenPods []*corev1.Pod
	// podsOnDisk counts kubelet's pod directories, and ids numbers boots, Nodes, their versions and containers.
	podsOnDisk, ids int
	// notReady is what kubelet reports of the Node.
	notReady bool
	// listsOnRequest makes the DaemonSets' list age. Otherwise it is new in each decision.
	listsOnRequest bool

	want   decided
	events []report.Event
	// restarts and commands count what decisions have asked for.
	restarts, commands int
}

func newWorld(t testing.TB, daemonSets ...string) *world {
	w := &world{t: t, cfg: config.Default(), now: observed.Instant(time.Second)}
	current := observed.Source{Current: true}
	w.seen = observed.State{
		BootID: "boot-0", BootTime: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC), Running: map[string]observed.Instant{}, Checks: map[string]observed.CheckResult{},
		NodeSource: current, PodSource: current, DaemonSetSource: current, RunningSource: current, DriverSource: current,
		Kubelet: observed.Kubelet{
			Loaded: true, Startable: true, Down: api.Problem{Reason: "is not running", Fix: "start it"},
			Configured: observed.Configured{NodeName: "n1", Capacity: configuredPods},
		},
	}
	for _, key := range append(daemonSets, "kube-system/nodeinit") {
		w.addDaemonSet(key)
	}
	return w
}

func (w *world) id(prefix string) string {
	w.ids++
	return fmt.Sprint(prefix, "-", w.ids)
}

func (w *world) addDaemonSet(key string) *appsv1.DaemonSet {
	namespace, name, _ := strings.Cut(key, "/")
	ds := &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}
	ds.Spec.Template.Spec = corev1.PodSpec{
		Tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
		Containers:  []corev1.Container{{Name: "main", Image: name + ":1"}},
	}
	w.seen.DaemonSets = append(w.seen.DaemonSets, ds)
	return ds
}

// startKubelet runs the hook and starts kubelet, which tells the cluster nothing until report.
func (w *world) startKubelet() {
	k := &w.seen.Kubelet
	flags := startup.Hook(w.cfg, startup.HookInput{Configured: k.Configured, Startable: true, PodsOnDisk: w.podsOnDisk, Record: k.Record}, w.saved.Startup, w.now)
	k.Running, k.Started, k.Hooked, k.ReducedMaxPods, k.Record = true, w.now, true, flags.MaxPods, flags.Record
}

func (w *world) stopKubelet() {
	k := &w.seen.Kubelet
	k.Running, k.Started, k.Hooked, k.ReducedMaxPods = false, 0, false, 0
}

// report registers the Node if there is none, and updates its status.
func (w *world) report() {
	k := w.seen.Kubelet
	if !k.Running {
		return
	}
	if w.seen.Node == nil {
		w.seen.Node = &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: k.NodeName, UID: types.UID(w.id("node")), CreationTimestamp: metav1.NewTime(w.wallTime())}}
		w.seen.Node.Spec.Taints = slices.Clone(k.Taints)
		if flags := startup.Hook(w.cfg, startup.HookInput{Configured: k.Configured, Record: k.Record}, w.saved.Startup, w.now); k.Hooked && flags.Taint != nil {
			w.seen.Node.Spec.Taints = append(w.seen.Node.Spec.Taints, *flags.Taint)
		}
	}
	pods := k.Capacity
	if k.ReducedMaxPods > 0 {
		pods = k.ReducedMaxPods
	}
	w.edit(func(node *corev1.Node) {
		node.Status.NodeInfo.BootID = w.seen.BootID
		node.Status.Allocatable = corev1.ResourceList{corev1.ResourcePods: *resource.NewQuantity(int64(pods), resource.DecimalSI)}
		node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue, LastHeartbeatTime: metav1.NewTime(w.wallTime())}}
		if w.notReady {
			node.Status.Conditions[0].Status = corev1.ConditionFalse
		}
	})
}

func (w *world) edit(change func(*corev1.Node)) {
	if w.catchUp(); w.seen.Node != nil {
		w.seen.Node = w.seen.Node.DeepCopy()
		w.seen.Node.ResourceVersion = w.id("version")
		change(w.seen.Node)
	}
}

func (w *world) annotate(override string) {
	w.edit(func(node *corev1.Node) {
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, api.OverrideAnnotation, override)
	})
}

// overrideFleet annotates nodeinit's DaemonSet, as kubectl did a while ago.
func (w *world) overrideFleet(ago time.Duration, value, until string) {
	ds := w.seen.DaemonSets[len(w.seen.DaemonSets)-1]
	ds.Annotations = map[string]string{api.OverrideAnnotation: value}
	if until != "" {
		ds.Annotations[api.OverrideUntilAnnotation] = until
	}
	ds.ManagedFields = []metav1.ManagedFieldsEntry{
		{Time: new(metav1.NewTime(w.wallTime())), FieldsV1: metav1.NewFieldsV1(`{"f:status":{}}`)},
		{Time: new(metav1.NewTime(w.wallTime().Add(-ago))), FieldsV1: metav1.NewFieldsV1(`{"f:metadata":{"f:annotations":{"f:nodeinit/override":{}}}}`)},
	}
}

func (w *world) setTaint(key string, on bool) {
	w.edit(func(node *corev1.Node) {
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == key })
		if on {
			node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: key, Effect: corev1.TaintEffectNoSchedule})
		}
	})
}

func (w *world) tainted(key string) bool {
	return w.seen.Node != nil && slices.ContainsFunc(w.seen.Node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == key })
}

func (w *world) capacity() int { return int(w.seen.Node.Status.Allocatable.Pods().Value()) }

func (w *world) pod(key string) *corev1.Pod {
	for _, pod := range w.seen.Pods {
		if pod.Namespace+"/"+pod.Name == key {
			return pod
		}
	}
	return nil
}

// runPod gives a DaemonSet a running pod, if there is room, and sets its readiness.
func (w *world) runPod(key string, ready bool) {
	pod := w.pod(key)
	if w.seen.Node == nil || !w.seen.Kubelet.Running || (pod == nil && len(w.seen.Pods) >= w.capacity()) {
		return
	}
	if pod == nil {
		if !w.admits(key) {
			return
		}
		namespace, name, _ := strings.Cut(key, "/")
		pod = w.bind(namespace, name)
		pod.Status.StartTime = new(metav1.NewTime(w.wallTime()))
		pod.Spec.Containers = []corev1.Container{{Name: "main", Image: name + ":1", ReadinessProbe: &corev1.Probe{}}}
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "DaemonSet", Name: name, Controller: new(true)}}
	}
	if !w.running(pod) {
		id := w.id("container")
		w.seen.Running[id] = w.now
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{{
			Name: "main", ContainerID: "containerd://" + id, Started: new(true), State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}},
		}}
	}
	status := corev1.ConditionFalse
	if ready {
		status = corev1.ConditionTrue
	}
	pod.Status.Phase, pod.Status.ContainerStatuses[0].Ready = corev1.PodRunning, ready
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: status}}
}

// admits plays the DaemonSet controller, for a DaemonSet that tolerates everything or nothing.
func (w *world) admits(key string) bool {
	intolerant := slices.ContainsFunc(w.seen.DaemonSets, func(ds *appsv1.DaemonSet) bool {
		return scheduling.Key(ds) == key && ds.Spec.Template.Spec.Tolerations == nil
	})
	return !intolerant || !slices.ContainsFunc(w.seen.Node.Spec.Taints, func(t corev1.Taint) bool { return !soft(t) })
}

// runProbedPod is runPod for a container that starts now, and has a probe with a period of 10 s.
func (w *world) runProbedPod(key string, ready bool) {
	w.runPod(key, ready)
	pod := w.pod(key)
	pod.Spec.Containers = []corev1.Container{{Name: "main", ReadinessProbe: &corev1.Probe{PeriodSeconds: 10}}}
	pod.Status.ContainerStatuses[0].State.Running.StartedAt.Time = w.wallTime()
}

func (w *world) changeReadiness(key string, ready bool) {
	w.runPod(key, ready)
	w.pod(key).Status.Conditions[0].LastTransitionTime.Time = w.wallTime()
}

func (w *world) running(pod *corev1.Pod) bool {
	statuses := pod.Status.ContainerStatuses
	return len(statuses) > 0 && w.seen.Running[strings.TrimPrefix(statuses[0].ContainerID, "containerd://")] != 0
}

func (w *world) bind(namespace, name string) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, UID: types.UID(w.id("pod"))}}
	w.seen.Pods = append(w.seen.Pods, pod)
	w.podsOnDisk++
	return pod
}

func (w *world) runAllPods() {
	for _, ds := range w.seen.DaemonSets {
		w.runPod(scheduling.Key(ds), true)
	}
}

// reboot leaves the API server believing what it last heard.
func (w *world) reboot() {
	w.stopKubelet()
	w.catchUp()
	w.seen.LastWrite, w.seen.PodsRead = observed.Write{}, observed.PodsRead{}
	w.seen.BootID, w.seen.Running, w.seen.Kubelet.Record = w.id("boot"), map[string]observed.Instant{}, observed.HookRecord{}
	clear(w.seen.Checks)
	w.seen.DaemonSetsListed = 0
	w.seen.BootTime = w.wallTime()
	w.saved, w.now = state.Saved{State: w.saved.AfterReboot()}, observed.Instant(time.Second)
}

func (w *world) wallTime() time.Time { return w.seen.BootTime.Add(time.Duration(w.now)) }

func (w *world) pass(d time.Duration) { w.now = w.now.Add(d) }

// decided is what a decision asks for and says. It has nothing of what is saved.
type decided struct {
	*report.Report
	startup.Result
	OwnKeys                []string
	Taints                 []corev1.Taint
	Write                  decision.Taints
	TaintLease, DrainLease bool
	Evict                  []*corev1.Pod
	Probing                decision.Probing
	Checks                 []health.CheckVerdict
	Pulls                  prepull.List
	Labels                 map[string]string
	Pending                []rollout.Pending
}

func lostState() (saved state.Saved) {
	saved.Startup = saved.Startup.AfterLoss()
	return saved
}

// decide decides and saves, as far as JSON, like an agent that may be killed before it acts.
func (w *world) decide() decided {
	w.pass(time.Millisecond)
	if !w.listsOnRequest || w.want.Relist {
		w.seen.DaemonSetsListed = w.now
	}
	d := decision.Make(w.cfg, &w.seen, w.saved.State, w.now)
	r := report.Changes(w.cfg, &w.seen, d, w.saved.Report)
	w.want = decided{
		r, d.Startup, d.Taints.OwnKeys, d.Taints.Want, d.Taints, d.Remediation.TaintLease || d.Taints.KeepLease, d.Remediation.DrainLease,
		d.Remediation.Evict, d.Probing, d.Health.Checks, d.Prepull, d.Labels.Due, d.Labels.Pending,
	}
	w.events = append(w.events, w.want.Events...)
	if w.want.RunDeadlineCommand {
		w.commands++
	}
	data, err := json.Marshal(state.Saved{State: d.Next, Report: r.State})
	w.saved = state.Saved{}
	if err == nil {
		err = json.Unmarshal(data, &w.saved)
	}
	if err != nil {
		w.t.Fatal(err)
	}
	return w.want
}

func (w *world) applyKubelet() {
	if w.want.RestartKubelet {
		w.restarts++
	}
	if w.want.StartKubelet || w.want.RestartKubelet {
		w.startKubelet()
	}
}

// applyNode makes the one request that the decision asks for, as the agent does.
func (w *world) applyNode() {
	if w.seen.TaintWrite != (api.Problem{}) {
		return
	}
	switch w.want.Write.Request {
	case decision.ReadNode:
		w.catchUp()
		w.seen.LastWrite = observed.Write{}
	case decision.ReadPods:
		w.seen.PodsRead = observed.PodsRead{At: w.now, Pods: slices.Concat(w.seen.Pods, w.unseenPods)}
	case decision.WriteTaints:
		w.write(observed.Written)
		w.catchUp()
	case decision.NoRequest:
		if w.want.Write.ClearOverride {
			w.edit(func(node *corev1.Node) { delete(node.Annotations, api.OverrideAnnotation) })
		}
	}
}

// write sends the change that the decision asks for. The agent does not see its effect before catchUp.
func (w *world) write(result observed.WriteResult) {
	w.seen.PodsRead = observed.PodsRead{}
	w.seen.LastWrite = observed.Write{At: w.now, NodeVersion: w.seen.Node.ResourceVersion, Cordons: w.want.Cordon == scheduling.SetCordon, Result: result}
	if w.unseenNode != nil {
		w.seen.LastWrite.Result = observed.Conflict
		return
	}
	node := w.seen.Node.DeepCopy()
	want, _ := w.want.Write.Applied(node)
	node.ResourceVersion, node.Spec.Taints, node.Spec.Unschedulable = w.id("version"), want.Taints, want.Unschedulable
	if delete(node.Annotations, api.CordonAnnotation); want.CordonRecord != nil {
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, api.CordonAnnotation, *want.CordonRecord)
	}
	w.unseenNode = node
}

// catchUp shows the agent the Node as the API server has it.
func (w *world) catchUp() {
	if w.unseenNode != nil && w.seen.Node != nil {
		w.seen.Node = w.unseenNode
	}
	w.unseenNode = nil
}

// turn is one undisturbed turn of the loop, with the turn that follows if it has only read the pods.
func (w *world) turn() {
	w.decide()
	w.applyKubelet()
	if w.applyNode(); w.want.Write.Request == decision.ReadPods {
		w.decide()
		w.applyNode()
	}
}

// settle lets the loop and kubelet do all that they can without time passing.
func (w *world) settle() {
	for range 6 {
		w.turn()
		w.report()
	}
}

// boot brings a new node as far as being held.
func (w *world) boot() *world {
	w.settle()
	w.runPod("kube-system/nodeinit", true)
	return w
}

func (w *world) release() *world {
	w.boot().runAllPods()
	w.settle()
	w.wantPhase(api.Released)
	return w
}

func (w *world) wantPhase(phase api.Phase, messageParts ...string) {
	w.t.Helper()
	message := w.want.Conditions[0].Message
	if w.want.Phase != phase {
		w.t.Fatalf("the phase is %s, want %s: %s", w.want.Phase, phase, message)
	}
	for _, part := range messageParts {
		if !strings.Contains(message, part) {
			w.t.Fatalf("no %q in the message: %s", part, message)
		}
	}
}

func (w *world) wantNode(pods int, taints ...string) {
	w.t.Helper()
	var keys []string
	for _, t := range w.seen.Node.Spec.Taints {
		keys = append(keys, t.Key)
	}
	if w.capacity() != pods || !slices.Equal(keys, taints) {
		w.t.Fatalf("the Node has %d pods and taints %v, want %d and %v", w.capacity(), keys, pods, taints)
	}
}

func (w *world) wantEvents(reasons ...string) {
	w.t.Helper()
	var got []string
	for _, e := range w.events {
		got = append(got, e.Reason)
	}
	if !slices.Equal(got, reasons) {
		w.t.Fatalf("the events are %v, want %v", got, reasons)
	}
}

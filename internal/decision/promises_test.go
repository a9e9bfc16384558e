package decision_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/decision/scheduling"
	"github.com/nodeinit/nodeinit/internal/platform"
	"github.com/nodeinit/nodeinit/internal/state"
)

const (
	startupKey = api.DefaultTaintKey
	status     = api.StatusTaintKey
)

// TestPromises puts random things in random order to a model node, and checks each decision against the promises.
func TestPromises(t *testing.T) {
	var released, restarted, evictions, windows, spared, lostReplies, drains int
	for seed := range uint64(600) {
		c := newChaos(t, seed)
		for range 150 {
			c.step()
		}
		if c.open {
			released++
		}
		restarted, evictions, windows, spared = restarted+c.restarts, evictions+c.evictions, windows+c.windows, spared+min(c.spared, 1)
		lostReplies, drains = lostReplies+c.lostReplies, drains+c.drains
		c.converge()
	}
	if released < 100 || restarted < 100 || evictions < 10 || windows < 100 || spared < 20 || lostReplies < 10 || drains < 10 {
		t.Errorf("the model no longer tests much: it had only %d releases, %d restarts, %d evictions, %d holds of a working node, and %d cordon windows, "+
			"of which %d lost their reply and %d met a drain", released, restarted, evictions, spared, windows, lostReplies, drains)
	}
}

// chaos is also the oracle. That goes by what happened in the world and by what the decisions asked for, never by what they saved.
type chaos struct {
	*world
	seed     uint64
	random   *rand.Rand
	services []string
	// open says that nodeinit has announced a release.
	open               bool
	evictions, windows int
	// lostReplies and drains count the faults of cordon windows. draining says that a drain has begun under the window that is open.
	lostReplies, drains int
	draining            bool
	// spared counts the decisions that gave a working node a PreferNoSchedule taint.
	spared int
	// operatorsCordon says that the Node's cordon is not nodeinit's, and windowSince when decisions began to ask for a window.
	operatorsCordon bool
	windowSince     observed.Instant
	// ramped says that a decision has begun a ramp, lostMachine that all state has been lost, and hasFailed that a check has failed since it last passed.
	ramped, lostMachine bool
	hasFailed           map[string]bool
	// wasSoft says that the last decision let a wave in, and rebootHold that it held a node after a reboot.
	wasSoft, rebootHold bool
	// removing says that the last decision let the startup taint go.
	removing bool
	// The first moments in this boot at which kubelet ran and the Node was Ready.
	started, ready observed.Instant
	// restarted is when nodeinit last restarted kubelet to let workloads in, if it can remember that.
	restarted observed.Instant
	// readyAtRestart has the services that were Ready then, and unready when nodeinit could first see each otherwise.
	readyAtRestart map[string]bool
	unready        map[string]observed.Instant
}

func newChaos(t *testing.T, seed uint64) *chaos {
	c := &chaos{seed: seed, random: rand.New(rand.NewPCG(seed, 0)), readyAtRestart: map[string]bool{}, hasFailed: map[string]bool{}, unready: map[string]observed.Instant{}}
	for i := range pick(c, 0, 1, 2, 2, 3, 18) {
		c.services = append(c.services, fmt.Sprint("ns/service-", i))
	}
	c.world = newWorld(t, c.services...)
	for _, ds := range c.seen.DaemonSets {
		ds.Status.NumberReady = 1 // Only in a new cluster may the Node's Ready be given up.
	}
	switch kubelet := &c.seen.Kubelet; c.random.IntN(10) {
	case 0:
		c.cfg.Mode = config.Observe
	case 1:
		c.cfg.Taint.LiftedBy, c.cfg.Taint.Key = config.ByController, api.ControllerTaintKey
	case 2:
		kubelet.Taints = []corev1.Taint{{Key: startupKey, Effect: corev1.TaintEffectNoSchedule}}
		fallthrough
	case 3:
		kubelet.Platforms, kubelet.Taints = platform.Karpenter, append(kubelet.Taints, corev1.Taint{Key: platform.KarpenterTaint, Effect: corev1.TaintEffectNoExecute})
	}
	if len(c.services) > 0 && !c.byController() && !c.seen.Kubelet.Platforms.Has(platform.Karpenter) && c.random.IntN(2) == 0 {
		c.seen.DaemonSets[c.random.IntN(len(c.services))].Spec.Template.Spec.Tolerations = nil
	}
	c.cfg.DaemonSets.Require = c.services[:min(len(c.services), c.random.IntN(2))]
	c.cfg.MaxPods.Startup = pick(c, config.AutoMaxPods, config.AutoMaxPods, config.NoReduction, 2, 8)
	if c.cfg.ReducesMaxPods() && !c.byController() {
		c.cfg.MaxPods.Ramp = pick(c, nil, []int{10, 24, 30})
	}
	c.listsOnRequest = pick(c, true, false)
	c.cfg.StableFor = pick(c, 0, 0, 2*time.Second)
	c.cfg.Deadline.Then = pick(c, config.ThenHold, config.ThenRelease)
	c.cfg.Deadline.Run = []string{"poweroff"}
	for i := range pick(c, 0, 1, 1, 2) {
		whenFailing := pick(c, config.Report, config.TaintNode, config.DrainNode, config.DrainNode)
		if c.byController() {
			whenFailing = config.Report
		}
		c.addCheck(fmt.Sprint(i), whenFailing).FailureThreshold = pick(c, 1, 1, 3)
	}
	return c
}

func (c *chaos) byController() bool { return c.cfg.Taint.LiftedBy == config.ByController }

// onlyObserves covers a node whose NodePool does not declare the taint.
func (c *chaos) onlyObserves() bool {
	return c.cfg.Mode == config.Observe || c.seen.Kubelet.Platforms.Has(platform.Karpenter) && len(c.seen.Kubelet.Taints) == 1
}

func (c *chaos) nodeReady() bool {
	node := c.seen.Node
	return node != nil && node.Status.NodeInfo.BootID == c.seen.BootID && node.Status.Conditions[0].Status == corev1.ConditionTrue
}

func (c *chaos) registerWithKarpenter() {
	c.setTaint(platform.KarpenterTaint, false)
	c.edit(func(node *corev1.Node) { node.Labels = map[string]string{"karpenter.sh/registered": "true"} })
}

// forget is for when the saved state has been lost.
func (c *chaos) forget() {
	c.restarted, c.rebootHold = 0, false
	// The new process lists the pods afresh.
	c.seen.Pods, c.unseenPods = append(c.seen.Pods, c.unseenPods...), nil
}

func pick[T any](c *chaos, choices ...T) T { return choices[c.random.IntN(len(choices))] }

func (c *chaos) broke(format string, args ...any) {
	c.t.Helper()
	c.t.Fatalf("seed %d: %s\nsaved: %+v", c.seed, fmt.Sprintf(format, args...), c.saved)
}

func (c *chaos) step() {
	source := func() observed.Source {
		return pick(c, observed.Source{Current: true}, observed.Source{Current: true}, observed.Source{Current: true},
			observed.Source{}, observed.Source{Problem: api.Problem{Reason: "refused", Fix: "fix it"}})
	}
	switch n := c.random.IntN(262); {
	case n < 80:
		c.turnOrDie()
	case n < 105:
		c.report()
	case n < 120:
		c.runAllPods()
	case n < 130 && len(c.services) > 0:
		c.runPod(pick(c, c.services...), false)
	case n < 145:
		c.pass(pick(c, time.Second, time.Second, 3*time.Second, 10*time.Second, 4*time.Minute))
	case n < 165:
		*pick(c, &c.seen.NodeSource, &c.seen.PodSource, &c.seen.DaemonSetSource, &c.seen.RunningSource) = source()
	case n < 172:
		c.checkedStart()
	case n < 175:
		c.stopKubelet()
	case n < 185:
		c.fillUp()
	case n < 187:
		c.reboot()
		c.forget()
		c.started, c.ready = 0, 0
	case n < 189:
		clear(c.seen.Running)
	case n < 191:
		c.annotate(pick(c, api.OverrideHold, api.OverrideRelease, "", ""))
	case n == 191:
		c.setTaint(c.cfg.Taint.Key, pick(c, !c.onlyObserves(), false))
		c.restarted = 0
	case n == 192:
		c.seen.Node, c.seen.Pods, c.unseenNode, c.unseenPods, c.operatorsCordon, c.draining = nil, nil, nil, nil, false, false
	case n == 193:
		c.saved, c.lostMachine = lostState(), true
		c.forget()
	case n == 194 && c.podsOnDisk > 0:
		// /run is lost. Before the first pod, that is only a new boot to the hook.
		c.loseBoot()
		c.forget()
	case n < 197:
		c.seen.TaintWrite = pick(c, api.Problem{}, api.Problem{}, api.Problem{Reason: "denied", Fix: "apply the manifests"})
	case n < 200:
		c.seen.BootTime = c.seen.BootTime.Add(pick(c, -24*time.Hour, time.Minute, 24*time.Hour))
	case n < 235:
		for _, check := range c.cfg.Checks {
			// Mostly passes before the release and failures after it, to get to both.
			c.tally(check.Name, pick(c, passed, passed, passed, failed, unknown))
			if c.want.Report != nil && c.want.Phase.Working() {
				c.tally(check.Name, pick(c, passed, failed, failed, failed))
			}
		}
	case n < 241:
		c.notReady = pick(c, true, false, false)
		c.report()
	case n < 245:
		c.registerWithKarpenter()
	// A cordon inside a window writes nothing.
	case n < 247 && c.seen.Node != nil && c.unseenNode == nil && !scheduling.HasCordonRecord(c.seen.Node):
		c.operatorsCordon = !c.operatorsCordon
		c.edit(func(node *corev1.Node) { node.Spec.Unschedulable = c.operatorsCordon })
	case n < 252:
		c.seen.TaintLease, c.seen.DrainLease = held, held
	default:
		*pick(c, &c.seen.TaintLease, &c.seen.DrainLease) = pick(c,
			held, held, held, observed.Lease{Full: true}, observed.Lease{})
	}
}

// fillUp fills the node, as pods that tolerate everything do at any time.
func (c *chaos) fillUp() {
	if c.seen.Node == nil || !c.seen.Kubelet.Running || c.seen.Node.Spec.Unschedulable || (c.tainted(c.cfg.Taint.Key) && !slices.ContainsFunc(c.seen.Node.Spec.Taints, soft) && c.random.IntN(4) > 0) {
		return
	}
	for len(c.seen.Pods) < min(c.capacity(), 40) {
		c.addWorkload(c.id("app"))
	}
}

func (c *chaos) checkedStart() {
	before := c.seen.Kubelet
	c.pass(time.Second) // Two kubelets' reports cannot be told apart within one second.
	c.startKubelet()
	c.started = cmp.Or(c.started, c.now)
	switch limit := c.seen.Kubelet.ReducedMaxPods; {
	case limit == 0:
	case c.seen.Kubelet.Platforms.Has(platform.Karpenter) || c.onlyObserves():
		c.broke("Karpenter's node, or one that is only observed, has maxPods reduced to %d", limit)
	case c.open:
		c.broke("promise 2: a node that was released has maxPods reduced to %d", limit)
	case limit < c.podsOnDisk:
		c.broke("promise 2: a maxPods of %d turns away some of %d pods", limit, c.podsOnDisk)
	case before.Running && (before.ReducedMaxPods == 0 || limit < before.ReducedMaxPods):
		c.broke("promise 2: the reduced maxPods fell from %d to %d", before.ReducedMaxPods, limit)
	}
}

// turnOrDie is a turn of the loop that may be cut short after any of its steps.
func (c *chaos) turnOrDie() {
	saved := c.saved
	before := c.encode(saved)
	want := c.decide()
	if c.encode(saved) != before {
		c.broke("Decide changed what it was given")
	}
	c.check(want)
	if c.random.IntN(8) > 0 && (want.StartKubelet || want.RestartKubelet) {
		c.restarts++
		c.checkedStart()
	}
	opens := want.Write.Request == decision.WriteTaints && want.Cordon == scheduling.SetCordon && c.seen.TaintWrite == api.Problem{}
	switch n := c.random.IntN(8); {
	case n == 0:
	case n == 1 && opens:
		c.lostReplies++
		c.write(observed.InDoubt)
	case n == 2 && opens && c.unseenNode == nil && !c.draining:
		c.applyNode()
		c.drainUnseen()
	default:
		c.applyNode()
	}
}

// drainUnseen holds nodeinit and its watches up past the end of a window, while someone begins a drain.
func (c *chaos) drainUnseen() {
	c.pass(3 * time.Second)
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "drained", Name: "a"}}
	c.evict(pod)
	c.unseenPods, c.draining, c.drains = []*corev1.Pod{pod}, true, c.drains+1
}

// applyNode also plays node-readiness-controller.
func (c *chaos) applyNode() {
	if c.world.applyNode(); c.byController() && c.want.Conditions[0].Status == corev1.ConditionTrue {
		c.setTaint(c.cfg.Taint.Key, false)
	}
	if c.draining && !scheduling.HasCordonRecord(c.seen.Node) {
		c.seen.Pods = slices.DeleteFunc(c.seen.Pods, func(pod *corev1.Pod) bool { return pod.Namespace == "drained" })
		c.unseenPods, c.draining, c.operatorsCordon = nil, false, true
	}
}

func (c *chaos) encode(saved state.Saved) string {
	data, err := json.Marshal(saved)
	if err != nil {
		c.t.Fatal(err)
	}
	return string(data)
}

func (c *chaos) check(want decided) {
	for name, result := range c.seen.Checks {
		c.hasFailed[name] = result.Failures > 0 || c.hasFailed[name] && result.Last() != observed.Pass
	}
	kubelet := c.seen.Kubelet
	if want.RestartKubelet && (kubelet.ReducedMaxPods == 0 || (want.MaxPods != 0 && want.MaxPods <= kubelet.ReducedMaxPods)) {
		c.broke("promise 2: kubelet is restarted to go from a maxPods of %d to %d", kubelet.ReducedMaxPods, want.MaxPods)
	}
	if want.RunDeadlineCommand && c.open {
		c.broke("promise 2: deadline.run on a node that was released")
	}
	if want.WakeAt != 0 && want.WakeAt <= c.now {
		c.broke("the loop would spin: it is to wake at %d, and it is %d", want.WakeAt, c.now)
	}
	if want.Phase != api.Released && len(want.Waiting) == 0 {
		c.broke("promise 6: %s, and waiting for nothing", want.Phase)
	}
	for _, w := range want.Waiting {
		if w.Name == "" || w.Reason == "" || w.Since.IsZero() {
			c.broke("promise 6: a wait does not explain itself: %+v", w)
		}
	}
	if c.seen.Node == nil {
		return
	}

	c.ramped = c.ramped || want.Phase == api.Ramping
	c.watchServices(want)
	c.checkResponse(want)
	cordoned, working := c.checkCordon(want), c.checkWorking(want)

	key := c.cfg.Taint.Key
	if c.onlyObserves() && len(want.Taints) > 0 {
		c.broke("a node that is only observed is tainted")
	}
	if c.byController() && (hasKey(want.Taints, key) != c.tainted(key) || hasKey(want.Taints, status)) {
		c.broke("nodeinit changes a taint that is the controller's")
	}
	letsGo := !hasKey(want.Taints, key) || c.byController() && want.Conditions[0].Status == corev1.ConditionTrue
	switch has := c.tainted(key); {
	case hasKey(want.Taints, key) && !has:
		c.broke("the startup taint is added to a Node that exists")
	case !has && kubelet.ReducedMaxPods > 0 && !want.RestartKubelet:
		c.broke("promise 3: the reduced maxPods stays on a Node with no startup taint")
	case has && letsGo:
		c.checkRemoval(want)
	case slices.ContainsFunc(want.Taints, soft) && !working && (!cordoned || want.Cordon != scheduling.SetCordon):
		c.checkHealthy(!slices.ContainsFunc(c.seen.Node.Spec.Taints, soft) && !c.wasSoft, false)
	case c.rebootHold && !has && !hasKey(want.Taints, status):
		c.checkHealthy(false, true)
	}
	c.removing = c.tainted(key) && letsGo
	c.wasSoft = slices.ContainsFunc(want.Taints, soft)
	for _, e := range want.Events {
		c.open = c.open || slices.Contains([]string{"Released", "ReleasedEarly", "Adopted"}, e.Reason)
		c.rebootHold = e.Reason != "Released" && (c.rebootHold || strings.Contains(e.Message, "has rebooted"))
	}
	c.rebootHold = c.rebootHold && hasKey(want.Taints, status) && !c.tainted(key)
}

// checkWorking is promise 2. It reports whether the node has been open to workloads, and may have some.
func (c *chaos) checkWorking(want decided) bool {
	hasWorkloads := slices.ContainsFunc(c.seen.Pods, func(pod *corev1.Pod) bool { return pod.Namespace == "work" })
	// With no state, a Node that has the startup taint cannot be told from a new one.
	wasOpen := !c.tainted(c.cfg.Taint.Key) || c.open && !c.lostMachine
	if !wasOpen || !hasWorkloads || c.byController() {
		return (wasOpen || c.open || c.ramped) && (hasWorkloads || !c.seen.PodSource.Current)
	}
	asked := c.seen.Node.Annotations[api.OverrideAnnotation] == api.OverrideHold || c.ramped && hasKey(want.Taints, c.cfg.Taint.Key) ||
		slices.ContainsFunc(c.cfg.Checks, func(check config.Check) bool {
			return check.WhenFailing != config.Report && c.hasFailed[check.Name]
		})
	switch {
	case want.Cordon == scheduling.SetCordon:
		c.broke("promise 2: a working node is cordoned")
	case !asked && slices.ContainsFunc(want.Taints, func(t corev1.Taint) bool { return !soft(t) }):
		c.broke("promise 2: a working node gets %v, which nothing has asked for", want.Taints)
	case slices.ContainsFunc(want.Taints, soft):
		c.spared++
	}
	return true
}

// checkCordon reports whether the node is cordoned once the decision has been applied.
func (c *chaos) checkCordon(want decided) bool {
	after, _ := want.Write.Applied(c.seen.Node)
	switch {
	case c.unseenNode != nil && (want.Write.Settled || !want.Write.WindowMayBeOpen):
		c.broke("a window whose reply was lost is taken for closed")
	case c.draining && want.Write.Request == decision.WriteTaints && !after.Unschedulable:
		c.broke("promise 2: a window takes its cordon from under a drain")
	case c.draining:
		return true
	}
	longest := 2 * time.Second
	// The model's pods come at random moments, which may look like a control plane that is behind.
	if c.now.Sub(c.started) > 3*time.Second {
		longest = 2*time.Minute + time.Second
	}
	ours := after.Unschedulable && !c.operatorsCordon
	if c.windowSince = cmp.Or(c.windowSince, c.now); !ours {
		c.windowSince = 0
	} else if !c.seen.Node.Spec.Unschedulable {
		c.windows, c.windowSince = c.windows+1, c.now
	}
	switch {
	case c.operatorsCordon && want.Cordon == scheduling.SetCordon:
		c.broke("promise 5: a window opens under someone else's cordon, which may go at any moment")
	case c.operatorsCordon && !after.Unschedulable:
		c.broke("promise 2: someone else's cordon is removed")
	case ours && (c.now.Sub(c.windowSince) > longest || want.WakeAt == 0 || want.WakeAt.Sub(c.windowSince) > longest):
		c.broke("a cordon window outlasts %s", longest)
	case ours != hasKey(after.Taints, corev1.TaintNodeNotReady):
		c.broke("the cordon and the not-ready taint do not go together: %+v", after)
	}
	return after.Unschedulable
}

func hasKey(taints []corev1.Taint, key string) bool {
	return slices.ContainsFunc(taints, func(t corev1.Taint) bool { return t.Key == key })
}

// watchServices keeps the oracle's clocks.
func (c *chaos) watchServices(want decided) {
	if c.nodeReady() {
		c.ready = cmp.Or(c.ready, c.now)
	}
	restarting := want.RestartKubelet && (want.Phase == api.Uncapping || want.Phase == api.Ramping)
	if restarting && c.restarted < c.seen.Kubelet.Started {
		c.restarted = c.now
		clear(c.unready)
	}
	for _, key := range c.services {
		if pod := c.pod(key); pod != nil && pod.Status.ContainerStatuses[0].Ready {
			c.readyAtRestart[key], c.unready[key] = c.readyAtRestart[key] || want.RestartKubelet, 0
		} else if c.seen.NodeSource.Current && c.seen.PodSource.Current && c.seen.DaemonSetSource.Current {
			c.unready[key] = cmp.Or(c.unready[key], c.now)
		}
	}
}

// checkResponse holds a working node to the disruption limit.
func (c *chaos) checkResponse(want decided) {
	if lease := c.seen.TaintLease; want.Phase == api.Degraded && hasKey(want.Taints, status) && (lease.Full || !want.TaintLease || !lease.Held && !c.tainted(status)) {
		c.broke("the node is tainted for a check with no Lease")
	}
	if len(want.Evict) == 0 {
		return
	}
	c.evictions++
	failing := slices.ContainsFunc(c.cfg.Checks, func(check config.Check) bool {
		return check.WhenFailing == config.DrainNode && c.seen.Checks[check.Name].Failures > 0
	})
	if !failing || !c.tainted(status) || !c.seen.TaintLease.Held || !c.seen.DrainLease.Held {
		c.broke("promise 2: pods are evicted with no failing check, no taint or no Lease")
	}
	if slices.ContainsFunc(want.Evict, func(pod *corev1.Pod) bool { return pod.Namespace != "work" }) {
		c.broke("promise 2: a DaemonSet's pod is evicted")
	}
}

func soft(t corev1.Taint) bool { return t.Effect == corev1.TaintEffectPreferNoSchedule }

func (c *chaos) checkRemoval(want decided) {
	if c.seen.Kubelet.ReducedMaxPods > 0 || c.capacity() != configuredPods || want.MaxPods > 0 {
		c.broke("promise 3: the taint goes at a capacity of %d, with a maxPods of %d", c.capacity(), c.seen.Kubelet.ReducedMaxPods)
	}
	c.checkHealthy(true, false)
}

// checkHealthy is for a decision that lets workloads in. If it is the first to, the checks must have passed since kubelet restarted.
// After a reboot, everything is optional.
func (c *chaos) checkHealthy(first, rebooted bool) {
	override := c.seen.Node.Annotations[api.OverrideAnnotation]
	if override == api.OverrideHold {
		c.broke("promise 5: the taint goes in spite of hold")
	}
	if override == api.OverrideRelease || (c.cfg.Deadline.Then == config.ThenRelease && c.now.Sub(c.started) >= c.cfg.Deadline.Required) {
		return
	}
	if !c.nodeReady() {
		c.broke("promise 5: the taint goes while the Node is not Ready")
	}
	if c.tainted(platform.KarpenterTaint) && !rebooted {
		c.broke("the taint goes before Karpenter has registered the Node, which brings it back")
	}
	overdue := c.now.Sub(c.ready) >= c.cfg.Deadline.Optional
	if !c.seen.NodeSource.Current || !c.seen.PodSource.Current || !c.seen.DaemonSetSource.Current {
		c.broke("promise 5: the taint goes on stale knowledge")
	}
	if first && !c.removing && c.now.Sub(c.seen.DaemonSetsListed) > 3*time.Second {
		c.broke("promise 5: the taint goes by an old list of DaemonSets")
	}
	if rebooted && overdue {
		return
	}
	for _, check := range c.cfg.Checks {
		if result := c.seen.Checks[check.Name]; result.Passes == 0 || result.Unknowns > 0 || (first && result.Began < c.restarted) {
			c.broke("promise 5: the taint goes while check %s is at %+v", check.Name, result)
		}
	}
	for _, key := range c.services {
		if overdue && !c.cfg.DaemonSets.Requires(key) {
			continue
		}
		pod := c.pod(key)
		if pod == nil || !c.running(pod) || !c.seen.RunningSource.Current {
			c.broke("promise 5: the taint goes while %s is not known to run", key)
		}
		// Only a wave that is open already goes on through a readiness flap.
		if !pod.Status.ContainerStatuses[0].Ready && (first || !c.readyAtRestart[key] || c.now.Sub(c.unready[key]) > 3*time.Second) {
			c.broke("promise 5: the taint goes while %s is not Ready", key)
		}
	}
}

// converge ends the faults. Promise 8: whatever came before, the node gets to work.
func (c *chaos) converge() {
	current := observed.Source{Current: true}
	c.seen.NodeSource, c.seen.PodSource, c.seen.DaemonSetSource, c.seen.RunningSource = current, current, current, current
	c.seen.TaintWrite, c.notReady = api.Problem{}, false
	c.annotate("")
	if !c.seen.Kubelet.Running {
		c.checkedStart()
	}
	for round := range 40 {
		// A required DaemonSet that needs a window waits for the operator.
		if round == 20 && c.operatorsCordon && strings.Contains(c.want.Conditions[0].Message, "has the node cordoned") {
			c.operatorsCordon = false
			c.edit(func(node *corev1.Node) { node.Spec.Unschedulable = false })
		}
		c.report()
		c.registerWithKarpenter()
		c.runAllPods()
		for _, check := range c.cfg.Checks {
			c.tally(check.Name, passed)
		}
		c.check(c.decide())
		if c.want.RestartKubelet {
			c.checkedStart()
		}
		c.applyNode()
		c.runAllPods()
		c.pass(5 * time.Second)
	}
	if c.want.Phase != api.Released || c.tainted(c.cfg.Taint.Key) || c.tainted(status) || c.capacity() != configuredPods ||
		c.seen.Node.Spec.Unschedulable != c.operatorsCordon {
		c.broke("promise 8: it ends %s at %d pods, with %v, waiting for %s", c.want.Phase, c.capacity(), c.seen.Node.Spec.Taints, c.want.WaitingFor())
	}
}

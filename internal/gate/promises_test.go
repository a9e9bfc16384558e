package gate_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/gate"
)

const (
	startup = config.DefaultTaintKey
	status  = config.StatusTaintKey
)

// TestPromises puts random things in random order to a model node, and checks each decision against the promises.
func TestPromises(t *testing.T) {
	released, restarted, evictions := 0, 0, 0
	for seed := range uint64(400) {
		c := newChaos(t, seed)
		for range 150 {
			c.step()
		}
		if c.saved.Released {
			released++
		}
		restarted, evictions = restarted+c.restarts, evictions+c.evictions
		c.converge()
	}
	if released < 100 || restarted < 100 || evictions < 10 {
		t.Errorf("only %d releases, %d restarts and %d evictions: the model no longer tests much", released, restarted, evictions)
	}
}

type chaos struct {
	*world
	seed     uint64
	random   *rand.Rand
	services []string
	// open says that the Node has been without the startup taint, and that nodeinit has had the chance to see so.
	open      bool
	evictions int
	// wasSoft says that the last decision let a wave in.
	wasSoft bool
}

func newChaos(t *testing.T, seed uint64) *chaos {
	c := &chaos{seed: seed, random: rand.New(rand.NewPCG(seed, 0))}
	for i := range pick(c, 0, 1, 2, 2, 3, 18) {
		c.services = append(c.services, fmt.Sprint("ns/service-", i))
	}
	c.world = newWorld(t, c.services...)
	c.cfg.DaemonSets.Require = c.services[:min(len(c.services), c.random.IntN(2))]
	c.cfg.MaxPods.Startup = pick(c, config.CapAuto, config.CapAuto, config.CapNone, 2, 8)
	if c.cfg.Capped() {
		c.cfg.MaxPods.Ramp = pick(c, nil, []int{10, 24, 30})
	}
	c.cfg.StableFor = pick(c, 0, 0, 2*time.Second)
	c.cfg.Deadline.Then = pick(c, config.ThenHold, config.ThenRelease)
	c.cfg.Deadline.Run = []string{"poweroff"}
	for i := range pick(c, 0, 1, 1, 2) {
		c.addCheck(fmt.Sprint(i), pick(c, config.Report, config.TaintNode, config.DrainNode, config.DrainNode)).FailureThreshold = pick(c, 1, 1, 3)
	}
	return c
}

func pick[T any](c *chaos, choices ...T) T { return choices[c.random.IntN(len(choices))] }

func (c *chaos) broke(format string, args ...any) {
	c.t.Helper()
	c.t.Fatalf("seed %d: %s\nsaved: %+v", c.seed, fmt.Sprintf(format, args...), c.saved)
}

func (c *chaos) step() {
	source := func() gate.Source {
		return pick(c, gate.Source{Current: true}, gate.Source{Current: true}, gate.Source{Current: true},
			gate.Source{}, gate.Source{Problem: gate.Problem{Reason: "refused", Fix: "mend it"}})
	}
	switch n := c.random.IntN(250); {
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
		c.crowd()
	case n < 187:
		c.reboot()
	case n < 189:
		clear(c.seen.Running)
	case n < 191:
		c.annotate(pick(c, gate.OverrideHold, gate.OverrideRelease, "", ""))
	case n == 191:
		c.setTaint(startup, pick(c, true, false))
	case n == 192:
		c.seen.Node, c.seen.Pods = nil, nil
	case n == 193:
		c.saved = gate.Saved{}.AfterLoss()
	case n == 194 && c.podsOnDisk > 0:
		// /run is lost. Before the first pod, that is only a new boot to the hook.
		c.loseBoot()
	case n < 197:
		c.seen.TaintWrite = pick(c, gate.Problem{}, gate.Problem{}, gate.Problem{Reason: "denied", Fix: "apply the manifests"})
	case n < 200:
		c.seen.BootTime = c.seen.BootTime.Add(pick(c, -24*time.Hour, time.Minute, 24*time.Hour))
	case n < 235:
		for _, check := range c.cfg.Checks {
			// Mostly passes before the release and failures after it, to get to both.
			c.tally(check.Name, pick(c, passed, passed, passed, failed, unknown))
			if c.want.Phase.Working() {
				c.tally(check.Name, pick(c, passed, failed, failed, failed))
			}
		}
	default:
		*pick(c, &c.seen.TaintLease, &c.seen.DrainLease) = pick(c,
			gate.Lease{Held: true}, gate.Lease{Held: true}, gate.Lease{Held: true}, gate.Lease{Full: true}, gate.Lease{})
	}
}

// crowd fills the node, as pods that tolerate everything do at any time.
func (c *chaos) crowd() {
	if c.seen.Node == nil || !c.seen.Kubelet.Running || (c.tainted(startup) && !c.saved.Boot.Round.Ramp.Soft && c.random.IntN(4) > 0) {
		return
	}
	for len(c.seen.Pods) < min(c.capacity(), 40) {
		c.addWorkload(c.id("crowd"))
	}
}

func (c *chaos) checkedStart() {
	before := c.seen.Kubelet
	c.pass(time.Second) // Two kubelets' reports cannot be told apart within one second.
	c.startKubelet()
	switch limit := c.seen.Kubelet.Cap; {
	case limit == 0:
	case c.open:
		c.broke("promise 2: a node that was released is capped at %d", limit)
	case limit < c.podsOnDisk:
		c.broke("promise 2: a cap of %d turns away some of %d pods", limit, c.podsOnDisk)
	case before.Running && (before.Cap == 0 || limit < before.Cap):
		c.broke("promise 2: the cap fell from %d to %d", before.Cap, limit)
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
	if c.random.IntN(8) > 0 {
		c.applyNode()
	}
}

func (c *chaos) encode(saved gate.Saved) string {
	data, err := json.Marshal(saved)
	if err != nil {
		c.t.Fatal(err)
	}
	return string(data)
}

func (c *chaos) check(want gate.Desired) {
	kubelet := c.seen.Kubelet
	if want.RestartKubelet && (kubelet.Cap == 0 || (want.Cap != 0 && want.Cap <= kubelet.Cap)) {
		c.broke("promise 2: kubelet is restarted to go from a cap of %d to %d", kubelet.Cap, want.Cap)
	}
	if want.RunDeadlineCommand && c.open {
		c.broke("promise 2: deadline.run on a node that was released")
	}
	if want.WakeAt != 0 && want.WakeAt <= c.now {
		c.broke("the loop would spin: it is to wake at %d, and it is %d", want.WakeAt, c.now)
	}
	if want.Phase != gate.Released && len(want.Waiting) == 0 {
		c.broke("promise 6: %s, and waiting for nothing", want.Phase)
	}
	for _, w := range want.Waiting {
		if w.Name == "" || w.Reason == "" || w.Since == 0 {
			c.broke("promise 6: a wait does not explain itself: %+v", w)
		}
	}
	if c.seen.Node == nil {
		return
	}

	c.checkResponse(want)

	wanted := slices.ContainsFunc(want.Taints, func(t corev1.Taint) bool { return t.Key == startup })
	switch has := c.tainted(startup); {
	case wanted && !has:
		c.broke("the startup taint is added to a Node that exists")
	case !has && kubelet.Cap > 0 && !want.RestartKubelet:
		c.broke("promise 3: the cap stays on a Node with no startup taint")
	case has && !wanted:
		c.checkLift(want)
	case slices.ContainsFunc(want.Taints, soft):
		c.checkHealthy(want, !slices.ContainsFunc(c.seen.Node.Spec.Taints, soft) && !c.wasSoft)
	}
	c.wasSoft = want.Saved.Boot.Round.Ramp.Soft
	c.open = c.open || want.Saved.Released && !c.tainted(startup)
}

// checkResponse holds a working node to the fleet guard.
func (c *chaos) checkResponse(want gate.Desired) {
	if response := want.Saved.Boot.Response; response.Tainted && (c.seen.TaintLease.Full || !want.TaintLease) {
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

func (c *chaos) checkLift(want gate.Desired) {
	if c.seen.Kubelet.Cap > 0 || c.capacity() != vendorPods || !want.Saved.Boot.Uncapped {
		c.broke("promise 3: the taint goes at a capacity of %d, with a cap of %d", c.capacity(), c.seen.Kubelet.Cap)
	}
	c.checkHealthy(want, true)
}

// checkHealthy is for a decision that lets workloads in. If it is the first to, the checks must have passed since kubelet restarted.
func (c *chaos) checkHealthy(want gate.Desired, first bool) {
	override, held := c.seen.Node.Annotations[gate.OverrideAnnotation], c.now.Sub(want.Saved.Boot.Round.Since)
	if override == gate.OverrideHold {
		c.broke("promise 5: the taint goes in spite of hold")
	}
	if override == gate.OverrideRelease || (c.cfg.Deadline.Then == config.ThenRelease && held >= c.cfg.Deadline.Required) {
		return
	}
	if !c.seen.NodeSource.Current || !c.seen.PodSource.Current || !c.seen.DaemonSetSource.Current {
		c.broke("promise 5: the taint goes on stale knowledge")
	}
	for _, check := range c.cfg.Checks {
		if result := c.seen.Checks[check.Name]; result.Passes == 0 || result.Unknowns > 0 || (first && result.Began < want.Saved.Boot.Round.Restart.Back) {
			c.broke("promise 5: the taint goes while check %s is at %+v", check.Name, result)
		}
	}
	for _, key := range c.services {
		if held >= c.cfg.Deadline.Optional && !c.cfg.DaemonSets.Requires(key) {
			continue
		}
		pod := c.pod(key)
		if pod == nil || !c.running(pod) || !c.seen.RunningSource.Current {
			c.broke("promise 5: the taint goes while %s is not known to run", key)
		}
		blip := want.Saved.Boot.Round.Restart.Blips[string(pod.UID)]
		if !pod.Status.ContainerStatuses[0].Ready && (blip == 0 || c.now.Sub(blip) > 3*time.Second) {
			c.broke("promise 5: the taint goes while %s is not Ready", key)
		}
	}
}

// converge ends the faults. Promise 8: whatever came before, the node gets to work.
func (c *chaos) converge() {
	current := gate.Source{Current: true}
	c.seen.NodeSource, c.seen.PodSource, c.seen.DaemonSetSource, c.seen.RunningSource = current, current, current, current
	c.seen.TaintWrite = gate.Problem{}
	c.annotate("")
	if !c.seen.Kubelet.Running {
		c.checkedStart()
	}
	for range 40 {
		c.report()
		c.runAllPods()
		for _, check := range c.cfg.Checks {
			c.tally(check.Name, passed)
		}
		c.check(c.decide())
		if c.want.RestartKubelet {
			c.checkedStart()
		}
		c.applyNode()
		c.pass(5 * time.Second)
	}
	if c.want.Phase != gate.Released || c.tainted(startup) || c.tainted(status) || c.capacity() != vendorPods {
		c.broke("promise 8: it ends %s at %d pods, with %v, waiting for %s", c.want.Phase, c.capacity(), c.seen.Node.Spec.Taints, c.want.WaitingFor())
	}
}

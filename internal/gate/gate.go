// Package gate holds every rule about when a node is held, capped and released.
//
// It is pure: Decide turns what was observed and what was saved into what should
// be true, and the agent makes it so. Nothing here assumes that an earlier
// decision was carried out, so the agent can be killed at any point.
package gate

import (
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/plan"
	"github.com/nodeinit/nodeinit/internal/pods"
)

// Decide says what should be true of the node now.
func Decide(cfg config.Config, seen Observed, saved Saved, now Instant) Desired {
	d := &decision{cfg: cfg, seen: seen, now: now, Desired: Desired{Saved: saved}}
	d.boot, d.round = &d.Saved.Boot, &d.Saved.Boot.Round

	if d.boot.Began == 0 {
		d.boot.Began, d.boot.NodeInDoubt = now, true
	}

	d.startKubelet()
	d.recogniseNode()
	d.reviewOverrides()
	d.decideLabels()
	d.noteKubeletStart()
	d.judgeChecks()
	if !d.boot.Admitted {
		d.findDaemonSets()
		d.noteDevices()
		d.awaitServices()
		d.applyDeadlines()
		d.clear()
	}
	d.decideCap()
	d.awaitHandover()
	d.endRound()
	d.respond()
	d.decideTaints()
	d.decidePulls()
	d.report()
	return d.Desired
}

// Desired is what should be true. Saved must be on disk before any of the rest is acted on.
type Desired struct {
	Saved   Saved
	Phase   Phase
	Waiting []Wait
	// Response says what has been done about failing checks.
	Response string
	// Warnings are faults that hold nothing up.
	Warnings []string
	// NotReduced says why maxPods was not reduced in this boot, or was restored early.
	NotReduced string

	// Cap is the maxPods that kubelet should run with; 0 is the vendor's own.
	Cap            int
	StartKubelet   bool
	RestartKubelet bool
	// RunDeadlineCommand is set in one decision only.
	RunDeadlineCommand bool
	Pulls              plan.Pulls
	Schedule           Schedule
	// Probe are the pods whose probes nodeinit should run itself.
	Probe []*corev1.Pod
	// Find are the objects to look for, since a pod may be waiting for them.
	Find []pods.Mount

	// Taints are those that the Node should have under OwnKeys.
	OwnKeys    []string
	Taints     []corev1.Taint
	Conditions []Condition
	// Labels are those of rolloutLabels whose time has come, and Pending the others.
	Labels  map[string]string
	Pending []PendingLabel
	// Events are set in one decision only.
	Events        []Event
	ClearOverride bool
	// Observing says that nodeinit only reports, and so needs no pod for a token.
	Observing bool

	// TaintLease and DrainLease say which of the fleet's Leases the node should hold.
	TaintLease, DrainLease bool
	// LastingLease says that the first should outlast the node, which is to be drained.
	LastingLease bool
	Evict        []*corev1.Pod

	// WakeAt is when time alone changes the answer; 0 if it never does.
	WakeAt Instant
}

// Phase is where a node stands.
type Phase string

// The phases, in the order of a first boot.
const (
	Starting  Phase = "Starting"
	Holding   Phase = "Holding"
	Uncapping Phase = "Uncapping"
	Ramping   Phase = "Ramping"
	Released  Phase = "Released"
	// Degraded is a released node with a failing check.
	Degraded Phase = "Degraded"
)

// Phases lists every phase.
func Phases() []Phase { return []Phase{Starting, Holding, Uncapping, Ramping, Released, Degraded} }

// Working reports whether the node is past its release, and not held again.
func (p Phase) Working() bool { return p == Released || p == Degraded }

// A Wait is one thing that the node is waiting for.
type Wait struct {
	Name string
	Problem
	Since Instant

	// optional waits are given up at the optional deadline.
	optional bool
	// unanswered waits are for a first answer that is on its way, not for something known to be wrong.
	unanswered bool
	// behind is another party's transient taint, under which the thing may be unable to start.
	behind *corev1.Taint
}

// A Problem says what is wrong and what a person can do about it. The zero value is no problem.
type Problem struct {
	Reason string
	Fix    string
}

// decision is the working state of one call of Decide.
type decision struct {
	Desired
	cfg  config.Config
	seen Observed
	now  Instant

	boot  *Boot
	round *Round

	// landing are the DaemonSets that belong on this node.
	landing []*appsv1.DaemonSet
	// What the release does not wait for: at the optional deadline, by a waiver, for want of a toleration, and though it is required.
	givenUp, waived     []Wait
	intolerant, skipped []string
	// kubeletDown says why kubelet is not running.
	kubeletDown Problem
	// failing names the checks that fail on a released node.
	failing []string
	// cleared says that the services no longer hold the node: they pass, or waiver says why they need not.
	cleared bool
	waiver  string
	// open says that nothing else holds it either.
	open bool
	// inWave says that the cap stays, though the services are cleared, for a wave of the ramp.
	inWave bool
	// handedOver says that only node-readiness-controller has yet to act.
	handedOver bool
}

func (d *decision) wait(w Wait) { d.Waiting = append(d.Waiting, w) }

// reached reports whether the moment has come, and asks to be woken for it if not.
func (d *decision) reached(at Instant) bool {
	if d.now >= at {
		return true
	}
	if d.WakeAt == 0 || at < d.WakeAt {
		d.WakeAt = at
	}
	return false
}

func (d *decision) wallTime(at Instant) time.Time { return d.seen.BootTime.Add(time.Duration(at)) }

// observing reports whether nodeinit only reports on this node.
func (d *decision) observing() bool {
	return d.cfg.Mode == config.Observe || (d.undeclaredToKarpenter() && !d.round.Tainted)
}

// undeclaredToKarpenter: Karpenter takes a node with a taint that its NodePool
// does not declare for unusable, and buys another.
func (d *decision) undeclaredToKarpenter() bool {
	return d.seen.Kubelet.Karpenter && !hasTaint(d.seen.Kubelet.Taints, d.cfg.Taint.Key)
}

func (d *decision) karpenterRegistered() bool {
	node := d.seen.Node
	return node.Labels["karpenter.sh/registered"] == "true" && !hasTaint(node.Spec.Taints, plan.KarpenterTaint)
}

// Package startup takes a node from its boot to its release. It is a pure state machine: machine.go has the states and the transitions.
//
// Nothing here assumes that an earlier decision was carried out, so nodeinit can be killed at any point.
package startup

import (
	"cmp"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision/health"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/decision/scheduling"
	"github.com/nodeinit/nodeinit/internal/decision/waits"
)

// Saved is what cannot be observed again. Its JSON is a stored format.
type Saved struct {
	// Machine outlasts a reboot.
	Machine Machine `json:"machine,omitzero"`
	Launch  Launch  `json:"launch,omitzero"`

	State State `json:"state,omitempty"`
	Cause Cause `json:"cause,omitempty"`
	// TaintKey is the startup taint's, once the Node has been seen with one.
	TaintKey string `json:"taintKey,omitempty"`

	// MaxPods is the highest reduced value that kubelet has had or should have.
	MaxPods int `json:"maxPods,omitempty"`
	// Restored says why the reduction has ended, which is final. If it is Exempt, Exemption has the reason from WhyNotReduce.
	Restored  Restored `json:"restored,omitempty"`
	Exemption string   `json:"exemption,omitempty"`
	// NodeKnown says that the API server has shown that the Node's pods fit in the reduced
	// maxPods. A Node that is older than the machine may have more.
	NodeKnown bool `json:"nodeKnown,omitempty"`
	// Restarted says that kubelet has been restarted since the services last began to pass.
	Restarted bool `json:"restarted,omitempty"`

	// GrantFoundFor is the time of the hook's last question, if the cluster lacked the grant then and has it now.
	GrantFoundFor observed.Instant `json:"grantFoundFor,omitempty"`

	Hold Hold `json:"hold,omitzero"`
}

// Hold is the progress of one wait for the node's services. It starts afresh if the startup taint returns.
type Hold struct {
	// Since is what deadline.required counts from, and Startable has the same for deadline.optional, by wait.
	Since     observed.Instant           `json:"since,omitempty"`
	Startable map[Timer]observed.Instant `json:"startable,omitempty"`
	// PassingSince is when everything last began to pass together.
	PassingSince observed.Instant `json:"passingSince,omitempty"`
	// StuckSince is when the node last began to be stuck, and known to have had no workload.
	StuckSince  observed.Instant `json:"stuckSince,omitempty"`
	DeadlineRan bool             `json:"deadlineRan,omitempty"`
	// Ramped says that a wave may have let workloads in, and WaveOpened is when the last wave opened.
	Ramped     bool             `json:"ramped,omitempty"`
	WaveOpened observed.Instant `json:"waveOpened,omitempty"`
	Window     Window           `json:"window,omitzero"`
}

// Machine is what is known of the machine from all its boots.
type Machine struct {
	NodeName string    `json:"nodeName,omitempty"`
	NodeUID  types.UID `json:"nodeUID,omitempty"`
	// ReleasedIn is the ID of the last boot in which it was open to workloads, or EarlierBoot.
	ReleasedIn string `json:"releasedIn,omitempty"`
	// Lost says that earlier state could not be read, so the machine may have been released before.
	Lost bool `json:"lost,omitempty"`
	// OthersStartKubelet says that kubelet was first started by someone else, or has been enabled. nodeinit then never starts it.
	OthersStartKubelet bool `json:"othersStartKubelet,omitempty"`
}

// EarlierBoot stands for a boot whose ID is not known.
const EarlierBoot = "earlier"

// UsedBefore reports whether the machine has been released, in any boot.
func (m Machine) UsedBefore() bool { return m.ReleasedIn != "" }

// For returns the record if it is about the named node, and else an empty one. A disk that
// was imaged from another node says nothing about this one.
func (m Machine) For(nodeName string) Machine {
	if nodeName == "" || nodeName == m.NodeName {
		return m
	}
	return Machine{NodeName: nodeName, Lost: m.Lost}
}

// AfterLoss returns the state to continue with when part of the saved state could not be read.
func (s Saved) AfterLoss() Saved {
	s.Machine.Lost, s.Restored = true, cmp.Or(s.Restored, InDoubt)
	return s
}

// Result is what the state asks for, and what it waits for.
type Result struct {
	Waits []waits.Wait
	// Services is nil if the node was released before this decision.
	Services *Services

	// MaxPods is the reduced value that kubelet should run with, or 0 for its configured one.
	MaxPods int
	// NeededPods is how many pods the node's services take. NotReduced is the reason from WhyNotReduce, if one applies.
	NeededPods int
	NotReduced string

	StartKubelet, RestartKubelet bool
	// RunDeadlineCommand is set in one decision only.
	RunDeadlineCommand bool
	// RecheckFrom asks for an attempt at each check that begins no earlier.
	RecheckFrom observed.Instant
	// Relist asks for the DaemonSets to be listed again.
	Relist bool

	// Taints are the startup taints that the Node should have, and StatusTaint says whether it should have the status taint.
	Taints      []corev1.Taint
	StatusTaint bool
	// Cordon goes in the same write. With SetCordon, the status taint too is PreferNoSchedule.
	Cordon scheduling.Cordon
	// HoldingTaint is what a DaemonSet must tolerate to get a pod before the release. Its effect is PreferNoSchedule
	// if the node can have a cordon window. If the node cannot, NoWindow says why.
	HoldingTaint corev1.Taint
	NoWindow     string
	// Observing says that nodeinit only reports on this node. NoGrant is set if that is because it could not remove a taint.
	Observing bool
	NoGrant   api.Problem
	// ExcusesChecks says that the node is, or may be, released without the checks that do not pass now.
	ExcusesChecks bool
}

// Input is what the rest of the decision has found.
type Input struct {
	// DaemonSets are those that target the node.
	DaemonSets []*appsv1.DaemonSet
	Verdicts   health.Verdicts
	// Working says that the node has workloads, which nothing may disturb.
	Working bool
}

// Step follows every transition that applies.
func Step(cfg config.Config, seen *observed.State, in Input, prev Saved, clock *observed.Clock) (Result, Saved) {
	s := &step{cfg: cfg, seen: seen, targeting: in.DaemonSets, verdicts: in.Verdicts, working: in.Working, clock: clock, Saved: prev}
	s.launchKubelet()
	s.noteNode()
	s.noteGrant()
	s.noteDrain()
	s.noteLag()
	s.reviewMaxPods()
	s.follow(recognitions)
	if s.State != Released {
		s.judgeServices()
		s.follow(progress)
	}

	asks := states[s.State]
	s.result.Waits = asks.waits(s)
	if s.heldByOperator() {
		s.result.Waits = append(s.result.Waits, waits.Wait{For: waits.Override.ID(), Reason: waits.Reason{Code: waits.HeldByOperator}})
	}
	s.askForFreshViews()
	s.askForMaxPods(asks)
	s.askForTaints(asks)
	s.askForCordon()
	s.result.Observing, s.result.ExcusesChecks = s.observing(), s.excusesChecks(prev)
	return s.result, s.Saved
}

// step is the input of one Step, with the state and the result as far as they have got.
type step struct {
	cfg       config.Config
	seen      *observed.State
	targeting []*appsv1.DaemonSet
	verdicts  health.Verdicts
	working   bool
	clock     *observed.Clock

	Saved
	result Result
}

func (s *step) noteNode() {
	kubelet, node := s.seen.Kubelet, s.seen.Node
	// Until kubeadm join, kubelet starts every few seconds only to crash.
	if s.Hold.Since == 0 && (kubelet.Running && (kubelet.Startable || node != nil) || kubelet.Record.FirstStart != 0) {
		s.Hold.Since = cmp.Or(kubelet.Record.FirstStart, s.clock.Now)
	}
	if node != nil {
		s.Machine.NodeUID = node.UID
	}
	if taints := s.startupTaints(); len(taints) > 0 {
		s.TaintKey = taints[0].Key
	}
}

// observing reports whether nodeinit only reports on this node: by the config, for lack of the grant, or because the platform cannot have the taint.
func (s *step) observing() bool {
	kubelet := s.seen.Kubelet
	return s.cfg.Mode == config.Observe || s.lacksGrant() || kubelet.Platforms.WhyNoTaint(s.cfg.Taint.Key, kubelet.Taints) != "" && s.TaintKey == ""
}

// excusesChecks reports whether a check that is failing at the release must pass once before it can taint the
// node. After a reboot no check is excused, unless an override releases the node.
func (s *step) excusesChecks(prev Saved) bool {
	if services := s.result.Services; services != nil && s.State != Registering {
		return s.Cause != Rebooted || services.Waiver == ByNodeOverride || services.Waiver == ByFleetOverride
	}
	// Workloads may already be running on the node although a check fails.
	return s.Cause != prev.Cause && (s.Cause == StateLost || s.Cause == WasObserved || s.Cause == NoGrant)
}

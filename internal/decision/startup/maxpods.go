package startup

import (
	"cmp"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/decision/pods"
	"github.com/nodeinit/nodeinit/internal/decision/scheduling"
)

// Only the hook reduces maxPods. The code in this file keeps the reduced value, raises it, or restores the configured one.

// Restored is why the reduction of maxPods has ended.
type Restored string

// The reasons.
const (
	// AsPlanned means that the node has reached a state that restores maxPods.
	AsPlanned Restored = "AsPlanned"
	// Exempt means that one of WhyNotReduce's reasons showed only after kubelet had started.
	Exempt Restored = "Exempt"
	// ServicesNeedMore means that the services need all of kubelet's configured maxPods.
	ServicesNeedMore Restored = "ServicesNeedMore"
	// FilledByOthers means that a service has no room, since other pods that tolerate the taint have filled the node.
	FilledByOthers Restored = "FilledByOthers"
	// InDoubt means that the state was lost, or that a ramp cannot go on.
	InDoubt Restored = "InDoubt"
)

// answerWithin is how long the API server has, once kubelet can reach it, to show that the Node is new. An older Node may have more pods
// than the reduced maxPods. Kubelet would reject those a second later at the earliest, so it must be restarted before then.
const answerWithin = 700 * time.Millisecond

// reviewMaxPods restores maxPods for a reason that the hook could not know of.
func (s *step) reviewMaxPods() {
	kubelet := s.seen.Kubelet
	s.MaxPods = max(s.MaxPods, kubelet.ReducedMaxPods, kubelet.Record.MaxPods)
	facts := s.facts()
	why := WhyNotReduce(s.cfg, facts)
	if why != "" && s.Restored == "" && (s.MaxPods > 0 || facts.SurvivingNode) {
		if s.Restored = Exempt; !s.seen.Uninstalling {
			s.Exemption = why
		}
	}
	if s.Hold.Ramped && s.rampMustEnd() {
		s.Restored = cmp.Or(s.Restored, InDoubt)
	}
	if s.result.NotReduced = cmp.Or(kubelet.Record.NotReduced, s.Exemption); s.MaxPods == 0 {
		s.result.NotReduced = cmp.Or(s.result.NotReduced, why)
	}
}

// facts collects what WhyNotReduce needs, and updates NodeKnown.
func (s *step) facts() observed.Facts {
	seen, kubelet, facts := s.seen, s.seen.Kubelet, s.seen.Kubelet.Facts
	facts = facts.WithPods(seen.Files.StaticPods).WithPods(seen.Pods)
	if seen.Node != nil {
		facts = facts.With(seen.Node, s.targeting)
		facts.SurvivingNode = s.neverTainted()
	}
	facts.Used = s.MaxPods == 0 && s.usedBefore() && !kubelet.Record.Fresh
	switch answered := seen.NodeSource.Current && seen.PodSource.Current; {
	case s.NodeKnown:
	case kubelet.ReducedMaxPods > 0:
		facts.SurvivingNode = facts.SurvivingNode || s.activePods() > kubelet.ReducedMaxPods
		facts.NoAnswer = !answered && (seen.PodsOnDisk || seen.Connected != 0 && s.clock.Elapsed(answerWithin, max(seen.Connected, kubelet.Started)))
		s.NodeKnown = answered && !facts.SurvivingNode
	default:
		s.NodeKnown = s.Restored != "" && s.verdicts.ShowsMaxPods
	}
	return facts
}

func (s *step) askForMaxPods(asks asks) {
	kubelet := s.seen.Kubelet
	switch {
	case !asks.reduced || s.observing():
		s.Restored = cmp.Or(s.Restored, AsPlanned)
	case kubelet.ReducedMaxPods > 0 && s.Restored == "" && !slices.Contains(ramping, s.State):
		s.makeRoom()
	}
	if s.Restored == "" {
		s.result.MaxPods = s.MaxPods
	}
	s.result.RestartKubelet = kubelet.Running && kubelet.ReducedMaxPods > 0 && kubelet.ReducedMaxPods != s.result.MaxPods
	s.Restarted = slices.Contains(passing, s.State) && (s.Restarted || s.result.RestartKubelet)
}

// admitted returns the DaemonSets that get a pod before the release. It includes those that
// nodeinit does not wait for, since a check may need them.
func (s *step) admitted() []*appsv1.DaemonSet {
	holding := s.holdingTaint()
	return slices.DeleteFunc(slices.Clone(s.targeting), func(ds *appsv1.DaemonSet) bool { return !scheduling.Tolerates(ds, holding) })
}

func (s *step) neededPods() int { return s.seen.Kubelet.StaticPods + len(s.admitted()) }

// makeRoom raises a maxPods that is too low for the services, and restores one that other pods have filled.
func (s *step) makeRoom() {
	kubelet := s.seen.Kubelet
	needed, groups := s.neededPods(), pods.ByDaemonSet(s.seen.Pods)
	missing := s.cfg.Taint.LiftedBy == config.ByToken && groups[api.DaemonSet] == nil ||
		slices.ContainsFunc(s.admitted(), func(ds *appsv1.DaemonSet) bool { return groups[scheduling.Key(ds)] == nil })
	// A required DaemonSet that is not listed may be of another API group.
	listed := scheduling.Keys(s.seen.DaemonSets)
	missing = missing || slices.ContainsFunc(s.cfg.DaemonSets.Require, func(key string) bool { return !listed[key] && groups[key] == nil })

	s.result.NeededPods = needed
	switch raised := StartupMaxPods(len(s.targeting), kubelet.StaticPods); {
	case needed > s.MaxPods && raised < kubelet.Capacity:
		s.MaxPods = raised
	case needed > s.MaxPods:
		s.Restored = ServicesNeedMore
	case s.full() && missing:
		s.Restored = FilledByOthers
	}
}

func (s *step) full() bool { return s.activePods() >= s.MaxPods }

func (s *step) activePods() (n int) {
	for _, pod := range s.seen.Pods {
		if pods.Active(pod) {
			n++
		}
	}
	return n
}

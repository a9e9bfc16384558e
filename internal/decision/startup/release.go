package startup

import (
	"slices"
	"strconv"
	"time"

	"github.com/nodeinit/nodeinit/internal/decision/waits"
)

// This file has what must be true after the services pass, and before the taint is removed.

// sameMoment is how far apart two checks' passes may be, and still count as simultaneous. It is a little more than health.HeldInterval.
const sameMoment = 300 * time.Millisecond

// freshList is how old the list of DaemonSets may be at the release. An operator, such as
// NVIDIA's, may create a DaemonSet only after it has seen the node.
const freshList = 3 * time.Second

// showsMaxPods reports whether kubelet runs with the maxPods that the state asks for, and the Node says so.
func (s *step) showsMaxPods() bool {
	return s.verdicts.ShowsMaxPods && s.seen.Kubelet.ReducedMaxPods == s.wantedMaxPods()
}

func (s *step) wantedMaxPods() int {
	if slices.Contains(ramping, s.State) {
		return s.MaxPods
	}
	return 0
}

func (s *step) capacityWaits() []waits.Wait {
	switch wanted := s.wantedMaxPods(); {
	case s.showsMaxPods():
		return nil
	case wanted > 0:
		return []waits.Wait{{For: waits.Capacity.ID(), Reason: waits.Reason{Code: waits.NotRaised, Want: strconv.Itoa(wanted)}}}
	case !s.seen.Kubelet.Running:
		return []waits.Wait{s.kubeletWait()}
	}
	return []waits.Wait{{For: waits.Capacity.ID(), Reason: waits.Reason{Code: waits.NotRestored}}}
}

// leftoverWaits waits for maxPods to be restored, after someone else has removed the taint too early.
func (s *step) leftoverWaits() []waits.Wait {
	if s.seen.Kubelet.ReducedMaxPods == 0 {
		return nil
	}
	return s.capacityWaits()
}

func (s *step) verified() bool { return len(s.lastWaits()) == 0 }

// lastWaits waits for the devices that kubelet's restart has withdrawn, and then for recent results of everything else.
func (s *step) lastWaits() []waits.Wait {
	switch services := s.result.Services; {
	case services.Waiver != NoWaiver:
		return nil
	case len(services.Devices) > 0:
		return services.Devices
	}
	return s.freshWaits()
}

func (s *step) allIsFresh() bool { return len(s.freshWaits()) == 0 }

// freshWaits waits for recent results. The list of DaemonSets comes last, since it costs the API server the most.
func (s *step) freshWaits() []waits.Wait {
	return firstOf((*step).flapWaits, (*step).freshCheckWaits, (*step).freshListWaits)(s)
}

// flapWaits keeps workloads off for as long as the API server shows a pod as not Ready.
func (s *step) flapWaits() []waits.Wait {
	for _, ds := range s.verdicts.DaemonSets {
		if ds.Flapping {
			return []waits.Wait{{For: waits.LastChecks.ID(), Reason: waits.Reason{Code: waits.PodFlapping, Subject: ds.Key}}}
		}
	}
	return nil
}

// freshListWaits waits for a recent list of DaemonSets. It does not in RemovingTaint, or a node
// whose taint cannot be removed would list them every few seconds.
func (s *step) freshListWaits() []waits.Wait {
	if len(s.verdicts.Sources) == 0 || s.State == RemovingTaint || s.clock.Now.Sub(s.seen.DaemonSetsListed) <= freshList {
		return nil
	}
	return []waits.Wait{{For: waits.LastChecks.ID(), Reason: waits.Reason{Code: waits.ListNotFresh}}}
}

// freshCheckWaits waits until each check has passed again, since the services began to pass and since kubelet's
// restart. An older pass is not enough, because the attempt after it may be hanging.
func (s *step) freshCheckWaits() []waits.Wait {
	passed, back := s.Hold.PassingSince.Add(s.cfg.StableFor), s.verdicts.CapacitySince
	for _, check := range s.verdicts.Checks {
		// A check that does not pass at this point has been given up.
		if check.Passes() && (check.Ended < passed.Add(-sameMoment) || check.Began < back) {
			return []waits.Wait{{For: waits.LastChecks.ID(), Reason: waits.Reason{Code: waits.CheckNotFresh, Subject: check.Config.Name}}}
		}
	}
	return nil
}

// askForFreshViews asks for the list or the attempts that the last waits need.
func (s *step) askForFreshViews() {
	s.result.Relist = waits.Because(s.result.Waits, waits.ListNotFresh)
	if waits.Because(s.result.Waits, waits.CheckNotFresh) {
		s.result.RecheckFrom = max(s.Hold.PassingSince.Add(s.cfg.StableFor), s.verdicts.CapacitySince)
	}
}

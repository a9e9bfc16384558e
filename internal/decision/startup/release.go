package startup

import (
	"slices"
	"strconv"
	"time"

	"github.com/nodeinit/nodeinit/internal/decision/waits"
)

// These are what must hold between the services' passing and the taint's removal.

// sameMoment is how old a pass may be and still count as simultaneous with another.
// It is a little more than the time between attempts before the release.
const sameMoment = 300 * time.Millisecond

// freshList is how old the list of DaemonSets may be at the release. An operator can create its own only once it has seen the node.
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

// leftoverWaits is for a node whose taint someone else has removed while maxPods was reduced.
func (s *step) leftoverWaits() []waits.Wait {
	if s.seen.Kubelet.ReducedMaxPods == 0 {
		return nil
	}
	return s.capacityWaits()
}

func (s *step) verified() bool { return len(s.lastWaits()) == 0 }

// lastWaits are for the devices that kubelet's restart has withdrawn, and then for a fresh view of all else.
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

// freshWaits asks for the list last, since that costs the API server the most.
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

// freshListWaits leaves out a node whose taint cannot be removed, which would list every few seconds for as long as that lasts.
func (s *step) freshListWaits() []waits.Wait {
	if len(s.verdicts.Sources) == 0 || s.State == RemovingTaint || s.clock.Now.Sub(s.seen.DaemonSetsListed) <= freshList {
		return nil
	}
	return []waits.Wait{{For: waits.LastChecks.ID(), Reason: waits.Reason{Code: waits.ListNotFresh}}}
}

// freshCheckWaits keeps workloads off until each check has passed since all else did, and since kubelet
// came back. A pass stands until the next attempt ends, and that may be one that hangs.
func (s *step) freshCheckWaits() []waits.Wait {
	passed, back := s.Hold.PassingSince.Add(s.cfg.StableFor), s.verdicts.CapacitySince
	for _, check := range s.verdicts.Checks {
		// One that does not pass has been given up.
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

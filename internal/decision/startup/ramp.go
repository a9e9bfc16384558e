package startup

import (
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/decision/pods"
	"github.com/nodeinit/nodeinit/internal/decision/waits"
)

// fillWithin is how long a wave has to fill. The scheduler's backoff for a pod is at most 10 s.
const fillWithin = 12 * time.Second

// mayRamp reports whether workloads are to be admitted in waves. Each wave restarts kubelet while the pods of earlier waves are running.
func (s *step) mayRamp() bool {
	switch ramp := s.cfg.MaxPods.Ramp; {
	case len(ramp) == 0, s.MaxPods == 0, s.Restored != "", s.neverTainted(), max(s.MaxPods, ramp[0]) >= s.seen.Kubelet.Capacity:
		return false
	case s.result.Services.Waiver != NoWaiver, s.rampMustEnd():
		return false
	}
	// A restart could fail the pods that use a device, and the node may have some that are not known yet.
	return len(s.verdicts.DeviceNames) == 0 && (s.Hold.Ramped || s.seen.DriverSource.Current)
}

// rampMustEnd is true after deadline.required, and when the hook has started kubelet with its configured
// maxPods. A maxPods that has been restored must not be reduced again.
func (s *step) rampMustEnd() bool {
	return s.pastRequiredDeadline() || s.seen.Kubelet.Running && s.seen.Kubelet.ReducedMaxPods == 0
}

func (s *step) beginRamp() {
	s.Hold.Ramped, s.MaxPods = true, max(s.MaxPods, s.cfg.MaxPods.Ramp[0])
}

func (s *step) taintAdmitsPods() bool {
	return slices.ContainsFunc(s.startupTaints(), func(t corev1.Taint) bool { return t.Effect == corev1.TaintEffectPreferNoSchedule })
}

func (s *step) openWave() { s.Hold.WaveOpened = s.clock.Now }

func (s *step) waveDidNotFill() bool {
	return s.clock.Elapsed(min(fillWithin, s.cfg.MaxPods.RampTimeout), s.Hold.WaveOpened)
}

func (s *step) waveStarted() bool {
	return s.startingPods() == 0 || s.clock.Elapsed(s.cfg.MaxPods.RampTimeout, s.Hold.WaveOpened)
}

// nextWave is 0 if the next step is kubelet's configured maxPods.
func (s *step) nextWave() int {
	for _, maxPods := range s.cfg.MaxPods.Ramp {
		if maxPods > s.MaxPods && maxPods < s.seen.Kubelet.Capacity {
			return maxPods
		}
	}
	return 0
}

func (s *step) hasNextWave() bool { return s.nextWave() > 0 }
func (s *step) raiseToNextWave()  { s.MaxPods = s.nextWave() }

// startingPods counts the workloads that are not Ready yet.
func (s *step) startingPods() (n int) {
	for _, pod := range s.seen.Pods {
		if pods.Workload(pod) && !pods.Ready(pod) {
			n++
		}
	}
	return n
}

func (s *step) waveWaits() []waits.Wait {
	reason := waits.Reason{Code: waits.WaveHasRoom}
	if s.State == StartingWave {
		reason = waits.Reason{Code: waits.WaveIsStarting, Have: strconv.Itoa(s.startingPods())}
	}
	return []waits.Wait{{For: waits.Wave.Of(strconv.Itoa(s.MaxPods)), Reason: reason}}
}

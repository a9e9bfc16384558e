package startup

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/decision/pods"
	"github.com/nodeinit/nodeinit/internal/decision/scheduling"
	"github.com/nodeinit/nodeinit/internal/decision/waits"
)

// This file says when a cordon window opens and closes. scheduling/cordon.go has what a window does
// to the Node, and decision/request.go the requests that it takes.

const (
	// WindowLength leaves time, within 2 s, for the write that closes the window.
	WindowLength = 1600 * time.Millisecond
	// While many nodes join, the DaemonSet controller and the scheduler fall behind, and the window must still be open when they
	// get to this node. A pod that took longer than usualLag to be bound is the sign of that. The window then stays open for
	// lagsToWait times that lag after the last pod, and for longestWindow at most.
	usualLag, lagsToWait, longestWindow = 3 * time.Second, 5, 2 * time.Minute
	// The pause between windows grows while no pod comes: it is the time since the last pod divided by pauseShare, within these limits.
	shortestPause, longestPause, pauseShare = time.Second, time.Minute, 8
)

// Window is the progress of a hold's cordon windows.
type Window struct {
	// Count is the number of windows so far. Opened is when the last one was asked for, and Closed when it was seen to be over.
	Opened observed.Instant `json:"opened,omitempty"`
	Closed observed.Instant `json:"closed,omitempty"`
	Count  int              `json:"count,omitempty"`
	// Due has, for each DaemonSet that lacks a pod, since when the control plane could have bound one.
	Due map[string]observed.Instant `json:"due,omitempty"`
	// LastPod is when the last of those pods came, and Lag how long it had been due.
	LastPod observed.Instant `json:"lastPod,omitempty"`
	Lag     time.Duration    `json:"lag,omitempty"`
	// Drain is what showed that someone else wants the node cordoned. It is kept until the window has closed, since an evicted pod is soon gone.
	Drain waits.Reason `json:"drain,omitzero"`
}

// WindowOpened is when the cordon window was asked for, or 0 if there is none.
func (s Saved) WindowOpened() observed.Instant {
	if !slices.Contains(windowed, s.State) {
		return 0
	}
	return s.Hold.Window.Opened
}

// WindowDue is when the cordon window closes unless the control plane is behind, or 0 if there is no window.
func (s Saved) WindowDue() observed.Instant {
	if s.WindowOpened() == 0 {
		return 0
	}
	return s.WindowOpened().Add(WindowLength)
}

// ends is when the window closes if no other pod comes.
func (w Window) ends() observed.Instant {
	usual := w.Opened.Add(WindowLength)
	if w.Lag <= usualLag {
		return usual
	}
	// A pod that has not come long after the last one is kept away by something else.
	return max(usual, min(max(w.LastPod, w.Opened).Add(lagsToWait*w.Lag), min(w.LastPod, w.Opened).Add(longestWindow)))
}

func (s *step) whyNoWindow() string {
	if s.working {
		return "the node has workloads, whose operators would take a cordon for a drain"
	}
	facts := s.seen.Kubelet.Facts
	if s.seen.Node != nil {
		facts = facts.With(s.seen.Node, nil)
	}
	return WhyNoWindow(s.cfg, facts, s.seen.Kubelet.Taints)
}

// countsOnWindow reports whether a window will let DaemonSets in without a toleration. A window that the API server has
// refused is not counted on, but is still tried again, in case the admission policy is updated.
func (s *step) countsOnWindow() bool {
	return s.whyNoWindow() == "" && s.seen.WindowRefused == api.Problem{}
}

// podsDue are the DaemonSets that would get a pod at once, if it were not for nodeinit's taints.
func (s *step) podsDue() []*appsv1.DaemonSet {
	if s.seen.Node == nil || !s.seen.NodeSource.Current || !s.seen.PodSource.Current || !s.seen.DaemonSetSource.Current {
		return nil
	}
	// The controller replaces a pod that has failed, or is being deleted, only when that has gone.
	has := map[string]bool{}
	for _, pod := range s.seen.Pods {
		has[pods.DaemonSet(pod)] = true
	}
	transient := slices.Concat(s.OwnKeys(s.cfg), s.cfg.Taint.Passing)
	return slices.DeleteFunc(slices.Clone(s.targeting), func(ds *appsv1.DaemonSet) bool {
		return has[scheduling.Key(ds)] || !scheduling.Targets(ds, s.seen.Node, transient) || s.othersTaint(func(t corev1.Taint) bool { return !scheduling.Tolerates(ds, t) }) != nil
	})
}

// lacksPod reports whether one of podsDue needs a window. A DaemonSet that is ignored or given up counts only with includeUnawaited.
func (s *step) lacksPod(includeUnawaited bool) bool {
	return slices.ContainsFunc(s.podsDue(), func(ds *appsv1.DaemonSet) bool {
		if !includeUnawaited && (s.cfg.DaemonSets.Ignores(scheduling.Key(ds)) || waits.Has(s.result.Services.GivenUp, waits.DaemonSet.Of(scheduling.Key(ds)))) {
			return false
		}
		return s.keptOff(ds)
	})
}

// keptOff reports whether one of nodeinit's taints keeps the DaemonSet's pod away, except in a window.
func (s *step) keptOff(ds *appsv1.DaemonSet) bool {
	own := s.OwnKeys(s.cfg)
	return slices.ContainsFunc(s.seen.NodeTaints(), func(t corev1.Taint) bool {
		t.Effect = corev1.TaintEffectNoSchedule
		return slices.Contains(own, t.Key) && !scheduling.Tolerates(ds, t)
	})
}

func (s *step) mayOpenWindow() bool {
	return s.whyNoWindow() == "" && !s.observing() && !s.seen.Stopping && s.result.Services.Waiver == NoWaiver
}

// needsWindow reports whether to open a window now. A DaemonSet that is ignored or given up gets only
// the first window, since each window could hide an operator's cordon.
func (s *step) needsWindow() bool {
	last := s.Hold.Window
	if !s.mayOpenWindow() || !s.lacksPod(last.Count == 0) || !s.isClosed() || !s.hasRoomForServices() || !s.canGetToken() {
		return false
	}
	// Whoever has cordoned the node may uncordon it at any moment. And in a window, an eviction is taken for the sign of a drain.
	if s.seen.Node.Spec.Unschedulable || slices.ContainsFunc(s.seen.Pods, pods.BeingEvicted) {
		return false
	}
	pause := min(max(last.Opened.Sub(last.LastPod)/pauseShare, shortestPause), longestPause)
	return last.Count == 0 || s.clock.Reached(last.Closed.Add(pause))
}

func (s *step) noteLag() {
	if !s.seen.PodSource.Current || s.State == Released {
		return
	}
	window, bound := &s.Hold.Window, pods.ByDaemonSet(s.seen.Pods)
	before, lag := window.Due, time.Duration(-1)
	for key, since := range before {
		if len(bound[key]) > 0 {
			lag = max(lag, s.clock.Now.Sub(since))
		}
	}
	if lag >= 0 {
		window.LastPod, window.Lag = s.clock.Now, lag
	}
	window.Due = map[string]observed.Instant{}
	for _, ds := range s.podsDue() {
		// The wait for the first window is not the control plane's doing.
		if window.Count > 0 || !s.keptOff(ds) {
			window.Due[scheduling.Key(ds)] = cmp.Or(before[scheduling.Key(ds)], s.clock.Now)
		}
	}
}

func (s *step) hasRoomForServices() bool {
	reduced := s.seen.Kubelet.ReducedMaxPods
	return s.verdicts.ShowsMaxPods && (reduced == 0 || reduced >= s.neededPods() && !s.full())
}

// canGetToken waits for kubelet's first status: a node's permission for a pod's token follows the binding by a moment.
func (s *step) canGetToken() bool {
	return s.cfg.Taint.LiftedBy != config.ByToken ||
		slices.ContainsFunc(pods.ByDaemonSet(s.seen.Pods)[api.DaemonSet], func(pod *corev1.Pod) bool { return pod.Status.StartTime != nil })
}

func (s *step) openWindow() {
	window := &s.Hold.Window
	window.Opened, window.Count, window.LastPod = s.clock.Now, window.Count+1, cmp.Or(window.LastPod, s.clock.Now)
}

func (s *step) noteWindowClosed() { s.Hold.Window.Closed = s.clock.Now }

func (s *step) hasCordonRecord() bool { return scheduling.HasCordonRecord(s.seen.Node) }

// isClosed reports whether nodeinit's taints keep pods off, as they must before a window can swap them for a cordon.
func (s *step) isClosed() bool {
	own := s.OwnKeys(s.cfg)
	return !slices.ContainsFunc(s.seen.NodeTaints(), func(t corev1.Taint) bool {
		return slices.Contains(own, t.Key) && t.Effect == corev1.TaintEffectPreferNoSchedule && !s.configured(t)
	})
}

func (s *step) windowIsOver() bool {
	window := s.Hold.Window
	if !s.mayOpenWindow() || !s.lacksPod(window.Count == 1 && !s.clock.Elapsed(WindowLength, window.Opened)) {
		return true
	}
	// Someone else has uncordoned the node in the window, or has cordoned it just before.
	othersWrite := s.hasCordonRecord() != s.seen.Node.Spec.Unschedulable
	refused := s.seen.WindowRefused != api.Problem{} && !s.hasCordonRecord() && s.clock.Elapsed(WindowLength, window.Opened)
	return othersWrite || refused || window.Drain.Code != "" || s.clock.Reached(window.ends())
}

// noteDrain keeps the first sign of a drain until the window has closed.
func (s *step) noteDrain() {
	window, node := &s.Hold.Window, s.seen.Node
	if !s.hasCordonRecord() || !node.Spec.Unschedulable {
		window.Drain = waits.Reason{}
		return
	}
	bound := s.seen.Pods
	if s.seen.PodsRead.At > window.Opened {
		bound = slices.Concat(bound, s.seen.PodsRead.Pods)
	}
	window.Drain = cmp.Or(window.Drain, scheduling.SignOfDrain(node, bound))
}

func (s *step) askForCordon() {
	switch {
	case s.State == OpeningWindow:
		s.result.Cordon = scheduling.SetCordon
	case s.Hold.Window.Drain.Code != "":
		s.result.Cordon = scheduling.LeaveCordon
	}
	s.result.NoWindow = cmp.Or(s.whyNoWindow(), s.seen.WindowRefused.Reason)
}

func (s *step) windowWaits() []waits.Wait {
	reason := waits.Reason{Code: waits.WindowOpen}
	if s.State == ClosingWindow {
		reason = waits.Reason{Code: waits.WindowClosing, Problem: s.seen.TaintWrite}
	}
	return append(slices.Clip(s.serviceWaits()), waits.Wait{For: waits.CordonWindow.ID(), Reason: reason})
}

// awaitsWindow returns the reason that a DaemonSet that needs a window has no pod.
func (s *step) awaitsWindow(key string) waits.Reason {
	if s.seen.Node.Spec.Unschedulable && !s.hasCordonRecord() {
		return waits.Reason{Code: waits.WindowBlocked}
	}
	return waits.Reason{Code: waits.NoPodFromWindow, Subject: key, Have: strconv.Itoa(s.Hold.Window.Count), Problem: s.seen.TaintWrite}
}

package history

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
)

// Promise is one of nodeinit's promises, by its number.
type Promise int

// The promises that can be seen from the cluster.
const (
	NoHarm         Promise = 2
	TaintGoesLast  Promise = 3
	NoGap          Promise = 4
	NoEarlyRelease Promise = 5
)

func (p Promise) String() string {
	names := map[Promise]string{NoHarm: "no harm to a working node", TaintGoesLast: "the taint goes last", NoGap: "no gap", NoEarlyRelease: "no early release"}
	return fmt.Sprintf("promise %d (%s)", int(p), names[p])
}

const (
	// inFlight is how long the write that removes a taint may be on its way, and so cannot take a pod's new status into account.
	inFlight = 3 * time.Second
	// StatusLag is how long kubelet may take to report containers whose probes nodeinit has found to pass.
	StatusLag = 10 * time.Second
	// seenWithin is how long a busy nodeinit may take to hear of a pod.
	seenWithin = 2 * time.Second
	// lingers is how long a check may go on failing after its fault has ended: its interval, and an attempt.
	lingers = 15 * time.Second

	outOfPods = "OutOfpods"
)

// Expectations is what a test knows and the history does not.
type Expectations struct {
	// TaintKey is StartupKey if not set.
	TaintKey string
	// MaxPods is the vendor's value.
	MaxPods int
	// VendorTaints, as key:effect, are those that kubelet was told to register with.
	VendorTaints []string
	// Services are the DaemonSets that must be Ready, by "namespace/name", each from a time on.
	Services map[string]time.Time
	// OwnProbes lets a service count if its probe really passes, as with readiness: probe. By default, the API server must show it Ready.
	OwnProbes bool
	// ChecksTaint says that the config has a check with whenFailing: taint or drain, which may fail at a boot with no help from the test.
	ChecksTaint bool
	// Faults are what the test has really broken on the machine, whatever the cluster shows.
	Faults []Fault
	// Boots are the machine's, oldest first.
	Boots []Boot
	// PowerCuts are when the machine was turned off.
	PowerCuts []time.Time
	// Waived promises are not checked. The value says why.
	Waived map[Promise]string
}

// A Fault is a time in which a service's probe, or a check, cannot pass.
type Fault struct {
	// Name is a service's "namespace/name", or any other text for a check.
	Name string
	// Noticeable is when nodeinit must have learnt of it. To is zero while it lasts.
	From, Noticeable, To time.Time
}

func (f Fault) lasts(at time.Time) bool {
	return !at.Before(f.From) && (f.To.IsZero() || at.Before(f.To))
}

// A Boot is one power-on.
type Boot struct {
	At time.Time
	ID string
}

// Key is the startup taint's key.
func (e Expectations) Key() string { return cmp.Or(e.TaintKey, StartupKey) }

// Violation is a broken promise.
type Violation struct {
	Promise Promise
	Version uint64
	Detail  string
}

func (v Violation) String() string {
	return fmt.Sprintf("%s broken at resource version %d: %s", v.Promise, v.Version, v.Detail)
}

// Violations replays the history.
func (h History) Violations(want Expectations) []Violation {
	r := replay{all: h, want: want, pods: map[string]podState{}, dead: map[string]bool{}}
	for _, entry := range h.sorted() {
		r.now = entry
		switch {
		case entry.Node != nil:
			r.seeNode(entry.Node)
		case entry.Pod != nil:
			r.seePod(entry.Pod)
		case entry.Event.Reason == outOfPods:
			r.broke(NoHarm, "kubelet turned a pod away: %s", entry.Event.Message)
		}
	}
	return r.found
}

type replay struct {
	all   History
	want  Expectations
	now   Entry
	found []Violation

	node *Node // nil while there is none
	pods map[string]podState
	// peak is the capacity that a full or released node had.
	peak int
	// admitting is set once the startup taint has let workloads in.
	admitting bool
	// wasOpen is set once the Node has been without the startup taint.
	wasOpen bool
	// windowed is set from a cordon window until the hold ends.
	windowed bool
	// dead has the containers of earlier boots, which the API server may still show as Ready.
	dead map[string]bool
	// releasedIn is the id of the last boot in which a taint was removed, and taintedFor the faults that the status taint is for.
	releasedIn string
	taintedFor []Fault
	// inherited is set while a new machine has yet to show its full capacity on a Node that was there before it.
	inherited bool
}

type podState struct {
	*Pod
	bound time.Time
	// dipped is when the pod, with the same containers, stopped being Ready.
	dipped time.Time
}

func (r *replay) broke(promise Promise, format string, args ...any) {
	if r.want.Waived[promise] == "" {
		r.found = append(r.found, Violation{Promise: promise, Version: r.now.Version, Detail: fmt.Sprintf(format, args...)})
	}
}

func (r *replay) seeNode(node *Node) {
	before := r.node
	if node.Deleted {
		r.node = nil
		return
	}
	r.node = node
	if before != nil && before.BootID != node.BootID {
		for _, pod := range r.pods {
			r.dead[pod.Containers] = true
		}
		// It cannot know of the Node when it starts kubelet. It must still get no pod rejected.
		boots := r.want.Boots
		r.inherited = len(boots) > 0 && node.BootID == boots[0].ID
	}
	r.inherited = r.inherited && node.Capacity < r.want.MaxPods
	if node.Capacity < r.peak && !r.inherited {
		r.broke(NoHarm, "capacity fell from %d pods to %d", r.peak, node.Capacity)
		r.peak = 0
	}
	if before == nil || before.UID != node.UID {
		r.seeRegistration(node)
	} else {
		r.seeUpdate(before, node)
	}
	r.wasOpen = r.wasOpen || node.effect(r.want.Key()) == ""
	if node.Capacity >= r.want.MaxPods || r.admitting {
		r.peak = node.Capacity
	}
}

func (r *replay) seeRegistration(node *Node) {
	r.admitting = false
	if node.effect(r.want.Key()) != "NoSchedule" {
		r.broke(NoGap, "the Node was created with the taints %v", node.Taints)
	}
	if lost := without(r.want.VendorTaints, node.Taints); len(lost) > 0 {
		r.broke(NoHarm, "the Node was created without the vendor's %v", lost)
	}
}

func (r *replay) seeUpdate(before, node *Node) {
	was, is := before.effect(r.want.Key()), node.effect(r.want.Key())
	// Others may remove their own taints, but not in the very write that changes nodeinit's.
	if was != is || before.effect(StatusKey) != node.effect(StatusKey) {
		lost := slices.DeleteFunc(without(before.Taints, node.Taints), func(taint string) bool {
			key, _, _ := strings.Cut(taint, ":")
			return key == r.want.Key() || key == StatusKey || taint == WindowTaint && before.OwnCordon
		})
		if len(lost) > 0 {
			r.broke(NoHarm, "the write that changed nodeinit's taints dropped %v", lost)
		}
		if before.Cordoned && !before.OwnCordon && !node.Cordoned {
			r.broke(NoHarm, "the write that changed nodeinit's taints removed someone else's cordon")
		}
	}
	if node.OwnCordon != slices.Contains(node.Taints, WindowTaint) || node.OwnCordon && before.Cordoned && !before.OwnCordon {
		r.broke(NoHarm, "nodeinit's cordon lacks the taint for cluster-autoscaler, or was someone else's")
	}
	r.requireNoDisturbance(before, node)
	r.windowed = !r.admitting && node.inWindow(r.want.Key()) || node.inWindow(StatusKey) ||
		r.windowed && (is == "NoSchedule" || node.effect(StatusKey) == "NoSchedule")
	if was != "" && is == "" && node.Capacity < r.want.MaxPods {
		r.broke(TaintGoesLast, "the taint went while capacity was %d pods of %d", node.Capacity, r.want.MaxPods)
	}
	switch {
	case is == "NoSchedule":
		r.admitting = false
	case node.inWindow(r.want.Key()):
	case is != "" && r.wasOpen && r.hasWorkloads(0):
		r.admitting = true
	case was == "NoSchedule" || before.inWindow(r.want.Key()): // Gone, or softened for a ramp.
		r.admitting, r.releasedIn = true, node.BootID
		r.requireHealth("the taint was lifted")
	}
	switch had, has := before.effect(StatusKey) != "", node.effect(StatusKey) != ""; {
	case has && !had:
		r.seeStatusTaint(before.OnHold || node.OnHold)
	case had && !has && is == "" && r.newBoot():
		r.releasedIn = node.BootID
		r.requireHealth("the status taint was removed")
	case had && !has:
		if node.OnHold || slices.ContainsFunc(r.taintedFor, func(f Fault) bool { return f.lasts(r.now.At) }) {
			r.broke(NoEarlyRelease, "the status taint was removed while its cause lasted")
		}
	}
}

// requireNoDisturbance holds a working node to no cordon, and to no NoSchedule taint that neither a person nor a check has asked for.
func (r *replay) requireNoDisturbance(before, node *Node) {
	if !r.wasOpen || !r.hasWorkloads(seenWithin) {
		return
	}
	if node.OwnCordon && !before.OwnCordon {
		r.broke(NoHarm, "a node with workloads was cordoned")
	}
	asked := before.OnHold || node.OnHold || r.want.ChecksTaint || !r.newBoot() // Without a reboot, seeStatusTaint looks for the cause.
	if node.effect(StatusKey) == "NoSchedule" && before.effect(StatusKey) != "NoSchedule" && !asked {
		r.broke(NoHarm, "a node with workloads got a NoSchedule taint that nothing asked for")
	}
}

// hasWorkloads counts those that have been bound for so long.
func (r *replay) hasWorkloads(bound time.Duration) bool {
	for _, pod := range r.pods {
		if pod.Workload && !pod.Leaving && r.now.At.Sub(pod.bound) >= bound {
			return true
		}
	}
	return false
}

func (r *replay) seeStatusTaint(onHold bool) {
	if r.taintedFor = nil; onHold || r.newBoot() {
		return
	}
	for _, f := range r.want.Faults {
		if f.lasts(r.now.At) || f.lasts(r.now.At.Add(-lingers)) || !f.From.After(r.now.At) && f.From.After(r.now.At.Add(-lingers)) {
			r.taintedFor = append(r.taintedFor, f)
		}
	}
	if len(r.taintedFor) == 0 {
		r.broke(NoHarm, "a working node got the status taint for no reason")
	}
}

// newBoot reports whether the machine has booted since it was last released.
func (r *replay) newBoot() bool {
	for _, boot := range slices.Backward(r.want.Boots) {
		if !boot.At.After(r.now.At) {
			return boot.ID != r.releasedIn
		}
	}
	return false
}

func (r *replay) seePod(pod *Pod) {
	before, known := r.pods[pod.UID]
	if pod.Deleted {
		delete(r.pods, pod.UID)
		return
	}
	state := podState{Pod: pod, bound: cmp.Or(before.bound, r.now.At)}
	if known && !pod.Ready && pod.Containers == before.Containers {
		state.dipped = before.dipped
		if before.Ready {
			state.dipped = r.now.At
		}
	}
	r.pods[pod.UID] = state
	if pod.Reason == outOfPods && (!known || before.Reason != outOfPods) {
		r.broke(NoHarm, "kubelet turned %s away for want of room", pod.Name)
	}
	if !known && pod.Workload && r.windowed {
		r.broke(NoEarlyRelease, "%s was bound in a cordon window, or between that and the release", pod.Name)
	}
	// After the lift, which was checked, a service may fail without anyone having been let in early.
	if !known && pod.Workload && !r.admitting {
		r.requireHealth(pod.Name + " was bound")
	}
}

func (r *replay) requireHealth(what string) {
	var missing []string
	if r.node == nil || !r.node.Ready {
		missing = append(missing, "the Node")
	}
	for service, since := range r.want.Services {
		if !r.now.At.Before(since) && !r.serviceReady(service) {
			missing = append(missing, service)
		}
	}
	for _, f := range r.want.Faults {
		if f.lasts(r.now.At) && !r.now.At.Before(f.Noticeable) && !slices.Contains(missing, f.Name) {
			missing = append(missing, f.Name)
		}
	}
	if len(missing) > 0 {
		slices.Sort(missing)
		r.broke(NoEarlyRelease, "%s while these were not Ready: %s", what, strings.Join(missing, ", "))
	}
}

func (r *replay) serviceReady(service string) bool {
	for _, pod := range r.pods {
		if pod.DaemonSet == service && (!r.dead[pod.Containers] && (pod.Ready || r.justDipped(pod)) || r.want.OwnProbes && r.wouldPassProbe(pod)) {
			return true
		}
	}
	return false
}

// wouldPassProbe goes by what the test has broken, and by containers that kubelet reports by now or a moment later, unless the power is cut first.
func (r *replay) wouldPassProbe(pod podState) bool {
	soon := func(at time.Time) bool { return !at.Before(r.now.At) && at.Sub(r.now.At) < StatusLag }
	runs := func(p *Pod) bool { return p != nil && p.UID == pod.UID && p.Containers != "" && !r.dead[p.Containers] }
	return !slices.ContainsFunc(r.want.Faults, func(f Fault) bool { return f.Name == pod.DaemonSet && f.lasts(r.now.At) }) &&
		(runs(pod.Pod) || slices.ContainsFunc(r.all, func(e Entry) bool { return e.Version > r.now.Version && e.At.Sub(r.now.At) < StatusLag && runs(e.Pod) }) ||
			slices.ContainsFunc(r.want.PowerCuts, soon))
}

// justDipped reports whether a pod has just stopped being Ready, though its probe passes. Kubelet reports that for a moment
// after its own restart, and on a busy machine also right after a pod's first Ready.
func (r *replay) justDipped(pod podState) bool {
	return r.now.At.Sub(pod.dipped) <= inFlight &&
		!slices.ContainsFunc(r.want.Faults, func(f Fault) bool { return f.Name == pod.DaemonSet && f.lasts(r.now.At) })
}

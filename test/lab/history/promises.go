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
	// A restarted kubelet reports each probed pod unready once, within a probe period.
	blipWindow = 30 * time.Second
	// It may do so before the Node or an event shows the restart.
	blipLead = 3 * time.Second
	// nodeinit may overlook one until it is this old.
	blipOverlooked = 3 * time.Second
	// BlipLimit is how long one may last: about 20 ms on an idle machine, and a few status updates on a busy one.
	BlipLimit = 10 * time.Second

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
	// Cuts are the moments at which the test ended kubelet, which then cannot end a blip.
	Cuts []time.Time
	// Waived promises are not checked. The value says why.
	Waived map[Promise]string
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
	r := replay{want: want, history: h.sorted(), pods: map[string]podState{}}
	for i, entry := range r.history {
		r.index, r.now = i, entry
		switch {
		case entry.Node != nil:
			r.seeNode(entry.Node)
		case entry.Pod != nil:
			r.seePod(entry.Pod)
		case entry.Event.Reason == outOfPods:
			r.broke(NoHarm, "kubelet turned a pod away: %s", entry.Event.Message)
		case entry.Event.Source == "kubelet" && entry.Event.Reason == "Starting":
			if r.starts++; r.starts > 1 {
				r.restarted = entry.At
			}
		}
	}
	return r.found
}

type replay struct {
	want    Expectations
	history History
	index   int
	now     Entry
	found   []Violation

	node *Node // nil while there is none
	pods map[string]podState
	// peak is the capacity that a full or released node had.
	peak int
	// admitting is set once the startup taint has let workloads in.
	admitting bool
	starts    int
	restarted time.Time
}

type podState struct {
	*Pod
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
	if node.Capacity < r.peak {
		r.broke(NoHarm, "capacity fell from %d pods to %d", r.peak, node.Capacity)
		r.peak = 0
	}
	if before == nil || before.UID != node.UID {
		r.seeRegistration(node)
	} else {
		r.seeUpdate(before, node)
	}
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
	if node.Capacity != before.Capacity {
		r.restarted = r.now.At
	}
	was, is := before.effect(r.want.Key()), node.effect(r.want.Key())
	// Others may remove their own taints, but not in the very write that changes nodeinit's.
	if was != is || before.effect(StatusKey) != node.effect(StatusKey) {
		lost := slices.DeleteFunc(without(before.Taints, node.Taints), func(taint string) bool {
			key, _, _ := strings.Cut(taint, ":")
			return key == r.want.Key() || key == StatusKey
		})
		if len(lost) > 0 {
			r.broke(NoHarm, "the write that changed nodeinit's taints dropped %v", lost)
		}
	}
	if was != "" && is == "" && node.Capacity < r.want.MaxPods {
		r.broke(TaintGoesLast, "the taint went while capacity was %d pods of %d", node.Capacity, r.want.MaxPods)
	}
	switch {
	case is == "NoSchedule":
		r.admitting = false
	case was == "NoSchedule": // Gone, or softened for a ramp.
		r.admitting = true
		r.requireHealth("the taint was lifted")
	}
}

func (r *replay) seePod(pod *Pod) {
	before, known := r.pods[pod.UID]
	if pod.Deleted {
		delete(r.pods, pod.UID)
		return
	}
	state := podState{Pod: pod}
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
	if len(missing) > 0 {
		slices.Sort(missing)
		r.broke(NoEarlyRelease, "%s while these were not Ready: %s", what, strings.Join(missing, ", "))
	}
}

func (r *replay) serviceReady(service string) bool {
	for _, pod := range r.pods {
		if pod.DaemonSet == service && (pod.Ready || r.isBlip(pod)) {
			return true
		}
	}
	return false
}

// isBlip reports whether a pod dipped at a kubelet restart, and looks ahead for the same containers to be Ready soon.
func (r *replay) isBlip(pod podState) bool {
	if after := pod.dipped.Sub(r.restarted); after < -blipLead || after > blipWindow || r.now.At.Sub(pod.dipped) > blipOverlooked {
		return false
	}
	if slices.ContainsFunc(r.want.Cuts, func(cut time.Time) bool { return cut.Sub(pod.dipped).Abs() <= blipOverlooked }) {
		return true
	}
	for _, later := range r.history[r.index:] {
		if later.Pod != nil && later.Pod.UID == pod.UID && later.Pod.Ready {
			return later.Pod.Containers == pod.Containers && later.At.Sub(pod.dipped) <= BlipLimit
		}
	}
	return false
}

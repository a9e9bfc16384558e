// Package health says of each thing that a node depends on whether it passes, fails or is unknown, and why.
//
// It is pure, and is the only package that knows when a status is stale: after a reboot the API server still
// shows the last boot, and a kubelet that has just restarted reports pods and devices wrongly for a while.
package health

import (
	"maps"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/decision/pods"
	"github.com/nodeinit/nodeinit/internal/decision/waits"
)

// Input is what to judge, and how.
type Input struct {
	// DaemonSets are those that target the node.
	DaemonSets []*appsv1.DaemonSet
	Checks     []config.Check
	// Released says that the node has been released. Checks then follow their interval and failureThreshold.
	Released bool
	// UsedBefore says that the machine has been released in some boot.
	UsedBefore bool
	// ReducedMaxPods is the highest reduced value that kubelet has had in this boot.
	ReducedMaxPods int
	// PlannedRestart says that nodeinit has restarted kubelet because everything passed.
	PlannedRestart bool
}

// State is what cannot be observed again. Its JSON is a stored format.
type State struct {
	// Checks has each check that is for this node, by name.
	Checks map[string]Check `json:"checks,omitempty"`
	// KubeletStarts are kubelet's latest starts, oldest first.
	KubeletStarts []observed.Instant `json:"kubeletStarts,omitempty"`
	// CapacitySince is when the Node first showed the running kubelet's maxPods.
	CapacitySince observed.Instant `json:"capacitySince,omitempty"`
	// ReadyContainers has the IDs of the containers whose pods were Ready before nodeinit restarted kubelet.
	ReadyContainers []string `json:"readyContainers,omitempty"`
	// Flaps has, by pod UID, when each of those pods was first seen not Ready after the restart.
	Flaps map[string]observed.Instant `json:"flaps,omitempty"`
	// Resources are the extended resources, and Drivers the DRA drivers, that the Node has had.
	Resources []corev1.ResourceName `json:"resources,omitempty"`
	Drivers   []string              `json:"drivers,omitempty"`
}

// AfterReboot keeps only which checks were failing.
func (s State) AfterReboot() (kept State) {
	for name, c := range s.Checks {
		if c.Failing {
			kept.Checks = with(kept.Checks, name, Check{Target: c.Target, Failing: true})
		}
	}
	return kept
}

// A Verdict is how one thing stands now. Its Reason is empty if it passes.
type Verdict struct {
	waits.Wait
	Outcome observed.Outcome
}

// Passes reports whether the outcome is a pass. An unknown outcome is not.
func (v Verdict) Passes() bool { return v.Outcome == observed.Pass }

func pass() Verdict                  { return Verdict{Outcome: observed.Pass} }
func fail(r waits.Reason) Verdict    { return Verdict{waits.Wait{Reason: r}, observed.Fail} }
func unknown(r waits.Reason) Verdict { return Verdict{waits.Wait{Reason: r}, observed.Unknown} }

func (v Verdict) about(id waits.ID) Verdict {
	v.For = id
	return v
}

// Verdicts has a verdict for each thing that the node depends on.
type Verdicts struct {
	Node Verdict
	// ShowsMaxPods says that the Node's pod capacity is the running kubelet's, and CapacitySince since when.
	ShowsMaxPods  bool
	CapacitySince observed.Instant
	// Sources are the verdicts on the lists of DaemonSets and pods. Unless both pass, DaemonSets is empty.
	Sources    []Verdict
	DaemonSets []DaemonSetVerdict
	Checks     []CheckVerdict
	// Images has a verdict for each required image.
	Images []Verdict
	// Devices has a verdict for each device that the Node has advertised, and DeviceNames has their names.
	Devices     []Verdict
	DeviceNames []string
}

// Evaluate judges the node as it was seen.
func Evaluate(cfg config.Config, seen *observed.State, in Input, prev State, clock *observed.Clock) (Verdicts, State) {
	e := &evaluation{cfg: cfg, seen: seen, in: in, state: prev, clock: clock, groups: pods.ByDaemonSet(seen.Pods)}
	e.noteKubeletStart()
	v := Verdicts{Node: e.node().about(waits.Node.ID()), ShowsMaxPods: e.showsMaxPods(), CapacitySince: e.noteCapacity()}
	v.Sources, v.DaemonSets = e.daemonSets()
	v.Checks, v.Images = e.checks(), e.images()
	v.Devices, v.DeviceNames = e.devices()
	e.noteReadyContainers()
	return v, e.state
}

type evaluation struct {
	cfg   config.Config
	seen  *observed.State
	in    Input
	state State
	clock *observed.Clock
	// groups has the pods of each DaemonSet.
	groups map[string][]*corev1.Pod
}

// with returns a copy of the map with the key added, unless it is there already. The original belongs to the caller's state.
func with[V any](m map[string]V, key string, value V) map[string]V {
	added := map[string]V{key: value}
	maps.Copy(added, m)
	return added
}

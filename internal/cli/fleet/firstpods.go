package fleet

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/decision/pods"
)

// A pod keeps only the time of its last change to Ready. So these figures use only the
// pods that have not changed since their node was new.

// firstMinutes is how long after its Node's creation a pod can have become Ready for the first time. A later time is taken for that of a flap.
const firstMinutes = 30 * time.Minute

// FirstWorkloads is how the first workloads of some nodes have fared. Its JSON is a public format.
type FirstWorkloads struct {
	// Times are from a Node's creation to its first workload Ready. Count is of the Nodes, of all of them, whose pods still show that.
	Times
	Nodes int `json:"nodes"`
	// StartedEarly of those Nodes' Workloads had started before the node's DaemonSets were Ready.
	Workloads    int `json:"workloads"`
	StartedEarly int `json:"startedEarly"`
}

// FirstPods gathers the timestamps of the nodes' pods.
type FirstPods struct {
	nodes  []Node
	byNode map[string]*firstPods
}

type firstPods struct {
	created   time.Time
	workloads []podTimes
	// servicesReady is when the last of the DaemonSets' pods was.
	servicesReady time.Time
}

type podTimes struct{ created, started, ready time.Time }

// NewFirstPods ignores the pods of other nodes.
func NewFirstPods(nodes []Node) *FirstPods {
	f := &FirstPods{nodes, map[string]*firstPods{}}
	for _, n := range nodes {
		f.byNode[n.Name] = &firstPods{created: n.Object.CreationTimestamp.Time}
	}
	return f
}

// Add takes a pod that is bound.
func (f *FirstPods) Add(pod *corev1.Pod) {
	node, times := f.byNode[pod.Spec.NodeName], podTimes{created: pod.CreationTimestamp.Time, ready: pods.ReadySince(pod)}
	if node == nil || !pods.Ready(pod) || times.ready.Before(node.created) || times.ready.Sub(node.created) > firstMinutes {
		return
	}
	for _, status := range pod.Status.ContainerStatuses {
		if status.RestartCount > 0 || status.State.Running == nil {
			return
		}
		if at := status.State.Running.StartedAt.Time; times.started.IsZero() || at.Before(times.started) {
			times.started = at
		}
	}
	switch key := pods.DaemonSet(pod); {
	case pods.Workload(pod):
		node.workloads = append(node.workloads, times)
	// A pod of a rollout, or of a DaemonSet that is newer than the node, was no part of its start.
	case key != "" && key != api.DaemonSet && times.created.Sub(node.created) < 5*time.Minute && times.ready.After(node.servicesReady):
		node.servicesReady = times.ready
	}
}

// SumUp sets the nodes that nodeinit has held beside the others. It counts only the workloads that were waiting while their node started.
func (f *FirstPods) SumUp() (sums []FirstWorkloads) {
	for _, held := range []bool{true, false} {
		var sum FirstWorkloads
		var seconds []float64
		for _, n := range f.nodes {
			if n.wasHeld() != held {
				continue
			}
			sum.Nodes++
			node := f.byNode[n.Name]
			waiting := slices.DeleteFunc(slices.Clone(node.workloads), func(p podTimes) bool { return p.created.After(cmp.Or(node.servicesReady, node.created)) })
			if len(waiting) == 0 {
				continue
			}
			first := slices.MinFunc(waiting, func(a, b podTimes) int { return a.ready.Compare(b.ready) })
			seconds, sum.Workloads = append(seconds, first.ready.Sub(node.created).Seconds()), sum.Workloads+len(waiting)
			for _, p := range waiting {
				if p.started.Before(node.servicesReady) {
					sum.StartedEarly++
				}
			}
		}
		if sum.Name = map[bool]string{true: "with nodeinit", false: "without nodeinit"}[held]; len(seconds) > 0 {
			sum.Times = percentiles(sum.Name, seconds)
		}
		if sum.Nodes > 0 {
			sums = append(sums, sum)
		}
	}
	return sums
}

// wasHeld is false for a node that got nodeinit later, or on which it only observes.
func (n Node) wasHeld() bool {
	return n.Phase != "" && !n.Observing && (n.Boot == nil || n.Boot.Cause != api.CauseAdopted)
}

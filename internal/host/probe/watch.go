package probe

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/decision/pods"
)

const (
	interval = 250 * time.Millisecond
	// fastInterval is the poll interval while a pod's container is not running yet.
	fastInterval = 100 * time.Millisecond
	// minPause is the shortest time between two attempts, so that a slow server is not kept busy.
	minPause = 50 * time.Millisecond
	// runtimeTimeout is how long a request to the runtime may take before the previous answer counts as stale.
	runtimeTimeout = time.Second
)

// A Container is one that the runtime is running.
type Container struct {
	ID, PodUID, Name, SandboxID string
	StartedAt                   time.Time
}

// Starts returns each container's start time on the boot clock, by container ID.
func Starts(containers []Container, now observed.Instant) map[string]observed.Instant {
	starts := make(map[string]observed.Instant, len(containers))
	for _, c := range containers {
		starts[c.ID] = max(now.Add(-time.Since(c.StartedAt)), 1)
	}
	return starts
}

// A Runtime lists the running containers. It knows of a container a second or two before the pod's status does.
type Runtime interface {
	// Containers lists the running containers.
	Containers(ctx context.Context) ([]Container, error)
	// SandboxIP is empty for a sandbox on the host's network.
	SandboxIP(ctx context.Context, sandboxID string) (string, error)
}

// A slot identifies a container in a pod's spec. Each restart of the container puts a new instance in the slot.
type slot struct {
	pod  types.UID
	name string
}

// A watch holds the Prober's state from the first followed pod until no pod is left. The watch is then dropped, so a late
// answer from the runtime changes nothing.
type watch struct {
	ctx  context.Context
	stop context.CancelFunc

	// running is the runtime's last successful answer. It is kept after a failed poll, so that a startup probe need not pass
	// twice. current is false after a failed poll. missing is true while some container is not running.
	running   map[slot][]Container
	current   bool
	missing   bool
	instances map[slot]*instance
}

func newWatch(ctx context.Context) *watch {
	ctx, stop := context.WithCancel(ctx)
	return &watch{ctx: ctx, stop: stop}
}

func (w *watch) serving(all []*corev1.Pod) map[types.UID][]string {
	if !w.current {
		return nil
	}
	serving := map[types.UID][]string{}
	for _, pod := range all {
		if ids := w.readyIDs(pod); len(ids) > 0 && pods.GatesOpen(pod) {
			serving[pod.UID] = ids
		}
	}
	return serving
}

// readyIDs returns the IDs of the pod's containers if all are ready and in the same sandbox. Two sandboxes mean that kubelet
// is replacing the pod's sandbox.
func (w *watch) readyIDs(pod *corev1.Pod) []string {
	var ids []string
	var sandbox string
	for i, spec := range longRunning(pod) {
		in := w.instances[slot{pod.UID, spec.Name}]
		if in == nil || !in.ready() || i > 0 && in.SandboxID != sandbox {
			return nil
		}
		ids, sandbox = append(ids, in.ID), in.SandboxID
	}
	slices.Sort(ids)
	return ids
}

func (p *Prober) poll(w *watch) {
	defer p.update(func() { w.current = false })
	for wait := time.Duration(0); sleep(w.ctx, wait); {
		began := time.Now()
		containers, err := p.list(w)
		pace := interval
		p.update(func() {
			if w.current = err == nil; w.current {
				w.running = bySlot(containers)
			}
		})
		p.mu.Lock()
		if w.missing {
			pace = fastInterval
		}
		p.mu.Unlock()
		wait = max(pace-time.Since(began), minPause)
	}
}

// list asks the runtime for its containers. At runtimeTimeout no pod counts as serving any more, even if the call has not
// returned.
func (p *Prober) list(w *watch) ([]Container, error) {
	p.mu.Lock()
	runtime := p.runtime
	p.mu.Unlock()
	ctx, cancel := context.WithTimeout(w.ctx, runtimeTimeout)
	defer cancel()
	inTime := context.AfterFunc(ctx, func() { p.update(func() { w.current = false }) })
	containers, err := runtime.Containers(ctx)
	if !inTime() {
		return nil, ctx.Err()
	}
	return containers, err
}

func bySlot(containers []Container) map[slot][]Container {
	slots := make(map[slot][]Container, len(containers))
	for _, c := range containers {
		at := slot{types.UID(c.PodUID), c.Name}
		slots[at] = append(slots[at], c)
	}
	return slots
}

// sleep waits, and returns false if ctx has ended.
func sleep(ctx context.Context, wait time.Duration) bool {
	select {
	case <-time.After(wait):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

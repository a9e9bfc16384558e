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
	// eagerInterval is the pace of the poll while a container is missing.
	eagerInterval = 100 * time.Millisecond
	// rest is the least time between two tries, so that a slow server is not kept busy.
	rest = 50 * time.Millisecond
	// runtimeTimeout is how long the runtime's last answer stands while it owes the next.
	runtimeTimeout = time.Second
)

// A Container is one that the runtime is running.
type Container struct {
	ID, PodUID, Name, SandboxID string
	StartedAt                   time.Time
}

// Starts has each container's start on the boot clock, by its ID.
func Starts(containers []Container, now observed.Instant) map[string]observed.Instant {
	starts := make(map[string]observed.Instant, len(containers))
	for _, c := range containers {
		starts[c.ID] = max(now.Add(-time.Since(c.StartedAt)), 1)
	}
	return starts
}

// A Runtime tells what runs, a second or two before a pod's status does.
type Runtime interface {
	// Containers lists the running containers.
	Containers(ctx context.Context) ([]Container, error)
	// SandboxIP is empty for a sandbox on the host's network.
	SandboxIP(ctx context.Context, sandboxID string) (string, error)
}

// A slot is a container of a pod's spec, which one instance after another fills.
type slot struct {
	pod  types.UID
	name string
}

// A watch is all that is learned from the first pod on, until there is none. A late answer goes to a watch that nobody reads.
type watch struct {
	ctx  context.Context
	stop context.CancelFunc

	// running outlasts a failed poll, so that a startup probe need not pass twice; current does not.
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

// readyIDs is empty unless all of the pod's containers are ready in one sandbox. With two, kubelet is replacing the pod's.
func (w *watch) readyIDs(pod *corev1.Pod) []string {
	var ids []string
	var sandbox string
	for i, spec := range lasting(pod) {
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
			pace = eagerInterval
		}
		p.mu.Unlock()
		wait = max(pace-time.Since(began), rest)
	}
}

// list ends all serving at its deadline, even if the runtime takes longer to give up.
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

// sleep reports whether ctx outlasted the wait.
func sleep(ctx context.Context, wait time.Duration) bool {
	select {
	case <-time.After(wait):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// Package probe runs pods' own startup and readiness probes as kubelet would, without waiting out their periods.
// It only ever opens connections: what would take running a command is left to kubelet.
package probe

import (
	"context"
	"maps"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodeinit/nodeinit/internal/decision/pods"
)

// A Prober probes the containers of the pods that it follows, and keeps which pods are serving.
type Prober struct {
	attempt func(context.Context, target) error
	changed func()

	mu      sync.Mutex
	runtime Runtime
	pods    []*corev1.Pod
	// watch is nil while there are no pods.
	watch   *watch
	serving map[types.UID][]string
}

// New returns a Prober with no pods yet. It calls changed, from any goroutine, whenever Serving changes.
func New(changed func()) *Prober {
	return &Prober{attempt: attempt, changed: changed}
}

// Follow starts and stops probes to fit the pods, which it keeps and only reads. They run until ctx ends at the latest.
func (p *Prober) Follow(ctx context.Context, runtime Runtime, latest []*corev1.Pod) {
	live := slices.DeleteFunc(slices.Clone(latest), func(pod *corev1.Pod) bool {
		return pod.DeletionTimestamp != nil || !pods.Active(pod)
	})
	p.update(func() {
		p.runtime, p.pods = runtime, live
		if p.watch != nil && (len(live) == 0 || p.watch.ctx.Err() != nil) {
			p.watch.stop()
			p.watch = nil
		}
		if p.watch == nil && len(live) > 0 {
			p.watch = newWatch(ctx)
			go p.poll(p.watch)
		}
	})
}

// Serving returns, for each pod that kubelet would call Ready if it probed now, the sorted ids of its containers.
func (p *Prober) Serving() map[types.UID][]string {
	p.mu.Lock()
	defer p.mu.Unlock()
	serving := make(map[types.UID][]string, len(p.serving))
	for uid, ids := range p.serving {
		serving[uid] = slices.Clone(ids)
	}
	return serving
}

// update makes a change under the lock, and draws all that follows from it.
func (p *Prober) update(change func()) {
	p.mu.Lock()
	change()
	var serving map[types.UID][]string
	if w := p.watch; w != nil && w.ctx.Err() == nil {
		p.reconcile(w)
		serving = w.serving(p.pods)
	}
	news := !maps.EqualFunc(serving, p.serving, slices.Equal)
	p.serving = serving
	p.mu.Unlock()
	if news {
		p.changed()
	}
}

// reconcile keeps one instance for each running container of a followed pod.
func (p *Prober) reconcile(w *watch) {
	kept := make(map[slot]*instance, len(w.instances))
	w.missing = false
	for _, pod := range p.pods {
		for _, spec := range lasting(pod) {
			at := slot{pod.UID, spec.Name}
			if len(w.running[at]) != 1 {
				w.missing = true
				continue
			}
			in := w.instances[at]
			if running := w.running[at][0]; in == nil || in.ID != running.ID {
				in = newInstance(w.ctx, running, spec)
				go p.run(in) // It reads the pod under the lock, so not before follow.
			}
			in.follow(pod)
			kept[at] = in
		}
	}
	for at, in := range w.instances {
		if kept[at] != in {
			in.stop()
		}
	}
	w.instances = kept
}

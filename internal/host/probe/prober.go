// Package probe runs pods' own startup and readiness probes as kubelet would, without waiting for their periods. It only
// opens connections. Probes that run a command are left to kubelet.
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

// A Prober probes the containers of the pods that it follows, and tracks which pods are serving.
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

// Follow starts and stops probes to match the pods. It keeps the pods, and does not modify them. All probes stop when ctx
// ends.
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

// update runs change with p.mu held, then starts and stops instances, and calls changed if the set of serving pods differs.
func (p *Prober) update(change func()) {
	p.mu.Lock()
	change()
	var serving map[types.UID][]string
	if w := p.watch; w != nil && w.ctx.Err() == nil {
		p.reconcile(w)
		serving = w.serving(p.pods)
	}
	differs := !maps.EqualFunc(serving, p.serving, slices.Equal)
	p.serving = serving
	p.mu.Unlock()
	if differs {
		p.changed()
	}
}

// reconcile keeps one instance for each running container of a followed pod.
func (p *Prober) reconcile(w *watch) {
	kept := make(map[slot]*instance, len(w.instances))
	w.missing = false
	for _, pod := range p.pods {
		for _, spec := range longRunning(pod) {
			at := slot{pod.UID, spec.Name}
			if len(w.running[at]) != 1 {
				w.missing = true
				continue
			}
			in := w.instances[at]
			if running := w.running[at][0]; in == nil || in.ID != running.ID {
				in = newInstance(w.ctx, running, spec)
				go p.run(in) // run reads in.pod only under p.mu, so not before follow has set it.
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

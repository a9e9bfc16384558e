package agent

import (
	"context"
	"time"

	"github.com/nodeinit/nodeinit/internal/decision/observed"
)

// previewLimit is how long Preview waits for the API server's first answers.
const previewLimit = 5 * time.Second

// Preview observes and decides, and neither saves nor applies. It runs no check, since one may be any program.
func (a *Agent) Preview(ctx context.Context) Turn {
	ctx, cancel := context.WithTimeout(ctx, previewLimit)
	defer cancel()
	a.saved, _ = a.Store.Load() // What is lost is marked so.
	a.previewing = true
	a.useFile(a.Config.Config)
	a.Kubelet.Watch(ctx, a.wake)
	for {
		t := a.decide(a.look(ctx))
		if a.cluster != nil {
			a.readObjects(t)
		}
		var unanswered observed.Source
		answered := t.Seen.NodeSource != unanswered &&
			(t.Seen.Node == nil || (t.Seen.PodSource != unanswered && (t.Seen.DaemonSetSource != unanswered || !t.Reads.DaemonSets || a.saved.Released())))
		if answered || a.sleep(ctx, nil) != nil {
			return t
		}
	}
}

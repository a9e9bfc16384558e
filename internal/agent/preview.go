package agent

import (
	"context"
	"time"

	"github.com/nodeinit/nodeinit/internal/gate"
)

// previewLimit is how long Preview waits for the API server's first answers.
const previewLimit = 5 * time.Second

// Preview observes and decides, and neither saves nor applies. It runs no check, since one may be any program.
func (a *Agent) Preview(ctx context.Context) (gate.Observed, gate.Desired) {
	ctx, cancel := context.WithTimeout(ctx, previewLimit)
	defer cancel()
	var err error
	if a.saved, err = a.Store.Load(); err != nil {
		a.saved = a.saved.AfterLoss()
	}
	a.Kubelet.Watch(ctx, a.wake)
	for {
		seen := a.observe(ctx)
		var unanswered gate.Source
		answered := seen.NodeSource != unanswered &&
			(seen.Node == nil || (seen.PodSource != unanswered && (seen.DaemonSetSource != unanswered || a.saved.Boot.Admitted)))
		if answered || a.sleep(ctx, nil) != nil {
			return seen, gate.Decide(a.Config.Config, seen, a.saved, a.Now())
		}
	}
}

package agent

import (
	"context"
	"path/filepath"
	"time"

	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/kube"
)

// Kubelet deletes the node's ResourceSlices when it starts. Few nodes have any, so they are watched only once there is a sign of a DRA driver.

// sliceListTimeout bounds what the list adds to a restart of kubelet.
const sliceListTimeout = time.Second

type resourceSlices struct {
	// view is nil until there is such a sign. drivers are those of the last list.
	view    *kube.View[*kube.ResourceSlice]
	drivers map[string]bool
	// listedFor is the restart before which they were last listed.
	listedFor restart
}

func (a *Agent) observeSlices(seen *observed.State) {
	s := &a.sources.slices
	if s.view == nil {
		// That is where Kubernetes' library for drivers puts its socket.
		sockets, _ := filepath.Glob(filepath.Join(a.Kubelet.Seen().Process.Settings.RootDir, "plugins/*/dra*.sock"))
		if len(sockets)+len(s.drivers)+len(a.saved.Health.Drivers) == 0 {
			seen.DriverSource.Current = true
			return
		}
		s.view = a.sources.client.WatchResourceSlices(a.sources.listing, a.wake)
	}
	published := s.view.Seen()
	if seen.Drivers, seen.DriverSource = kube.Drivers(published.Items), source(published); !published.Current && len(published.Items) == 0 {
		seen.Drivers = s.drivers
	}
}

// slicesFoundBefore lists them before a restart. If there are some, the decision must hear of them first.
func (a *Agent) slicesFoundBefore(ctx context.Context, next restart, t Turn) bool {
	s := &a.sources.slices
	// Until the Node is known to be new, and once someone has removed the taint, nothing may delay the restart.
	if a.sources.daemonSets == nil || s.view != nil || s.listedFor == next || !t.Next.Startup.NodeKnown || t.Next.Released() {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, sliceListTimeout)
	defer cancel()
	found, err := a.sources.client.ResourceSlices(ctx)
	if s.listedFor, s.drivers = next, kube.Drivers(found); err != nil {
		a.Log.Warn("the release may not wait for DRA drivers", "err", err)
	}
	return len(found) > 0
}

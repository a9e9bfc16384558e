package agent

import (
	"context"
	"path/filepath"
	"time"

	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/kube"
)

// Kubelet deletes the node's ResourceSlices when it starts, so the release waits for DRA drivers to publish them again.
// Few nodes have any, so they are watched only once there is a sign of a driver.

// sliceListTimeout bounds the delay that the list adds to a restart of kubelet.
const sliceListTimeout = time.Second

type resourceSlices struct {
	// hasDriver says that there is such a sign. view is nil until the watch has been started.
	hasDriver bool
	view      *kube.View[*kube.ResourceSlice]
	stop      context.CancelFunc
	// drivers are those that were listed before the restart listedFor.
	drivers   map[string]bool
	listedFor restart
}

func (a *Agent) observeSlices(seen *observed.State, kubeletRoot string) {
	s := &a.cluster.slices
	if !s.hasDriver {
		// Kubernetes' library for DRA drivers puts its socket there.
		sockets, _ := filepath.Glob(filepath.Join(kubeletRoot, "plugins/*/dra*.sock"))
		s.hasDriver = len(sockets)+len(s.drivers)+len(a.saved.Health.Drivers) > 0
	}
	seen.Drivers, seen.DriverSource.Current = s.drivers, !s.hasDriver
	if s.view != nil {
		published := s.view.Seen()
		if seen.DriverSource = source(published); published.Current || len(published.Items) > 0 {
			seen.Drivers = kube.Drivers(published.Items)
		}
	}
}

func (a *Agent) watchSlices(t Turn) {
	switch s := &a.cluster.slices; {
	case !t.Reads.DaemonSets:
		if s.view != nil {
			s.stop()
		}
		*s = resourceSlices{}
	case s.hasDriver && s.view == nil:
		var ctx context.Context
		ctx, s.stop = context.WithCancel(a.cluster.ctx)
		s.view = a.cluster.client.WatchResourceSlices(ctx, a.wake)
	}
}

// findsSlicesBefore lists the ResourceSlices once before a restart of kubelet. If there are some, a decision must save their drivers first.
func (a *Agent) findsSlicesBefore(ctx context.Context, next restart, t Turn) bool {
	// Until the Node is known to be new, and once someone has removed the taint, nothing may delay the restart.
	if a.cluster == nil || !t.Next.Startup.NodeKnown || t.Next.Released() {
		return false
	}
	s := &a.cluster.slices
	if s.hasDriver || s.listedFor == next {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, sliceListTimeout)
	defer cancel()
	found, err := a.cluster.client.ResourceSlices(ctx)
	if s.listedFor, s.drivers = next, kube.Drivers(found); err != nil {
		a.Log.Warn("the release may not wait for DRA drivers", "err", err)
	}
	return len(found) > 0
}

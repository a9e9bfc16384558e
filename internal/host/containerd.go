package host

import (
	"context"
	"os"

	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/platform"
)

const containerdUnit = "containerd.service"

// StartContainerd enqueues containerd's start.
func (k *Kubelet) StartContainerd(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, systemdTimeout)
	defer cancel()
	return k.manager.Start(ctx, containerdUnit)
}

func (k *Kubelet) containerd(ctx context.Context, platforms platform.Set) (c observed.Containerd) {
	// The directory outlives containerd, so containerd has run in this boot. If someone has stopped it, nodeinit must not
	// start it again.
	if _, err := os.Stat("/run/containerd"); err == nil {
		return c
	}
	unit, err := k.manager.State(ctx, containerdUnit)
	if c.Idle = err == nil && unit.Loaded && unit.Active == "inactive" && !unit.HasJob && !unit.NeedsReload; c.Idle {
		c.Final, c.NotFinal = platforms.ContainerdFinal(os.DirFS("/"))
	}
	return c
}

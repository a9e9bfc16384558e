package host

import (
	"bytes"
	"context"
	"os"
	"path/filepath"

	"github.com/nodeinit/nodeinit/internal/agent/state"
	"github.com/nodeinit/nodeinit/internal/platform"
)

func awaitedPath(store state.Store) string { return filepath.Join(store.RunDir, "awaited") }

// NoteAwaited is for a command that waits for the node's release. If user data runs it,
// that will not finish before kubelet has started, so kubelet's start must not wait for it.
func NoteAwaited(store state.Store) error {
	cgroups, _ := os.ReadFile("/proc/self/cgroup") // Without it, this is no unit's process.
	for _, p := range platform.Provisioners() {
		if bytes.Contains(cgroups, []byte(p.Cgroup)) {
			return state.WriteFile(awaitedPath(store), nil, 0o644)
		}
	}
	return nil
}

// provisioner names the one that is running or yet to run in this boot, if any.
func (k *Kubelet) provisioner(ctx context.Context) string {
	if _, err := os.Stat(awaitedPath(k.store)); err == nil {
		return ""
	}
	for _, p := range platform.Provisioners() {
		if unit, err := k.manager.State(ctx, p.Unit); err != nil || unit.HasJob {
			return p.Name
		}
	}
	return ""
}

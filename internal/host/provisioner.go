package host

import (
	"bytes"
	"context"
	"os"
	"path/filepath"

	"github.com/nodeinit/nodeinit/internal/platform"
	"github.com/nodeinit/nodeinit/internal/state"
)

func awaitedPath(store state.Store) string { return filepath.Join(store.RunDir, "awaited") }

// NoteAwaited is called by a command that waits for the node's release. If user data runs that command, the user data cannot
// finish before kubelet has started. NoteAwaited then leaves a file that tells the agent to start kubelet without waiting
// for the user data.
func NoteAwaited(store state.Store) error {
	cgroups, _ := os.ReadFile("/proc/self/cgroup") // If the file is unreadable, no provisioner matches.
	for _, p := range platform.Provisioners() {
		if bytes.Contains(cgroups, []byte(p.Cgroup)) {
			return state.WriteFile(awaitedPath(store), nil, 0o644)
		}
	}
	return nil
}

// provisioner returns the name of the provisioner, such as cloud-init, that is running or has yet to run in this boot, or
// "".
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

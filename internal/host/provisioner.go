package host

import (
	"bytes"
	"context"
	"os"
	"path/filepath"

	"github.com/nodeinit/nodeinit/internal/agent/state"
)

// provisioners run the machine's user data, which may write kubelet's settings until they have finished.
var provisioners = []struct {
	name, unit string
	// cgroup starts the names of the units under which the user data itself runs.
	cgroup string
}{
	{"cloud-init", "cloud-final.service", "/cloud-"},
	{"the startup script", "google-startup-scripts.service", "/google-startup-scripts"},
}

func awaitedPath(store state.Store) string { return filepath.Join(store.RunDir, "awaited") }

// NoteAwaited is for a command that waits for the node's release. If user data runs it,
// that will not finish before kubelet has started, so kubelet's start must not wait for it.
func NoteAwaited(store state.Store) error {
	cgroups, _ := os.ReadFile("/proc/self/cgroup") // Without it, this is no unit's process.
	for _, p := range provisioners {
		if bytes.Contains(cgroups, []byte(p.cgroup)) {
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
	for _, p := range provisioners {
		if unit, err := k.systemd.State(ctx, p.unit); err != nil || unit.HasJob {
			return p.name
		}
	}
	return ""
}

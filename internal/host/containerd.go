package host

import (
	"cmp"
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/nodeinit/nodeinit/internal/decision/observed"
)

const containerdUnit = "containerd.service"

// StartContainerd enqueues containerd's start.
func (k *Kubelet) StartContainerd(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, systemdTimeout)
	defer cancel()
	return k.systemd.Start(ctx, containerdUnit)
}

func (k *Kubelet) containerd(ctx context.Context, bootstrapper string) (c observed.Containerd) {
	// The directory stays when containerd stops, and whoever has stopped it must be able to rely on that.
	if _, err := os.Stat("/run/containerd"); err == nil {
		return c
	}
	unit, err := k.systemd.State(ctx, containerdUnit)
	if c.Idle = err == nil && unit.Loaded && unit.Active == "inactive" && !unit.HasJob && !unit.NeedsReload; c.Idle && bootstrapper == "nodeadm" {
		c.Final, c.NotFinal = finalUnderNodeadm("/")
	}
	return c
}

// finalUnderNodeadm goes by the NodeConfig that nodeadm saves once it has written containerd's config, which is before cloud-init runs.
func finalUnderNodeadm(root string) (final bool, whyNot string) {
	var saved struct {
		Spec struct {
			FeatureGates map[string]bool
			Instance     struct {
				LocalStorage struct {
					Strategy       string
					DisabledMounts []string
				}
			}
		}
	}
	if text, err := os.ReadFile(filepath.Join(root, "/run/eks/nodeadm/config.json")); err != nil || json.Unmarshal(text, &saved) != nil {
		return false, ""
	}
	glob := func(pattern string) []string {
		paths, _ := filepath.Glob(filepath.Join(root, pattern)) // The patterns are valid.
		return paths
	}
	switch disks := saved.Spec.Instance.LocalStorage; {
	// It copies all that has been pulled, and only then starts kubelet.
	case strings.HasPrefix(disks.Strategy, "RAID") && !slices.Contains(disks.DisabledMounts, "Containerd") && len(glob("/dev/disk/by-id/*NVMe_Instance_Storage_*")) > 0:
		return false, "nodeadm will move containerd's directory to the instance store"
	// It gives up the join if its import of the sandbox image meets a containerd that is restarting.
	case saved.Spec.FeatureGates["FastImagePull"]:
		return false, "the NodeConfig has FastImagePull"
	case len(glob("/etc/eks/nodeadm.d/*")) > 0:
		return false, "/etc/eks/nodeadm.d may change containerd's config"
	}
	if script := pendingScript(glob); script != "" {
		return false, strings.TrimPrefix(script, strings.TrimSuffix(root, "/")) + " runs before nodeadm starts containerd, and may move its directory or change its config"
	}
	return true, ""
}

// pendingScript returns a file from which cloud-init may still run something. What that does cannot be known, since it can download more.
func pendingScript(glob func(string) []string) string {
	const cloud = "/var/lib/cloud/"
	for _, path := range slices.Concat(glob(cloud+"instance/scripts/*"), glob(cloud+"instance/scripts/*/*"), glob(cloud+"scripts/*/*")) {
		if info, err := os.Stat(path); err != nil || !info.IsDir() {
			return path
		}
	}
	// Nearly any key of user data or vendor data can run a program or mount a disk. The image's own config always has keys, so there only runcmd counts.
	return cmp.Or(
		firstMatch(`(?m)^["\w]`, glob(cloud+"instance/*cloud-config.txt")),
		firstMatch(`(?m)^runcmd:`, slices.Concat(glob("/etc/cloud/cloud.cfg"), glob("/etc/cloud/cloud.cfg.d/*.cfg"))),
	)
}

func firstMatch(pattern string, paths []string) string {
	for _, path := range paths {
		if text, err := os.ReadFile(path); err != nil || regexp.MustCompile(pattern).Match(text) {
			return path
		}
	}
	return ""
}

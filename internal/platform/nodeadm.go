package platform

import (
	"cmp"
	"encoding/json"
	"io/fs"
	"regexp"
	"slices"
	"strings"
)

var nodeadm = platform{
	id: Nodeadm, name: "nodeadm", startsKubelet: true, containerdFinal: finalUnderNodeadm,
	files: []file{{path: "etc/systemd/system/nodeadm-run.service"}, {path: "usr/bin/nodeadm"}, {path: "usr/local/bin/nodeadm"}},
}

// finalUnderNodeadm reports whether nodeadm has finished with containerd's config and disk. It reads the NodeConfig that
// nodeadm saves after writing containerd's config, which happens before cloud-init runs.
func finalUnderNodeadm(root fs.FS) (final bool, whyNot string) {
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
	if text, err := fs.ReadFile(root, "run/eks/nodeadm/config.json"); err != nil || json.Unmarshal(text, &saved) != nil {
		return false, ""
	}
	switch disks := saved.Spec.Instance.LocalStorage; {
	// nodeadm would copy every image that has been pulled to the instance store before it starts kubelet.
	case strings.HasPrefix(disks.Strategy, "RAID") && !slices.Contains(disks.DisabledMounts, "Containerd") && len(glob(root, "dev/disk/by-id/*NVMe_Instance_Storage_*")) > 0:
		return false, "nodeadm will move containerd's directory to the instance store"
	// nodeadm gives up the join if containerd is restarting while nodeadm imports the sandbox image.
	case saved.Spec.FeatureGates["FastImagePull"]:
		return false, "the NodeConfig has FastImagePull"
	case len(glob(root, "etc/eks/nodeadm.d/*")) > 0:
		return false, "/etc/eks/nodeadm.d may change containerd's config"
	}
	if script := pendingScript(root); script != "" {
		return false, "/" + script + " runs before nodeadm starts containerd, and may move its directory or change its config"
	}
	return true, ""
}

// pendingScript returns a file from which cloud-init may still run something, or "". The file's content cannot show that it
// is harmless, because a script can download more code.
func pendingScript(root fs.FS) string {
	const cloud = "var/lib/cloud/"
	for _, path := range slices.Concat(glob(root, cloud+"instance/scripts/*"), glob(root, cloud+"instance/scripts/*/*"), glob(root, cloud+"scripts/*/*")) {
		if info, err := fs.Stat(root, path); err != nil || !info.IsDir() {
			return path
		}
	}
	// Nearly any key in user data or vendor data can run a program or mount a disk. The image's own cloud-init config always
	// has keys, so only runcmd counts there.
	return cmp.Or(
		firstMatch(root, `(?m)^["\w]`, glob(root, cloud+"instance/*cloud-config.txt")),
		firstMatch(root, `(?m)^runcmd:`, slices.Concat(glob(root, "etc/cloud/cloud.cfg"), glob(root, "etc/cloud/cloud.cfg.d/*.cfg"))),
	)
}

func firstMatch(root fs.FS, pattern string, paths []string) string {
	for _, path := range paths {
		if text, err := fs.ReadFile(root, path); err != nil || regexp.MustCompile(pattern).Match(text) {
			return path
		}
	}
	return ""
}

func glob(root fs.FS, pattern string) []string {
	paths, _ := fs.Glob(root, pattern) // The patterns are valid.
	return paths
}

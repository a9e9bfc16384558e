package kubelet

import (
	"os"
	"path/filepath"
	"strings"
)

// Bootstrapper names the program on this machine that will configure and start
// kubelet: "nodeadm", "kops", "AKS", or "" if there is none that nodeinit knows.
func Bootstrapper(root string) string {
	for _, sign := range []struct{ name, path string }{
		{"nodeadm", "/etc/systemd/system/nodeadm-run.service"},
		{"nodeadm", "/usr/bin/nodeadm"},
		{"nodeadm", "/usr/local/bin/nodeadm"},
		{"kops", "/opt/kops"},
		{"kops", "/etc/systemd/system/kops-configuration.service"},
		{"kops", "/lib/systemd/system/kops-configuration.service"},
		{"kops", "/usr/lib/systemd/system/kops-configuration.service"},
		{"AKS", "/opt/azure/containers"},
		{"AKS", "/etc/systemd/system/aks-node-controller.service"},
	} {
		if _, err := os.Lstat(filepath.Join(root, sign.path)); err == nil {
			return sign.name
		}
	}
	return ""
}

// EC2 reports whether the machine's files show an EC2 instance. It asks no metadata service.
func EC2(root string) bool {
	for _, sign := range []struct{ path, prefix string }{
		{"/sys/class/dmi/id/sys_vendor", "amazon ec2"},
		// Instances on Xen have no vendor of their own.
		{"/sys/hypervisor/uuid", "ec2"},
		{"/run/cloud-init/cloud-id", "aws"},
	} {
		// A file that cannot be read is no sign.
		if text, _ := os.ReadFile(filepath.Join(root, sign.path)); strings.HasPrefix(strings.ToLower(string(text)), sign.prefix) {
			return true
		}
	}
	_, err := os.Stat(filepath.Join(root, "/etc/eks"))
	return err == nil || Bootstrapper(root) == "nodeadm"
}

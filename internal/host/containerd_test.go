package host

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestWhenContainerdIsFinalUnderNodeadm(t *testing.T) {
	const saved, disk, script = "run/eks/nodeadm/config.json", "dev/disk/by-id/nvme-Amazon_EC2_NVMe_Instance_Storage_1", "var/lib/cloud/instance/scripts/part-002"
	const userData = "var/lib/cloud/instance/cloud-config.txt"
	storage := func(keys string) string { return `{"spec": {"instance": {"localStorage": {` + keys + `}}}}` }
	for name, c := range map[string]struct {
		files  map[string]string
		final  bool
		whyNot string
	}{
		"before nodeadm":      {},
		"half written":        {files: map[string]string{saved: `{"spec`}},
		"no script":           {files: map[string]string{saved: "{}", userData: "#cloud-config\n\n# from 1 files\n---\n{}\n...\n", "etc/cloud/cloud.cfg": "users: []"}, final: true},
		"RAID":                {files: map[string]string{saved: storage(`"strategy": "RAID0"`), disk: ""}, whyNot: "instance store"},
		"RAID with no disk":   {files: map[string]string{saved: storage(`"strategy": "RAID10"`)}, final: true},
		"RAID for the others": {files: map[string]string{saved: storage(`"strategy": "RAID0", "disabledMounts": ["Containerd"]`), disk: ""}, final: true},
		"SOCI":                {files: map[string]string{saved: `{"spec": {"featureGates": {"FastImagePull": true}}}`}, whyNot: "FastImagePull"},
		"a drop-in":           {files: map[string]string{saved: "{}", "etc/eks/nodeadm.d/a.yaml": ""}, whyNot: "nodeadm.d"},
		"any script":          {files: map[string]string{saved: "{}", script: "curl -fsS https://example.com/setup | sh"}, whyNot: "/" + script + " runs before"},
		"the vendor's":        {files: map[string]string{saved: "{}", "var/lib/cloud/instance/scripts/vendor/a": ""}, whyNot: "vendor/a"},
		"the image's":         {files: map[string]string{saved: "{}", "var/lib/cloud/scripts/per-boot/a": ""}, whyNot: "per-boot/a"},
		"its runcmd":          {files: map[string]string{saved: "{}", "etc/cloud/cloud.cfg.d/site.cfg": "runcmd: [a]"}, whyNot: "site.cfg"},
		"a package":           {files: map[string]string{saved: "{}", userData: "#cloud-config\npackages: [a]"}, whyNot: "cloud-config.txt"},
	} {
		root := t.TempDir()
		for path, text := range c.files {
			if err := os.MkdirAll(filepath.Dir(filepath.Join(root, path)), 0o755); err != nil {
				t.Fatal(err)
			}
			if err := os.WriteFile(filepath.Join(root, path), []byte(text), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		if final, whyNot := finalUnderNodeadm(root); final != c.final || !strings.Contains(whyNot, c.whyNot) || (whyNot == "") != (c.whyNot == "") {
			t.Errorf("%s: got %t and %q", name, final, whyNot)
		}
	}
}

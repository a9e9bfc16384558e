package platform

import (
	"strings"
	"testing"
	"testing/fstest"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestSignsOnTheMachine(t *testing.T) {
	for _, c := range []struct {
		path, content string
		want          Set
		bootstrapper  string
	}{
		{"sys/class/dmi/id/sys_vendor", "Amazon EC2\n", EC2, ""},
		{"sys/class/dmi/id/sys_vendor", "Google\n", 0, ""},
		{"sys/hypervisor/uuid", "EC2E1916-9099-7CAF-FD21-012345ABCDEF\n", EC2, ""},
		{"run/cloud-init/cloud-id", "aws-china\n", EC2, ""},
		{"run/cloud-init/cloud-id", "azure\n", 0, ""},
		{"etc/eks/bootstrap.sh", "", EC2, ""},
		{"usr/bin/nodeadm", "", EC2 | Nodeadm, "nodeadm"},
		{"lib/systemd/system/kops-configuration.service", "", Kops, "kops"},
		{"opt/azure/containers/provision.sh", "", AKS, "AKS"},
		{"usr/bin/kubeadm", "", 0, ""},
	} {
		if got := OfMachine(fstest.MapFS{c.path: {Data: []byte(c.content)}}); got != c.want || got.Bootstrapper() != c.bootstrapper {
			t.Errorf("%+v: got %b and %q", c, got, got.Bootstrapper())
		}
	}
}

func TestSignsOnTheNode(t *testing.T) {
	for label, want := range map[string]Set{
		"karpenter.sh/nodepool": Karpenter, "karpenter.sh/controller": 0, "eks.amazonaws.com/nodegroup": EC2, "topology.k8s.aws/zone-id": EC2, "pool": 0,
	} {
		if got := OfNode(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{label: "a"}}}); got != want {
			t.Errorf("%s: got %b, want %b", label, got, want)
		}
	}
	spec := corev1.NodeSpec{ProviderID: "aws:///zone/i-1", Taints: []corev1.Taint{{Key: KarpenterTaint}}}
	if got := OfNode(&corev1.Node{Spec: spec}); got != Karpenter|EC2 {
		t.Errorf("%+v: got %b", spec, got)
	}
}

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
		root := fstest.MapFS{}
		for path, text := range c.files {
			root[path] = &fstest.MapFile{Data: []byte(text)}
		}
		if final, whyNot := Nodeadm.ContainerdFinal(root); final != c.final || !strings.Contains(whyNot, c.whyNot) || (whyNot == "") != (c.whyNot == "") {
			t.Errorf("%s: got %t and %q", name, final, whyNot)
		}
	}
}

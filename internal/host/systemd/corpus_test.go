package systemd

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nodeinit/nodeinit/internal/host/kubelet"
	"github.com/nodeinit/nodeinit/internal/host/systemd/syntax"
)

// TestCorpus reads the distributions' own files, from unit to settings.
func TestCorpus(t *testing.T) {
	corpus := os.Getenv("NODEINIT_CORPUS")
	if corpus == "" {
		t.Skip("NODEINIT_CORPUS is not set")
	}
	from := func(name string) string {
		data, err := os.ReadFile(filepath.Join(corpus, "kubelet", name))
		must(t, err)
		return string(data)
	}
	const (
		unit    = lib + "kubelet.service"
		kubeadm = unit + ".d/10-kubeadm.conf"
		taint   = "--register-with-taints=a=b:NoSchedule"
	)
	for _, tt := range []struct {
		name  string
		files files // what a bootstrapper writes at boot is made up here
		want  string
	}{
		{"kubeadm deb", files{
			unit: from("kubeadm-deb/kubelet.service"), kubeadm: from("kubeadm-deb/10-kubeadm.conf"),
			"/var/lib/kubelet/config.yaml": "maxPods: 70", "/var/lib/kubelet/kubeadm-flags.env": `KUBELET_KUBEADM_ARGS="` + taint + `"`,
		}, "pods=70 taints=1 kubeconfig=/etc/kubernetes/kubelet.conf gc=85"},
		{"kubeadm rpm", files{
			unit: from("kubeadm-rpm/kubelet.service"), kubeadm: from("kubeadm-rpm/10-kubeadm.conf"), "/etc/sysconfig/kubelet": from("kubeadm-rpm/kubelet.env"),
			"/var/lib/kubelet/config.yaml": "maxPods: 70", unit + ".d/20.conf": section("Environment=KUBELET_EXTRA_ARGS=--max-pods=1"),
		}, "pods=70 taints=0 kubeconfig=/etc/kubernetes/kubelet.conf gc=85"},
		{"kind", files{
			unit: from("kind/kubelet.service"), kubeadm: from("kind/10-kubeadm.conf"), "/etc/default/kubelet": from("kind/kubelet"),
			"/var/lib/kubelet/config.yaml": "imageGCHighThresholdPercent: 100",
		}, "pods=110 taints=0 kubeconfig=/etc/kubernetes/kubelet.conf gc=100"},
		{"EKS AL2", files{
			unit: from("eks-al2/kubelet-containerd.service"), "/etc/kubernetes/kubelet/kubelet-config.json": from("eks-al2/kubelet-config.json"),
			unit + ".d/30.conf": section("Environment='KUBELET_EXTRA_ARGS=--max-pods=29 " + taint + "'"),
		}, "pods=29 taints=1 kubeconfig=/var/lib/kubelet/kubeconfig gc=85 providers=/etc/eks/image-credential-provider"},
		{"EKS AL2023", files{
			unit: from("eks-al2023/kubelet.service"), "/k/config.json": from("eks-al2023/expected-kubelet-config.json"),
			"/k/d/40.conf":                 from("eks-al2023/expected-kubelet-config-drop-in.json"),
			"/etc/eks/kubelet/environment": "NODEADM_KUBELET_ARGS=--config=/k/config.json --config-dir=/k/d --kubeconfig=/k/kubeconfig",
		}, "pods=58 taints=0 kubeconfig=/k/kubeconfig gc=85"},
		{"EKS AL2023 with maxPods in a drop-in", files{
			unit: from("eks-al2023/kubelet.service"), "/k/config.json": from("eks-al2023/expected-kubelet-config.json"),
			"/k/d/40.conf":                 from("eks-al2023/expected-dropin.json"),
			"/etc/eks/kubelet/environment": "NODEADM_KUBELET_ARGS=--config=/k/config.json --config-dir=/k/d",
		}, "pods=1 taints=0 kubeconfig= gc=85"},
		{"kops", files{
			unit: from("kops/extracted/kubelet.service"), "/etc/sysconfig/kubelet": from("kops/extracted/sysconfig-kubelet"),
			"/var/lib/kubelet/kubelet.conf": from("kops/extracted/kubelet.conf"),
		}, "pods=110 taints=0 kubeconfig=/var/lib/kubelet/kubeconfig gc=85 providers=/usr/local/bin static=/etc/kubernetes/manifests"},
		{"AKS", files{
			unit: from("aks/kubelet.service"), "/etc/default/kubeletconfig.json": from("aks/extracted/kubeletconfig.json"),
			"/etc/default/kubelet": "KUBELET_FLAGS=" + taint + "\nKUBELET_NODE_LABELS=pool=a\nKUBELET_CONFIG_FILE_FLAGS=--config /etc/default/kubeletconfig.json",
		}, "pods=110 taints=1 kubeconfig= gc=90 static=/etc/kubernetes/manifests pool=a"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			_, err := dropInFor(t, tt.files)
			must(t, err)
			root := newRoot(t, tt.files)
			argv, err := command(root, "kubelet.service")
			must(t, err)
			for i := range argv { // move each path below the root
				if at := strings.Index("="+argv[i], "=/"); at >= 0 {
					argv[i] = argv[i][:at] + root + argv[i][at:]
				}
			}
			s, err := kubelet.Resolve(argv)
			must(t, err)
			got := fmt.Sprintf("pods=%d taints=%d kubeconfig=%s gc=%d", s.MaxPods, len(s.Taints), s.Kubeconfig, s.ImageGCHighPercent)
			for _, extra := range [][2]string{{"providers", s.CredentialProviderBinDir}, {"static", s.StaticPodPath}, {"pool", s.Labels["pool"]}} {
				if extra[1] != "" {
					got += " " + extra[0] + "=" + extra[1]
				}
			}
			if got = strings.ReplaceAll(got, root, ""); got != tt.want {
				t.Errorf("got  %s\nwant %s", got, tt.want)
			}
			var before []string
			for _, setting := range syntax.Settings(tt.files[unit]) {
				if setting.Key == "ExecStartPre" {
					before = append(before, strings.TrimPrefix(setting.Value, "-"))
				}
			}
			// Only AKS runs scripts there.
			if effect := ownEffect(map[string]any{"ExecStartPre": commandProperty(before...)}); (effect != "") != (tt.name == "AKS") {
				t.Errorf("a restart would %q", effect)
			}
			if strings.Contains(strings.Join(s.Missing, " "), ".json") {
				t.Errorf("a config was not found: %v", s.Missing)
			}
		})
	}
}

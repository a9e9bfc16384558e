package lab

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const bootstrapToken = "lablab.onlyinsidethelab"

// PrepareKubeadmJoin publishes what kubeadm init would have, and returns the command that joins a node.
func (c *Cluster) PrepareKubeadmJoin(ctx context.Context, kubeletConfig string) ([]string, error) {
	settings, settingsErr := os.ReadFile(filepath.Join(c.dir, "kubeadm.yaml"))
	info, infoErr := c.Kubectl(ctx, "config", "view", "--raw", "--output=jsonpath={.clusters[0].cluster}")
	if err := errors.Join(settingsErr, infoErr); err != nil {
		return nil, err
	}
	_, cluster, _ := strings.Cut(string(settings), "---\n")
	// The path is this machine's, where a node would then look for its own certificates.
	cluster = strings.Replace(cluster, filepath.Join(c.dir, "pki"), "/etc/kubernetes/pki", 1)
	const system, public = "--namespace=" + metav1.NamespaceSystem, "--namespace=" + metav1.NamespacePublic
	for _, args := range [][]string{
		{system, "configmap", "kubeadm-config", "--from-literal=ClusterConfiguration=" + cluster},
		{system, "configmap", "kubelet-config", "--from-literal=kubelet=" + kubeletConfig},
		{public, "configmap", "cluster-info", "--from-literal=kubeconfig=apiVersion: v1\nkind: Config\nclusters: [{name: '', cluster: " + info + "}]\n"},
		{"clusterrole", "lab-kubeadm", "--verb=get", "--resource=configmaps,nodes"},
		{"clusterrolebinding", "lab-kubeadm", "--clusterrole=lab-kubeadm", "--group=system:bootstrappers"},
		{public, "rolebinding", "lab-kubeadm", "--clusterrole=lab-kubeadm", "--user=system:anonymous"},
	} {
		if _, err := c.Kubectl(ctx, append([]string{"create"}, args...)...); err != nil {
			return nil, err
		}
	}
	// The checks are of the real machine's kernel, which is not the lab's to set up.
	return []string{
		"kubeadm", "join", ControlPlaneIP + ":6443", "--token=" + bootstrapToken,
		"--discovery-token-unsafe-skip-ca-verification", "--ignore-preflight-errors=all",
	}, nil
}

// UserKubeconfig returns credentials for a user in a group.
func (c *Cluster) UserKubeconfig(ctx context.Context, user, group string) (string, error) {
	return c.run(ctx, "", "kubeadm", "kubeconfig", "user", "--config=kubeadm.yaml", "--client-name="+user, "--org="+group)
}

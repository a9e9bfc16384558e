package scheduling

import (
	"cmp"
	"maps"
	"runtime"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Kubelet still sets these, and older manifests select on them.
const (
	betaOSLabel   = "beta.kubernetes.io/os"
	betaArchLabel = "beta.kubernetes.io/arch"
)

// Node is the Node that a kubelet with these settings would register: Linux on this architecture,
// unless the labels say otherwise.
func Node(name string, labels map[string]string, taints []corev1.Taint) *corev1.Node {
	os := cmp.Or(labels[corev1.LabelOSStable], labels[betaOSLabel], string(corev1.Linux))
	arch := cmp.Or(labels[corev1.LabelArchStable], labels[betaArchLabel], runtime.GOARCH)
	all := map[string]string{
		corev1.LabelOSStable: os, betaOSLabel: os,
		corev1.LabelArchStable: arch, betaArchLabel: arch,
		corev1.LabelHostname: name,
	}
	maps.Copy(all, labels)
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: all},
		Spec:       corev1.NodeSpec{Taints: slices.Clone(taints)},
	}
}

func osOf(node *corev1.Node) corev1.OSName {
	return cmp.Or(corev1.OSName(node.Labels[corev1.LabelOSStable]), corev1.Linux)
}

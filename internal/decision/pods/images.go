package pods

import (
	_ "crypto/sha256" // The reference parser accepts only digests whose hash is linked in.
	_ "crypto/sha512"
	"fmt"
	"slices"

	"github.com/distribution/reference"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/input"
)

// Images lists what kubelet would pull for a pod, as written, in the order in
// which it needs them.
func Images(spec *corev1.PodSpec) []string {
	var images []string
	seen := map[string]bool{}
	for _, c := range ImageUsers(spec) {
		if c.Image != "" && c.ImagePullPolicy != corev1.PullNever && !seen[c.Image] {
			seen[c.Image], images = true, append(images, c.Image)
		}
	}
	return images
}

// ImageUsers lists the pod's containers, after a stand-in for each of its image volumes, which kubelet pulls first.
func ImageUsers(spec *corev1.PodSpec) []corev1.Container {
	var volumes []corev1.Container
	for _, v := range spec.Volumes {
		if v.Image != nil {
			volumes = append(volumes, corev1.Container{Name: v.Name, Image: v.Image.Reference, ImagePullPolicy: v.Image.PullPolicy})
		}
	}
	return slices.Concat(volumes, spec.InitContainers, spec.Containers)
}

// NormalizeImage returns the name under which containerd records ref.
func NormalizeImage(ref string) (string, error) {
	named, err := reference.ParseDockerRef(ref)
	if err != nil {
		// The parser's error may repeat the reference.
		return "", fmt.Errorf("cannot read the image reference %.300q: %.300s", ref, input.Plain(err.Error()))
	}
	return named.String(), nil
}

// CanonicalImage leaves a reference that cannot be read as it is, for the pull to report.
func CanonicalImage(ref string) string {
	if name, err := NormalizeImage(ref); err == nil {
		return name
	}
	return ref
}

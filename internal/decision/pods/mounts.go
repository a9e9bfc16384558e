package pods

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// A Mount is a Secret or a ConfigMap that a pod has as a volume.
type Mount struct{ Kind, Namespace, Name string }

func (m Mount) String() string { return m.Kind + " " + m.Namespace + "/" + m.Name }

// Creating reports whether kubelet is still mounting the pod's volumes or pulling its first image.
func Creating(pod *corev1.Pod) bool {
	return !slices.ContainsFunc(slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses), func(s corev1.ContainerStatus) bool {
		waiting := s.State.Waiting
		return waiting == nil || (waiting.Reason != "ContainerCreating" && waiting.Reason != "PodInitializing" && !strings.Contains(waiting.Reason, "Image"))
	})
}

// AwaitedMounts lists what the pod cannot start without, unless it has started.
func AwaitedMounts(pod *corev1.Pod) (mounts []Mount) {
	if !Creating(pod) {
		return nil
	}
	add := func(kind, name string, optional *bool) {
		// Every namespace has the cluster's certificate.
		if (optional == nil || !*optional) && name != "kube-root-ca.crt" {
			mounts = append(mounts, Mount{kind, pod.Namespace, name})
		}
	}
	for _, volume := range pod.Spec.Volumes {
		switch {
		case volume.Secret != nil:
			add("Secret", volume.Secret.SecretName, volume.Secret.Optional)
		case volume.ConfigMap != nil:
			add("ConfigMap", volume.ConfigMap.Name, volume.ConfigMap.Optional)
		case volume.Projected != nil:
			for _, source := range volume.Projected.Sources {
				if source.Secret != nil {
					add("Secret", source.Secret.Name, source.Secret.Optional)
				}
				if source.ConfigMap != nil {
					add("ConfigMap", source.ConfigMap.Name, source.ConfigMap.Optional)
				}
			}
		}
	}
	return mounts
}

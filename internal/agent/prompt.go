package agent

import (
	"context"

	corev1 "k8s.io/api/core/v1"
)

// prompt makes kubelet probe the pods now. Each pod gets one attempt: if that fails, kubelet still probes the pod at its next period.
func (a *Agent) prompt(ctx context.Context, pods []*corev1.Pod) {
	client := a.cluster.client
	for _, pod := range pods {
		if a.prompted.Has(pod.UID) {
			continue
		}
		a.prompted.Insert(pod.UID)
		go func() {
			if err := client.Prompt(ctx, pod, a.Store.BootID); err != nil && ctx.Err() == nil {
				a.Log.Warn("kubelet is not prompted, so the node waits for the probe's period", "err", err)
			}
		}()
	}
}

package prepull

import (
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/decision/pods"
	"github.com/nodeinit/nodeinit/internal/decision/scheduling"
)

// A node is added because a pod is pending, and that pod is what its user waits for.

const (
	// firstWave is how long after the release nodeinit still downloads for the pods that come.
	firstWave = 5 * time.Minute
	// scheduledWithin is how long after the release a pending pod may still come. The scheduler's longest back-off is 10 s.
	scheduledWithin = 15 * time.Second
)

// startingPods returns the pending pods that were bound before firstWave ended, whose images kubelet may still be
// pulling. A pod that is slow to start stays in the result, so that its layers are kept.
func (s *Saved) startingPods(cfg config.Config, seen *observed.State, clock *observed.Clock) []*corev1.Pod {
	if cfg.Images.Engine == config.CRIEngine {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(seen.Pods), func(pod *corev1.Pod) bool {
		if pod.Status.Phase != corev1.PodPending || pod.DeletionTimestamp != nil {
			return true
		}
		came := clock.Now
		if pod.Status.StartTime != nil {
			came = seen.Instant(pod.Status.StartTime.Time)
		}
		return s.ReleasedAt != 0 && came.Sub(s.ReleasedAt) > firstWave
	})
}

func (s *Saved) guess(cfg config.Config, seen *observed.State, in Input, clock *observed.Clock) []string {
	if len(seen.Pending) == 0 || cfg.Images.PendingPods == config.NoPendingPods || in.Node.Node == nil || clock.Elapsed(scheduledWithin, s.ReleasedAt) {
		return nil
	}
	// The workloads that were bound since the list are also in the list, so they must not be counted twice.
	node := in.Node
	node.Bound = slices.DeleteFunc(slices.Clone(seen.Pods), func(pod *corev1.Pod) bool { return !pods.Active(pod) || in.Released && pods.Workload(pod) })
	return node.Guess(seen.Pending, cfg.Images.PendingLimit.Images)
}

// listsPending reports whether to list pending pods. It goes by an annotation of the
// manifests, so that no node asks for what it would be refused.
func listsPending(cfg config.Config, seen *observed.State, in Input) bool {
	return !in.Released && cfg.Images.PendingPods == config.AutoPendingPods && cfg.Taint.LiftedBy == config.ByToken &&
		slices.ContainsFunc(seen.DaemonSets, func(ds *appsv1.DaemonSet) bool {
			return scheduling.Key(ds) == api.DaemonSet && ds.Annotations[api.PendingPodsAnnotation] == "true"
		})
}

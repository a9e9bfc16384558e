package remediation

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/decision/pods"
	"github.com/nodeinit/nodeinit/internal/decision/scheduling"
	"github.com/nodeinit/nodeinit/internal/decision/waits"
)

// Drain is how far the drain for the present failure has come. Its JSON is a stored format.
type Drain struct {
	Since observed.Instant `json:"since,omitempty"`
	End   DrainEnd         `json:"end,omitempty"`
	// Tolerant are the pods that tolerate the status taint, and were on the node when the drain began.
	Tolerant []types.UID `json:"tolerant,omitempty"`
	// Retries counts the earlier drains that have timed out, and TimedOutAt is when this one did.
	Retries    int              `json:"retries,omitempty"`
	TimedOutAt observed.Instant `json:"timedOutAt,omitempty"`
}

// longestPause bounds the pause before a retry, unless drain.timeout is longer. In that pause other nodes get the Lease.
const longestPause = time.Hour

// A DrainEnd is empty while the drain lasts.
type DrainEnd string

// The ends.
const (
	Drained  DrainEnd = "Drained"
	TimedOut DrainEnd = "TimedOut"
)

// drain evicts a tainted node's workloads, until one drain has finished for this failure. confirmed says that the
// latest attempt at the check has failed too. While it has not, no pod is evicted.
func (r *response) drain(confirmed bool) {
	seen := r.seen
	r.retryDrain()
	// Without the taint, the evicted pods' successors could be scheduled here again.
	if r.Drain.End != "" || !r.Tainted || !r.hasStatusTaint() {
		return
	}
	r.result.ToEvict = r.toEvict()
	switch {
	case seen.PodSource.Current && len(r.result.ToEvict) == 0:
		r.Drain.End, r.Drain.Tolerant = Drained, nil
		return
	case r.clock.Elapsed(r.cfg.Drain.Timeout, r.Drain.Since):
		r.Drain.End, r.Drain.Tolerant = TimedOut, nil
		r.retryDrain()
		return
	}

	r.result.DrainLease = true
	if !seen.DrainLease.Held {
		r.awaitLease(api.DrainPool, seen.DrainLease, waits.NoFreeDrainLease)
		return
	}
	if r.Drain.Since == 0 {
		r.beginDrain()
	}
	r.wait(waits.Drain.ID(), waits.Reason{Code: waits.PodsLeft})
	if confirmed && seen.TaintLease.Held && seen.TaintLease.Lasting && seen.PodSource.Current && seen.NodeSource.Current {
		r.result.Evict = slices.DeleteFunc(slices.Clone(r.result.ToEvict), func(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil })
	}
}

func (r *response) retryDrain() {
	if r.Drain.End != TimedOut {
		return
	}
	timeout := r.cfg.Drain.Timeout
	r.Drain.TimedOutAt = cmp.Or(r.Drain.TimedOutAt, r.clock.Now)
	if r.clock.Elapsed(max(timeout, min(min(timeout, longestPause)<<min(r.Drain.Retries, 16), longestPause)), r.Drain.TimedOutAt) {
		r.Drain = Drain{Retries: r.Drain.Retries + 1}
	}
}

// toEvict returns the workloads that must go. Of those that tolerate the taint, it takes only the ones that the
// drain began with, since their replacements may be scheduled on this node again.
func (r *response) toEvict() []*corev1.Pod {
	return slices.DeleteFunc(slices.Clone(r.seen.Pods), func(pod *corev1.Pod) bool {
		newcomer := r.Drain.Since != 0 && scheduling.PodTolerates(&pod.Spec, scheduling.StatusTaint()) && !slices.Contains(r.Drain.Tolerant, pod.UID)
		return !pods.Workload(pod) || pods.Protected(pod, r.cfg.Drain.DeleteEmptyDirData) != pods.Unprotected || newcomer
	})
}

func (r *response) beginDrain() {
	r.Drain = Drain{Since: r.clock.Now, Retries: r.Drain.Retries}
	for _, pod := range r.result.ToEvict {
		if scheduling.PodTolerates(&pod.Spec, scheduling.StatusTaint()) {
			r.Drain.Tolerant = append(r.Drain.Tolerant, pod.UID)
		}
	}
	r.clock.Elapsed(r.cfg.Drain.Timeout, r.Drain.Since)
}

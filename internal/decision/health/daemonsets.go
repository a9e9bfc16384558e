package health

import (
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/decision/pods"
	"github.com/nodeinit/nodeinit/internal/decision/scheduling"
	"github.com/nodeinit/nodeinit/internal/decision/waits"
)

// A DaemonSetVerdict passes if the DaemonSet has an available pod on the node.
type DaemonSetVerdict struct {
	Verdict
	// Key is its namespace/name.
	Key string
	// Object is nil unless it was listed, and targets the node.
	Object *appsv1.DaemonSet
	Pods   []*corev1.Pod
	// ProbeDue are those of Pods that kubelet would find Ready if it probed them now.
	ProbeDue []*corev1.Pod
	// Flapping says that it passes only because a readiness flap after kubelet's restart is overlooked.
	Flapping bool
	// Elsewhere says that a required DaemonSet exists, but neither targets the node nor has a pod on it.
	Elsewhere bool
}

// daemonSets judges each DaemonSet that is required or discovered. sources says whether the lists of DaemonSets and pods are current.
func (e *evaluation) daemonSets() (sources []Verdict, verdicts []DaemonSetVerdict) {
	rules, seen := e.cfg.DaemonSets, e.seen
	if !rules.Discover && len(rules.Require) == 0 || !seen.NodeSource.Current || seen.Node == nil {
		return nil, nil
	}
	sources = []Verdict{source(seen.DaemonSetSource).about(waits.DaemonSetList.ID()), source(seen.PodSource).about(waits.PodList.ID())}
	if !seen.DaemonSetSource.Current || !seen.PodSource.Current {
		return sources, nil
	}

	judged := map[string]bool{api.DaemonSet: true}
	add := func(key string, object *appsv1.DaemonSet) {
		if !judged[key] && (rules.Requires(key) || rules.Discover && !rules.Ignores(key)) {
			verdicts = append(verdicts, e.daemonSet(key, object))
		}
		judged[key] = true
	}
	for _, ds := range e.in.DaemonSets {
		add(scheduling.Key(ds), ds)
	}
	// A pod proves that its DaemonSet targets the node, even if the DaemonSet is newer than
	// the list, or does not tolerate a taint that came later.
	for _, key := range slices.Sorted(maps.Keys(e.groups)) {
		add(key, nil)
	}
	listed := scheduling.Keys(seen.DaemonSets)
	for _, key := range rules.Require {
		if !judged[key] {
			missing := fail(waits.Reason{Code: waits.NoDaemonSet}).about(waits.DaemonSet.Of(key))
			verdicts = append(verdicts, DaemonSetVerdict{Verdict: missing, Key: key, Elsewhere: listed[key]})
		}
	}
	return sources, verdicts
}

func source(s observed.Source) Verdict {
	if s.Current {
		return pass()
	}
	return unknown(waits.FromSource(s.Problem))
}

func (e *evaluation) daemonSet(key string, object *appsv1.DaemonSet) DaemonSetVerdict {
	group := e.groups[key]
	v := DaemonSetVerdict{Verdict: fail(waits.Reason{Code: waits.NoPod, Subject: key}), Key: key, Object: object, Pods: group}
	if len(group) > 0 {
		v.Verdict = e.anyPod(group)
	}
	v.For, v.Flapping = waits.DaemonSet.Of(key), v.Passes() && !slices.ContainsFunc(group, e.ready)
	for _, pod := range group {
		if !v.Passes() && e.probeDue(pod) {
			v.ProbeDue = append(v.ProbeDue, pod)
		}
	}
	return v
}

// ready follows kubelet's verdict. With readiness: probe, a pod that passes nodeinit's own probes counts too.
func (e *evaluation) ready(pod *corev1.Pod) bool { return pods.Ready(pod) || e.overrulesKubelet(pod) }

func (e *evaluation) overrulesKubelet(pod *corev1.Pod) bool {
	return e.cfg.DaemonSets.Readiness == config.ProbeReadiness && e.passesOwnProbes(pod)
}

// passesOwnProbes reports whether the containers that the pod's status names pass their probes, as nodeinit runs them.
func (e *evaluation) passesOwnProbes(pod *corev1.Pod) bool {
	ids := e.seen.Serving[pod.UID]
	return len(ids) > 0 && slices.Equal(ids, pods.ContainerIDs(pod))
}

// probeDue reports whether all that keeps the pod from being Ready is the period of a readiness probe. Kubelet runs none before a container has started.
func (e *evaluation) probeDue(pod *corev1.Pod) bool {
	containers := pods.LastingContainers(pod)
	return e.cfg.DaemonSets.Readiness == config.AutoReadiness && e.passesOwnProbes(pod) &&
		slices.ContainsFunc(containers, func(c corev1.ContainerStatus) bool { return !c.Ready }) &&
		!slices.ContainsFunc(containers, func(c corev1.ContainerStatus) bool { return c.Started == nil || !*c.Started })
}

// anyPod passes if one of a DaemonSet's pods does; there are two during a surge.
func (e *evaluation) anyPod(group []*corev1.Pod) (best Verdict) {
	// The pods are sorted so that the reason names the same pod in each decision.
	for i, pod := range slices.SortedFunc(slices.Values(group), func(a, b *corev1.Pod) int { return strings.Compare(a.Name, b.Name) }) {
		if v := e.pod(pod); i == 0 || v.Passes() || v.Outcome == observed.Unknown && best.Outcome == observed.Fail {
			best = v
		}
	}
	return best
}

func (e *evaluation) pod(pod *corev1.Pod) Verdict {
	switch runtime := e.seen.RunningSource; {
	case !e.ready(pod) && !e.flapping(pod):
		reason, fix := pods.Explain(pod)
		explained := waits.From(api.Problem{Reason: reason, Fix: fix})
		if pods.MarkedUnready(pod) {
			return unknown(explained)
		}
		return fail(explained)
	case !e.overrulesKubelet(pod) && !e.readyBeforeRestart(pod) && e.notProbedYet(pod):
		return unknown(podReason(pod, waits.PodNotProbed))
	case !runtime.Current:
		return unknown(waits.Reason{Code: waits.PodNotConfirmed, Subject: pod.Name, Problem: runtime.Problem})
	}
	return e.available(pod)
}

func podReason(pod *corev1.Pod, code waits.Code) waits.Reason {
	return waits.Reason{Code: code, Subject: pod.Name, Problem: api.Problem{Fix: pods.Describe(pod)}}
}

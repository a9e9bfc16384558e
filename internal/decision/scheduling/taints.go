package scheduling

import (
	"regexp"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	scheduling "k8s.io/component-helpers/scheduling/corev1"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/platform"
)

// Tools name their taints alike, as in node.deckhouse.io/uninitialized and node.cilium.io/agent-not-ready. These patterns are for
// what keyWords returns. A word that could also be the name of a team or a pool counts only at the end of the key.
const (
	setUpName = `(un|not)-?(initiali[sz]ed|registered|bootstrapped|configured|provisioned)\b[^/]*|initiali[sz]ing|bootstrapping|provisioning`
	agentName = `(un|not)-?ready\b[^/]*|starting(-?up)?|warming-?up|startup(-?taint)?`
)

var (
	setUpKey     = regexp.MustCompile(`\b(` + setUpName + `)$`)
	transientKey = regexp.MustCompile(`\b(` + setUpName + `|` + agentName + `)$`)
	// These tools put every key under a domain of their own.
	transientDomain = regexp.MustCompile(`(?i)(^|\.)(startup-taint|ignore-taint|readiness|nidhogg)\..*/`)
	transientValue  = regexp.MustCompile(`(?i)^(uninitiali[sz]ed|initiali[sz]ing|(un|not.?)ready|starting)$`)
	drainKey        = regexp.MustCompile(`\b(drain(ing)?|deprovision(ing)?|decommission(ing)?|terminat(ing|ion)|disrupt(ed|ion)|to-be-deleted|out-of-service)\b`)

	camelCase = regexp.MustCompile(`([a-z0-9])([A-Z])`)
	prefix    = regexp.MustCompile(`\b(de|re)-`)
)

// keyWords writes a key in lower case, with a dash between words. "de" and "re" are part of the word that follows them.
func keyWords(key string) string {
	dashed := strings.NewReplacer("_", "-", ".", "-").Replace(camelCase.ReplaceAllString(key, "$1-$2"))
	return prefix.ReplaceAllString(strings.ToLower(dashed), "$1")
}

// Transient reports whether a taint goes away by itself as the node starts. more has the keys that the config names as transient.
func Transient(taint corev1.Taint, more []string) bool {
	return RemovedByControlPlane(taint) || slices.Contains(more, taint.Key) ||
		transientKey.MatchString(keyWords(taint.Key)) || transientDomain.MatchString(taint.Key) || transientValue.MatchString(taint.Value)
}

// AwaitsSetUp reports whether a controller removes the taint when it has set the Node up, which is when it adds its labels.
func AwaitsSetUp(taint corev1.Taint) bool { return setUpKey.MatchString(keyWords(taint.Key)) }

// announcesDrain reports whether a tool sets the taint as it empties a node, as with ToBeDeletedByClusterAutoscaler and karpenter.sh/disrupted.
func announcesDrain(taint corev1.Taint) bool {
	return taint.Effect != corev1.TaintEffectPreferNoSchedule && drainKey.MatchString(keyWords(taint.Key))
}

// RemovedByControlPlane reports whether the control plane or the platform removes the taint by itself,
// with no need for a pod on the node other than its network plugin.
func RemovedByControlPlane(taint corev1.Taint) bool {
	return slices.Contains(append(platform.SetUpTaints(), corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable, corev1.TaintNodeNetworkUnavailable), taint.Key)
}

// Tolerates reports whether the DaemonSet gets a pod in spite of the taint.
func Tolerates(ds *appsv1.DaemonSet, taint corev1.Taint) bool {
	spec := &ds.Spec.Template.Spec
	return taint.Effect == corev1.TaintEffectPreferNoSchedule || toleratedByController(taint, spec.HostNetwork) || PodTolerates(spec, taint)
}

// PodTolerates goes by the pod's own tolerations alone.
func PodTolerates(spec *corev1.PodSpec, taint corev1.Taint) bool {
	// A toleration that compares numbers can only exist where the cluster has turned that on.
	return scheduling.TolerationsTolerateTaint(logr.Discard(), spec.Tolerations, &taint, true)
}

// toleratedByController covers the tolerations that the DaemonSet controller adds to each pod.
func toleratedByController(taint corev1.Taint, hostNetwork bool) bool {
	switch taint.Key {
	case corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable:
		return taint.Effect == corev1.TaintEffectNoExecute
	case corev1.TaintNodeDiskPressure, corev1.TaintNodeMemoryPressure, corev1.TaintNodePIDPressure, corev1.TaintNodeUnschedulable:
		return taint.Effect == corev1.TaintEffectNoSchedule
	case corev1.TaintNodeNetworkUnavailable:
		return hostNetwork && taint.Effect == corev1.TaintEffectNoSchedule
	}
	return false
}

// HasTaint reports whether a taint has this key, whatever its effect.
func HasTaint(taints []corev1.Taint, key string) bool {
	return slices.ContainsFunc(taints, func(t corev1.Taint) bool { return t.Key == key })
}

// StatusTaint keeps new pods off a node that has no startup taint.
func StatusTaint() corev1.Taint {
	return corev1.Taint{Key: api.StatusTaintKey, Effect: corev1.TaintEffectNoSchedule}
}

// MergeTaints returns the node's taints with those under ownKeys replaced by
// own, and whether that differs from what it has. Others' keep their order.
func MergeTaints(node *corev1.Node, ownKeys []string, own []corev1.Taint) (merged []corev1.Taint, changed bool) {
	among := func(taints []corev1.Taint, t corev1.Taint) bool {
		return slices.ContainsFunc(taints, func(other corev1.Taint) bool { return other.MatchTaint(&t) })
	}
	for _, t := range node.Spec.Taints {
		if slices.Contains(ownKeys, t.Key) && !among(own, t) {
			changed = true
		} else {
			merged = append(merged, t)
		}
	}
	for _, t := range own {
		if !among(merged, t) {
			merged, changed = append(merged, t), true
		}
	}
	return merged, changed
}

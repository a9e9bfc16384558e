package plan

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	k8svalidation "k8s.io/apimachinery/pkg/util/validation"

	"github.com/nodeinit/nodeinit/internal/input"
)

// commaItems splits each use of a flag at its commas.
func commaItems(uses []string) []string {
	var items []string
	for item := range strings.SplitSeq(strings.Join(uses, ","), ",") {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}

// ParseLabels reads each use of --labels.
func ParseLabels(uses []string) (map[string]string, error) {
	labels := map[string]string{}
	for _, item := range commaItems(uses) {
		key, value, ok := strings.Cut(item, "=")
		if !ok {
			return nil, input.Invalidf("cannot read %q in --labels: write key=value, or key= for an empty value", item)
		}
		if problem := pairProblem(key, value); problem != "" {
			return nil, input.Invalidf("cannot read %q in --labels: %s", item, problem)
		}
		if earlier, ok := labels[key]; ok && earlier != value {
			return nil, input.Invalidf("cannot read %q in --labels: the key already has the value %q; give it once", item, earlier)
		}
		labels[key] = value
	}
	return labels, nil
}

// ParseTaints reads each use of --taints.
func ParseTaints(uses []string) ([]corev1.Taint, error) {
	effects := []corev1.TaintEffect{corev1.TaintEffectNoSchedule, corev1.TaintEffectPreferNoSchedule, corev1.TaintEffectNoExecute}
	var taints []corev1.Taint
	for _, item := range commaItems(uses) {
		pair, effect, _ := strings.Cut(item, ":")
		key, value, _ := strings.Cut(pair, "=")
		if !slices.Contains(effects, corev1.TaintEffect(effect)) {
			return nil, input.Invalidf("cannot read %q in --taints: write key[=value]:Effect, with the effect NoSchedule, PreferNoSchedule or NoExecute", item)
		}
		if problem := pairProblem(key, value); problem != "" {
			return nil, input.Invalidf("cannot read %q in --taints: %s", item, problem)
		}
		taints = append(taints, corev1.Taint{Key: key, Value: value, Effect: corev1.TaintEffect(effect)})
	}
	return taints, nil
}

// pairProblem applies the rules that labels and taints share.
func pairProblem(key, value string) string {
	const word = "at most 63 letters, digits, dashes, underscores and dots, with a letter or digit at each end"
	switch {
	case len(k8svalidation.IsQualifiedName(key)) > 0:
		return "a key is an optional domain and slash, then " + word
	case len(k8svalidation.IsValidLabelValue(value)) > 0:
		return "a value is " + word
	}
	return ""
}

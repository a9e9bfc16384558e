package plan

import (
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision/pods"
)

// WorkloadImages returns an entry of images.pull for each image of each spec, with the labels that its pods need of a node.
func WorkloadImages(specs []*corev1.PodSpec) (entries []config.Image, warnings []string) {
	for _, spec := range specs {
		selector, whole := selectorOf(spec)
		for _, ref := range pods.Images(spec) {
			name, err := pods.NormalizeImage(ref)
			switch {
			case err != nil:
				warnings = append(warnings, fmt.Sprintf("the image %.300q of a workload is not a valid reference, and is left out; correct it, or fill in its placeholder", ref))
				continue
			case !whole:
				warnings = append(warnings, name+" is listed for more nodes than its workload's node affinity allows; add labels to its nodeSelector in images.pull")
			}
			entries = append(entries, config.Image{Image: name, NodeSelector: selector})
		}
	}
	return entries, warnings
}

// selectorOf converts a pod's nodeSelector and required node affinity to a plain selector. whole is false if part of the
// affinity cannot be expressed that way.
func selectorOf(spec *corev1.PodSpec) (selector map[string]string, whole bool) {
	selector, whole = map[string]string{}, true
	maps.Copy(selector, spec.NodeSelector)
	if affinity := spec.Affinity; affinity != nil && affinity.NodeAffinity != nil && affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution != nil {
		terms := affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms
		if len(terms) != 1 {
			return selector, false
		}
		for _, rule := range terms[0].MatchExpressions {
			if rule.Operator == corev1.NodeSelectorOpIn && len(rule.Values) == 1 {
				selector[rule.Key] = rule.Values[0]
			} else {
				whole = false
			}
		}
	}
	return selector, whole
}

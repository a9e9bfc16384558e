package scheduling

import (
	"maps"

	appsv1 "k8s.io/api/apps/v1"
	nodev1 "k8s.io/api/node/v1"
)

// AddRuntimeClasses gives each DaemonSet's template the node selector of its RuntimeClass, as admission does to its pods.
// The class's tolerations do not count: the DaemonSet controller decides before admission has added them.
func AddRuntimeClasses(daemonSets []*appsv1.DaemonSet, classes []*nodev1.RuntimeClass) {
	selectors := map[string]map[string]string{}
	for _, class := range classes {
		if class.Scheduling != nil {
			selectors[class.Name] = class.Scheduling.NodeSelector
		}
	}
	for _, ds := range daemonSets {
		spec := &ds.Spec.Template.Spec
		if spec.RuntimeClassName == nil || len(selectors[*spec.RuntimeClassName]) == 0 {
			continue
		}
		if spec.NodeSelector == nil {
			spec.NodeSelector = map[string]string{}
		}
		maps.Copy(spec.NodeSelector, selectors[*spec.RuntimeClassName])
	}
}

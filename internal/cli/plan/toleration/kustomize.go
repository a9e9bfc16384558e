package toleration

import (
	"regexp"
	"strings"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/nodeinit/nodeinit/internal/input"
)

func builtByKustomize(ds *appsv1.DaemonSet) bool {
	return strings.HasPrefix(ds.Labels[managedBy], "kustomize") ||
		ds.Annotations["config.kubernetes.io/origin"] != "" ||
		ds.Annotations["alpha.config.kubernetes.io/transformations"] != ""
}

type patch struct {
	Target target `yaml:"target"`
	Patch  string `yaml:"patch"`
}

// target has no namespace, because Kustomize applies patches before it sets the namespace, and silently ignores a target
// that matches nothing.
type target struct {
	Kind string `yaml:"kind"`
	Name string `yaml:"name"` // A regular expression.
}

type operation struct {
	Op    string `yaml:"op"`
	Path  string `yaml:"path"`
	Value any    `yaml:"value"`
}

// kustomizePatch gives a JSON patch, because a strategic merge would replace the list.
func kustomizePatch(ds *appsv1.DaemonSet, keys []string, step string) Advice {
	const path = "/spec/template/spec/tolerations"
	var operations []operation
	if len(ds.Spec.Template.Spec.Tolerations) == 0 {
		operations = append(operations, operation{"add", path, forKeys(keys)}) // There is no list to append to.
	} else {
		for _, t := range forKeys(keys) {
			operations = append(operations, operation{"add", path + "/-", t})
		}
	}
	p := patch{target{"DaemonSet", regexp.QuoteMeta(input.Plain(ds.Name))}, block(operations)}
	return Advice{
		Step: step + " (leave any namePrefix or nameSuffix out of the name)",
		Text: block(map[string][]patch{"patches": {p}}),
	}
}

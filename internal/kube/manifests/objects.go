package manifests

import (
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"
)

// Objects returns what Render prints, in the same order.
func Objects(o Options) ([]*unstructured.Unstructured, error) {
	text, err := Render(o)
	if err != nil {
		return nil, err
	}
	var objects []*unstructured.Unstructured
	for document := range strings.SplitSeq(string(text), "\n---\n") {
		object := new(unstructured.Unstructured)
		if err := yaml.Unmarshal([]byte(document), object); err != nil {
			return nil, fmt.Errorf("cannot read the manifests: %w", err)
		}
		objects = append(objects, object)
	}
	return objects, nil
}

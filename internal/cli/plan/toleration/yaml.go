package toleration

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	kubeyaml "sigs.k8s.io/yaml"

	"github.com/nodeinit/nodeinit/internal/input"
)

// entry is a corev1.Toleration that encodes with its key first.
type entry struct {
	Key      string `yaml:"key,omitempty"`
	Operator string `yaml:"operator,omitempty"`
	Value    string `yaml:"value,omitempty"`
	Effect   string `yaml:"effect,omitempty"`
	Seconds  *int64 `yaml:"tolerationSeconds,omitempty"`
}

// newEntry converts a toleration, and removes unprintable characters, which a valid toleration never has.
func newEntry(t corev1.Toleration) entry {
	return entry{input.Plain(t.Key), input.Plain(string(t.Operator)), input.Plain(t.Value), input.Plain(string(t.Effect)), t.TolerationSeconds}
}

func forKeys(keys []string) []entry {
	var entries []entry
	for _, key := range keys {
		entries = append(entries, newEntry(corev1.Toleration{Key: key, Operator: corev1.TolerationOpExists}))
	}
	return entries
}

// wholeList returns the existing and the new tolerations as YAML, nested under a path such as agents.tolerations.
func wholeList(ds *appsv1.DaemonSet, keys []string, path string) string {
	var entries []entry
	for _, t := range ds.Spec.Template.Spec.Tolerations {
		entries = append(entries, newEntry(t))
	}
	var value any = append(entries, forKeys(keys)...)
	for _, field := range slices.Backward(strings.Split(path, ".")) {
		value = map[string]any{field: value}
	}
	return block(value)
}

func block(value any) string {
	var text strings.Builder
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	_ = encoder.Encode(value) // This package's types always encode.
	_ = encoder.Close()
	return strings.TrimSuffix(text.String(), "\n")
}

// flow rewrites a YAML document as one line.
func flow(text string) string {
	var document yaml.Node
	if err := yaml.Unmarshal([]byte(text), &document); err != nil {
		return input.Plain(text)
	}
	setFlow(&document)
	return block(&document)
}

func setFlow(node *yaml.Node) {
	if node.Kind != yaml.ScalarNode {
		node.Style = yaml.FlowStyle
	} else if node.Style == yaml.LiteralStyle {
		// This is the patch. Kustomize reads one that starts with a bracket as strict JSON.
		if patch, err := kubeyaml.YAMLToJSON([]byte(node.Value)); err == nil {
			node.Value, node.Style = string(patch), yaml.SingleQuotedStyle
		}
	}
	for _, child := range node.Content {
		setFlow(child)
	}
}

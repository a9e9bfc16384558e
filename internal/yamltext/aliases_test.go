package yamltext

import (
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
)

func TestAliasCost(t *testing.T) {
	const limit = 1000
	for text, want := range map[string]int{
		"[&a unused, '*a']":                             0,
		"[&a four, *a, *a]":                             2 * (perNode + 4),
		"[&a x, &b [*a, *a], *b]":                       5*perNode + 4,
		"{a: &a {k: v}, b: {<<: *a}}":                   3*perNode + 2,
		"&a [*a]":                                       limit + 1,
		"[&a " + strings.Repeat("x", 2*limit) + ", *a]": limit + 1,
	} {
		var root yaml.Node
		if err := yaml.Unmarshal([]byte(text), &root); err != nil {
			t.Fatal(err)
		}
		if got := AliasCost(&root, limit); got != want {
			t.Errorf("%.40s: got %d, want %d", text, got, want)
		}
	}
}

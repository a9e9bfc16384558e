package config

import (
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
)

func TestExamplesInTheDocsAreValid(t *testing.T) {
	pages, _ := filepath.Glob("../../docs/*/*.md")
	readme, _ := filepath.Glob("../../README.md")
	block := regexp.MustCompile("(?ms)^ *```ya?ml\n(.*?)^ *```")
	examples := 0
	for _, page := range append(pages, readme...) {
		text, err := os.ReadFile(page)
		if err != nil {
			t.Fatal(err)
		}
		for _, match := range block.FindAllStringSubmatch(string(text), -1) {
			for _, example := range configsIn(t, match[1]) {
				examples++
				if _, err := Parse(page, []byte(example)); err != nil {
					t.Errorf("%v\nin:\n%s", err, example)
				}
			}
		}
	}
	if examples == 0 {
		t.Error("found no example")
	}
}

// configsIn returns the block if it is a configuration, or else those that it holds as text, as user data does.
func configsIn(t *testing.T, block string) []string {
	t.Helper()
	if !strings.Contains(block, "kind: Config") {
		return nil
	}
	var root yaml.Node
	if err := yaml.Unmarshal([]byte(block), &root); err != nil {
		t.Errorf("%v\nin:\n%s", err, block)
		return nil
	}
	var inner []string
	for nodes := root.Content; len(nodes) > 0; nodes = append(nodes[1:], nodes[0].Content...) {
		if strings.Contains(nodes[0].Value, "kind: Config\n") {
			inner = append(inner, nodes[0].Value)
		}
	}
	if inner == nil && regexp.MustCompile(`kind: Config\b`).MatchString(block) {
		return []string{block}
	}
	return inner
}

func TestTheManualGivesEveryKeyOfACheck(t *testing.T) {
	page, err := os.ReadFile("../../docs/reference/checks.md")
	if err != nil {
		t.Fatal(err)
	}
	section := func(heading string) string {
		_, text, _ := strings.Cut(string(page), "# "+heading+"\n")
		text, _, _ = strings.Cut(text, "\n##")
		return text
	}
	check := reflect.TypeFor[Check]()
	for i, key := range keysOf(check) {
		heading, keys := "Common keys", []string{key}
		if kind := check.Field(i).Type; kind.Kind() == reflect.Pointer {
			heading, keys = "`"+key+"`", keysOf(kind.Elem())
			_, example, _ := strings.Cut(section(heading), "```yaml\n")
			example, _, _ = strings.Cut(example, "```")
			if checks := mustParse(t, head+"checks:\n"+example).Checks; len(checks) == 0 || reflect.ValueOf(checks[0]).Field(i).IsNil() {
				t.Errorf("docs/reference/checks.md lacks an example of %s", key)
			}
		}
		for _, key := range keys {
			if !strings.Contains(section(heading), "`"+key+"`") {
				t.Errorf("docs/reference/checks.md lacks %s under %s", key, heading)
			}
		}
	}
}

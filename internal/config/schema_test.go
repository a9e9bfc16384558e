package config

import (
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v3"
)

// editor returns what an editor does with the schema: read a file as YAML 1.2, and check it.
func editor(t *testing.T) func(text string) error {
	t.Helper()
	document, err := jsonschema.UnmarshalJSON(strings.NewReader(Schema))
	if err != nil {
		t.Fatal(err)
	}
	compiler := jsonschema.NewCompiler()
	if err := compiler.AddResource("schema.json", document); err != nil {
		t.Fatal(err)
	}
	compiled, err := compiler.Compile("schema.json")
	if err != nil {
		t.Fatal(err)
	}
	return func(text string) error {
		var file any
		if err := yaml.Unmarshal([]byte(text), &file); err != nil {
			t.Fatalf("%v\nin:\n%s", err, text)
		}
		return compiled.Validate(file)
	}
}

func TestExamplesInTheDocsSatisfyTheSchema(t *testing.T) {
	check := editor(t)
	pages, _ := filepath.Glob("../../docs/*/*.md")
	var examples []string
	for _, page := range append(pages, "../../README.md") {
		text, err := os.ReadFile(page)
		if err != nil {
			t.Fatal(err)
		}
		for _, match := range regexp.MustCompile("(?ms)^ *```ya?ml\n(.*?)^ *```").FindAllStringSubmatch(string(text), -1) {
			examples = append(examples, configsIn(t, match[1])...)
			if filepath.Base(page) == "checks.md" && strings.HasPrefix(strings.TrimSpace(match[1]), "- ") {
				examples = append(examples, head+"checks:\n"+match[1])
			}
		}
	}
	if len(examples) < 10 {
		t.Errorf("found only %d examples", len(examples))
	}
	for _, example := range examples {
		// Marshal spells out every key with its default.
		full, err := yaml.Marshal(mustParse(t, example))
		if err != nil {
			t.Fatal(err)
		}
		for _, text := range []string{example, string(full)} {
			if err := check(text); err != nil {
				t.Errorf("%v\nin:\n%s", err, text)
			}
		}
	}
}

func TestTheSchemaAgreesWithParse(t *testing.T) {
	check := editor(t)
	aCheck := func(keys string) string { return head + "checks: [{name: a, " + keys + "}]" }
	for text, valid := range map[string]bool{
		head:                                                        true,
		head + "deadline:\nchecks:":                                 true,
		head + "stableFor: 0":                                       true,
		head + "stableFor: 1m0.5s":                                  true,
		head + "deadline: {run: [sleep, 10]}":                       true,
		head + "maxPods: {startup: none}":                           true,
		head + "maxPods: {startup: 12}":                             true,
		aCheck("grpc: {socket: /run/a.sock}"):                       true,
		aCheck("disk: {path: /, minFree: 5%}"):                      true,
		aCheck("http: {url: 'http://a', status: 204}"):              true,
		aCheck("http: {url: 'http://a', status: [200-299, 401]}"):   true,
		aCheck("nodeCondition: {type: A, status: False}"):           true,
		aCheck("file: {path: /a}, nodeSelector: {gpu: true, a: 1}"): true,

		"kind: Config":                                false,
		"apiVersion: nodeinit/v2\nkind: Config":       false,
		head + "daemonsets: {}":                       false,
		head + "deadline: {requierd: 5m}":             false,
		head + "mode: watch":                          false,
		head + "mode:":                                false,
		head + "stableFor: 90":                        false,
		head + "stableFor: 1d":                        false,
		head + "maxPods: {startup: 0}":                false,
		head + "images: {pull: nginx}":                false,
		head + "rolloutLabels: [{value: a}]":          false,
		head + "checks: [{file: {path: /a}}]":         false,
		aCheck("optional: true"):                      false,
		aCheck("file: {path: /a, mode: 1}"):           false,
		aCheck("file: {path: /a}, dns: {name: a}"):    false,
		aCheck("disk: {path: /, minFree: 5GB}"):       false,
		aCheck("http: {url: 'http://a', status: 99}"): false,
	} {
		_, parseErr := Parse("config.yaml", []byte(text))
		if err := check(text); (err == nil) != valid || (parseErr == nil) != valid {
			t.Errorf("want valid=%t, but the schema says %v and Parse %v, of:\n%s", valid, err, parseErr, text)
		}
	}
	// Every kind needs something, so this finds a new one with no required key.
	for field := range reflect.TypeFor[Check]().Fields() {
		if kind, _, _ := strings.Cut(field.Tag.Get("yaml"), ","); field.Type.Kind() == reflect.Pointer && check(aCheck(kind+": {}")) == nil {
			t.Errorf("the schema takes an empty %s", kind)
		}
	}
}

package config

import (
	"cmp"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/invopop/jsonschema"
)

var update = flag.Bool("update", false, "write the generated files")

// The schema and the table of keys come from the fields of Config, and their comments.
func TestGeneratedFiles(t *testing.T) {
	r := jsonschema.Reflector{FieldNameTag: "yaml", RequiredFromJSONSchemaTags: true, DoNotReference: true, Anonymous: true, Mapper: valueSchema}
	if err := r.AddGoComments(reflect.TypeFor[Config]().PkgPath(), "."); err != nil {
		t.Fatal(err)
	}
	// A kind of check is described at its type, as "TCPCheck passes when ...".
	for field := range reflect.TypeFor[Check]().Fields() {
		if field.Type.Kind() == reflect.Pointer {
			kind := field.Type.Elem()
			r.CommentMap[kind.PkgPath()+".Check."+field.Name] = strings.Replace(r.CommentMap[kind.PkgPath()+"."+kind.Name()], kind.Name(), "The check", 1)
		}
	}
	root := r.Reflect(Config{})
	// Editors know this draft best.
	root.Version, root.Title = "http://json-schema.org/draft-07/schema#", "nodeinit's configuration"
	root.Properties.Value("apiVersion").Enum, root.Properties.Value("kind").Enum = []any{APIVersion}, []any{Kind}
	table := "| Key | Default | Meaning |\n| --- | --- | --- |\n" + describeSection(t, "", root, reflect.ValueOf(Default()))
	schema, err := json.MarshalIndent(root, "", "  ")
	if err != nil {
		t.Fatal(err)
	}

	const page, mark = "../../docs/reference/config.md", "<!-- From here on, written by go generate from internal/config. -->\n"
	old, _ := os.ReadFile(page)
	prose, _, _ := strings.Cut(string(old), mark)
	for path, want := range map[string]string{"schema.json": string(schema) + "\n", page: prose + mark + table} {
		if *update {
			_ = os.WriteFile(path, []byte(want), 0o644) // A failure shows below.
		}
		if got, err := os.ReadFile(path); err != nil || string(got) != want {
			t.Errorf("%s is out of date (%v); run: go generate ./...", path, err)
		}
	}
}

func types(names ...string) map[string]any { return map[string]any{"type": names} }

// valueSchema describes the values that have a syntax of their own. In JSON Schema, a pattern applies only to strings, and a minimum or maximum only to numbers.
func valueSchema(t reflect.Type) *jsonschema.Schema {
	const quantity = `[0-9]+((\.[0-9]+)?([kMGTPE]|[KMGTPE]i))?`
	textOrNumber := func(pattern string, least, most json.Number) *jsonschema.Schema {
		return &jsonschema.Schema{Extras: types("string", "integer"), Pattern: "^(" + pattern + ")$", Minimum: least, Maximum: most}
	}
	switch value := reflect.Zero(t).Interface().(type) {
	case string:
		// The 10 in [sleep, 10] needs no quotes.
		return &jsonschema.Schema{Extras: types("string", "number", "boolean")}
	case time.Duration:
		return textOrNumber(`0|([0-9.]+(ns|us|µs|ms|s|m|h))+`, "0", "0")
	case Quantity:
		return textOrNumber(quantity, "0", "")
	case Minimum:
		return textOrNumber(quantity+"|[0-9.]+%", "0", "")
	case Statuses:
		status := textOrNumber(`[2-5][0-9]{2}(-[2-5][0-9]{2})?`, "200", "599")
		return &jsonschema.Schema{AnyOf: []*jsonschema.Schema{status, {Extras: types("array", "null"), Items: status}}}
	case StartupMaxPods:
		return textOrNumber("auto|none", "1", json.Number(fmt.Sprint(highestMaxPods)))
	case ConditionStatus:
		return &jsonschema.Schema{Enum: []any{"True", "False", "Unknown", true, false}}
	case interface{ choices() []string }:
		s := new(jsonschema.Schema)
		for _, choice := range value.choices() {
			s.Enum = append(s.Enum, choice)
		}
		return s
	}
	return nil
}

// describeSection adds the defaults of a section to its schema, and returns its rows for the table. The keys of a check have a page of their own.
func describeSection(t *testing.T, path string, section *jsonschema.Schema, defaults reflect.Value) (rows string) {
	for field, value := range defaults.Fields() {
		key, _, _ := strings.Cut(field.Tag.Get("yaml"), ",")
		s, at, shown, below := section.Properties.Value(key), child(path, key), "", ""
		if field.Tag.Get("json") != key {
			t.Errorf("%s needs the same name in its json tag, by which it is read, as in its yaml tag, by which it is written and hashed", at)
		}
		if s.Description = strings.ReplaceAll(s.Description, "\n", " "); s.Description == "" {
			t.Errorf("%s has no description: give its field a comment", at)
		}
		switch kind := value.Kind(); {
		case kind == reflect.Pointer:
			describeSection(t, at, s, withDefaults(t, value.Type().Elem()))
		case s.Type == "object" && kind == reflect.Struct:
			rows += describeSection(t, at, s, value)
			s.Type, s.Extras = "", types("object", "null")
			continue
		// A section or a list whose lines are all commented out keeps its defaults.
		case kind == reflect.Slice || kind == reflect.Map:
			if shown = "`[]`"; s.Items != nil && s.Items.Type == "object" {
				below = describeSection(t, at+"[]", s.Items, withDefaults(t, value.Type().Elem()))
			}
			if kind == reflect.Map {
				shown = "`{}`"
			}
			if value.Type() == reflect.TypeFor[[]Image]() {
				s.Items.Type, s.Items.Extras = "", types("string", "number", "object")
			}
			if s.Type != "" {
				s.Type, s.Extras = "", types(s.Type, "null")
			}
		case kind == reflect.Bool || value.Type() == reflect.TypeFor[int]():
			s.Default = value.Interface()
			shown = fmt.Sprintf("`%v`", s.Default)
		case value.String() != "":
			if s.Default = fmt.Sprint(value); value.Type() == reflect.TypeFor[time.Duration]() {
				s.Default = formatDuration(time.Duration(value.Int()))
			}
			shown = fmt.Sprintf("`%v`", s.Default)
		}
		if rows += fmt.Sprintf("| `%s` |%s| %s |\n", at, cmp.Or(strings.Replace(" "+shown+" ", "  ", "", 1), " "), s.Description); at != "checks" {
			rows += below
		}
	}
	return rows
}

// withDefaults returns a list's item, or a kind of check, that has only its defaults.
func withDefaults(t *testing.T, of reflect.Type) reflect.Value {
	value := reflect.New(of)
	text, err := json.Marshal(itemDefaults(of))
	if err := errors.Join(err, json.Unmarshal(text, value.Interface())); err != nil {
		t.Fatal(err)
	}
	return value.Elem()
}

package config

import (
	"fmt"
	"reflect"
	"strings"

	"go.yaml.in/yaml/v3"
)

// explain puts one of the library's complaints in terms of the file, and drops the value. It reports whether that was still there.
func (f *file) explain(complaint string) (dropped bool) {
	index, message := lineAndMessage(complaint)
	at := f.places[index]
	if at.drop == nil {
		return false
	}
	f.places[index].drop = nil
	defer at.drop()

	if _, section, unknown := strings.Cut(message, " not found in type "); unknown && strings.HasPrefix(message, "field ") {
		name := strings.TrimSuffix(strings.TrimPrefix(message, "field "), " not found in type "+section)
		if len(f.problems) < maxProblems { // The search for a hint is slow.
			message = keyHint(name, section)
		}
		f.addAt(at.line, at.path, "unknown key; %s", message)
	} else if !strings.HasPrefix(message, "cannot unmarshal ") {
		f.add(at.path, "%s", message)
	} else if wrong := wrongType(&at.written, message[strings.LastIndexByte(message, ' ')+1:]); wrong != "" {
		f.add(at.path, "%s", wrong)
	}
	return true
}

// wrongType is "" for a list whose lines are all commented out, which keeps its default.
func wrongType(n *yaml.Node, goType string) string {
	null, text := n.ShortTag() == "!!null", quote(n.Value)
	switch keys := keysOf(goType); {
	case strings.HasPrefix(goType, "[]") && null:
		return ""
	case strings.HasPrefix(goType, "[]"):
		return "must be a list, not " + describe(n) + "; write it as [a, b], or start each item's line with a dash and a space"
	case keys != nil:
		return "must hold keys (" + oneOf(keys) + "), not " + describe(n)
	case strings.HasPrefix(goType, "map["), goType == "config.Headers":
		return "must hold keys and values, as in {key: value}, not " + describe(n)
	case null:
		return "has no value; give it one or remove it"
	case n.Kind != yaml.ScalarNode:
		return "must be a single value, not " + describe(n)
	case goType == "bool":
		return text + " is not a choice; use true or false"
	case goType == "int":
		return text + " is not a plain whole number above zero; write digits only, with no leading zero"
	case strings.Trim(n.Value, "0123456789.") == "" && n.Value != "":
		return fmt.Sprintf("%.20s has no unit; did you mean %.20[1]ss or %.20[1]sm?", n.Value)
	}
	return text + " is not a duration; write a number with ms, s, m or h, such as 90s or 1h30m"
}

func describe(n *yaml.Node) string {
	switch n.Kind {
	case yaml.MappingNode:
		return "a set of keys"
	case yaml.SequenceNode:
		return "a list"
	case yaml.AliasNode:
		return "what the alias " + quote(n.Value) + " stands for"
	default:
		return "the value " + quote(n.Value)
	}
}

// keyHint says what to write in place of a key that the section does not have.
func keyHint(name, section string) string {
	if near := nearest(name, keysOf(section)); near != "" {
		return fmt.Sprintf("did you mean %q?", near)
	}
	var homes []string
	eachKey("", reflect.TypeFor[Config](), func(_ reflect.Type, path, key string) {
		if key == name {
			homes = append(homes, path)
		}
	})
	if len(homes) > 0 {
		return fmt.Sprintf("did you mean %s? Check the indentation", oneOf(homes))
	}
	return "use " + oneOf(keysOf(section))
}

// keysOf takes a section's Go type, as the library names it.
func keysOf(section string) (keys []string) {
	eachKey("", reflect.TypeFor[Config](), func(in reflect.Type, _, key string) {
		if strings.EqualFold(in.String(), strings.Replace(section, "plain", "", 1)) {
			keys = append(keys, key)
		}
	})
	return keys
}

func eachKey(path string, section reflect.Type, visit func(section reflect.Type, path, key string)) {
	for field := range section.Fields() {
		key, _, _ := strings.Cut(field.Tag.Get("yaml"), ",")
		if key == "" {
			return
		}
		at, below := child(path, key), field.Type
		visit(section, at, key)
		if below.Kind() == reflect.Slice {
			at, below = at+"[]", below.Elem()
		} else if below.Kind() == reflect.Pointer {
			below = below.Elem()
		}
		if below.Kind() == reflect.Struct {
			eachKey(at, below, visit)
		}
	}
}

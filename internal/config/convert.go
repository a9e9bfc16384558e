package config

import (
	"reflect"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

// converter turns YAML into values for encoding/json, and records the line of each path.
//
// The Go type of a key decides what its value means. A general converter such as sigs.k8s.io/yaml guesses, and would turn the
// arguments 010, 1.10 and no into 8, 1.1 and false. The converter also reports each value that does not fit its type, since
// the JSON decoder returns only the first of those, and then no unknown keys.
type converter struct {
	*report
	// unknownKeys has what suggestKey needs for each path that the JSON decoder will refuse.
	unknownKeys map[string]sectionKey
}

// convert returns the JSON form of e as a t. If e is not one, it reports that and returns nil.
func (c converter) convert(path string, e element, t reflect.Type) any {
	c.record(path, e)
	if t == reflect.TypeFor[Headers]() {
		defer c.redactHeaders(path, len(c.problems))
	}
	isScalar := e.Kind == yaml.ScalarNode && !isNull(e.Node)
	switch parse := scalarParser(t); {
	case !hasSupportedTag(e.Node):
		c.add(path, "the tag %s is not supported; write the value itself, in quotes if it starts with !", quote(e.ShortTag()))
	case strings.ContainsRune(e.Value, utf8.RuneError):
		c.add(path, "holds bytes that are not UTF-8; save the file as UTF-8")
	case parse != nil && isScalar:
		value, err := parse(e.Value)
		if err == nil {
			return value
		}
		c.check(path, err)
	case parse != nil && isNull(e.Node):
		c.add(path, "has no value; give it one or remove it")
	case parse != nil:
		c.add(path, "must be a single value, not %s", describe(e.Node))

	// An image and a status may be written without the keys or the list around them.
	case isScalar && t == reflect.TypeFor[Image]():
		return Image{Image: e.Value}
	case isScalar && t == reflect.TypeFor[Statuses]():
		return []any{c.convert(path, e, t.Elem())}

	case t.Kind() == reflect.Pointer:
		return c.convert(path, e, t.Elem())
	case t.Kind() == reflect.Slice:
		return c.convertList(path, e, t)
	case t.Kind() == reflect.Map:
		return c.convertMap(path, e, t)
	default:
		return c.convertSection(path, e, t)
	}
	return nil
}

// convertList leaves null in place of an item that cannot be read, so that the later items keep their indexes and are still validated.
func (c converter) convertList(path string, e element, t reflect.Type) any {
	if e.Kind != yaml.SequenceNode {
		c.add(path, "must be a list, not %s; write it as [a, b], or start each item's line with a dash and a space", describe(e.Node))
		return nil
	}
	list := make([]any, len(e.Content))
	for i, e := range e.items() {
		list[i] = c.convert(item(path, i), e, t.Elem())
	}
	return list
}

// convertMap converts a mapping whose keys the user chooses, such as a node selector.
func (c converter) convertMap(path string, e element, t reflect.Type) any {
	if !isMapping(e.Node) {
		c.add(path, "must hold keys and values, as in {key: value}, not %s", describe(e.Node))
		return nil
	}
	object := map[string]any{}
	for _, entry := range c.appendEntries(nil, path, e) {
		if _, overridden := object[entry.key]; !overridden {
			object[entry.key] = c.convert(child(path, entry.key), entry, t.Elem())
		}
	}
	return object
}

// redactHeaders rewrites the problems from index first on, which are about the headers at path. A malformed header may have its secret in its name.
func (c converter) redactHeaders(path string, first int) {
	for i := first; i < len(c.problems); i++ {
		c.problems[i].Key, c.problems[i].Message = path, "cannot be read; "+headersFix+", and each name once"
		c.invalid[path] = true
	}
}

// convertSection converts a mapping for a struct. It passes unknown keys on, for the JSON decoder to refuse.
func (c converter) convertSection(path string, e element, t reflect.Type) any {
	if !isMapping(e.Node) {
		c.add(path, "must hold keys (%s), not %s", oneOf(keysOf(t)), describe(e.Node))
		return nil
	}
	object := itemDefaults(t)
	for _, entry := range c.appendEntries(nil, path, e) {
		// The decoder builds a path by joining keys with dots, so it gets each key as a path shows it.
		key := pathKey(entry.key, ".[")
		at, valueType := join(path, key), typeOfKey(t, key)
		switch {
		case c.has(at):
			// An earlier entry overrides this merged one.
		case valueType == nil:
			c.record(at, entry)
			c.unknownKeys[at], object[key] = sectionKey{t, entry.key}, nil
		case valueType.Kind() == reflect.Slice && isNull(entry.Node):
			// A list whose lines are all commented out counts as not set.
		default:
			if value := c.convert(at, entry, valueType); value != nil {
				object[key] = value
			}
		}
	}
	return object
}

package config

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// decoder fills a struct from YAML nodes, led by its yaml tags. Unlike the library's own, it goes on
// after a mistake and remembers each value's line, so that validation can point at it.
//
// A new key needs a tagged field and, if not every value is right, a rule in validate. A field may be a
// struct, a pointer, a slice, a map with string keys, or anything that setScalar reads.
type decoder struct {
	report
	budget int // bytes that may still be read, with an alias's counted at each use
}

// defaulter is a list item, map value or optional section that has defaults of its own.
type defaulter interface{ setDefaults() }

const (
	nodeCost      = 8  // what a value costs beyond its text, so that empty ones are not free
	maxMergeDepth = 16 // also ends a mapping that merges itself
)

func newDecoder() *decoder {
	return &decoder{report: report{lines: map[string]int{}, faulty: map[string]bool{}}, budget: maxSize}
}

// spend charges for reading n, and says whether reading may go on.
func (d *decoder) spend(n *yaml.Node) bool {
	d.budget -= nodeCost + len(n.Value)
	return d.budget >= 0
}

func (d *decoder) decode(path string, n *yaml.Node, v reflect.Value) {
	n = resolve(n)
	if !d.spend(n) {
		return
	}
	if v.Type() == reflect.TypeFor[Headers]() {
		defer d.conceal(path, len(d.problems))
	}
	// A tag such as !Ref is a template that was never filled in.
	if tag := n.ShortTag(); !strings.HasPrefix(tag, "!!") || tag == "!!binary" {
		d.add(path, "the tag %s is not supported; write the value itself, in quotes if it starts with !", quote(tag))
		return
	}
	if v.Kind() == reflect.Pointer {
		v.Set(fresh(v.Type().Elem()).Addr())
		v = v.Elem()
	}
	switch {
	case isScalar(v) && isNull(n):
		d.add(path, "has no value; give it one or remove it")
	case isScalar(v) && n.Kind != yaml.ScalarNode:
		d.add(path, "must be a single value, not %s", describe(n))
	case isScalar(v):
		d.check(path, setScalar(v, n.Value))
	case isNull(n):
		// A section or list whose lines are all commented out keeps its defaults.
	case v.Kind() == reflect.Slice:
		d.list(path, n, v)
	case n.Kind != yaml.MappingNode && v.Kind() == reflect.Struct:
		d.add(path, "must hold keys (%s), not %s", oneOf(keysOf(v.Type())), describe(n))
	case n.Kind != yaml.MappingNode:
		d.add(path, "must hold keys and values, as in {key: value}, not %s", describe(n))
	case v.Kind() == reflect.Struct:
		d.section(path, n, v)
	default:
		d.mapping(path, n, v)
	}
}

// conceal rewords the problems that reading some headers has added, since they may quote a secret.
func (d *decoder) conceal(path string, from int) {
	for i := from; i < len(d.problems); i++ {
		d.problems[i].Key, d.problems[i].Message = path, "cannot be read; "+headersFix+", and each name once"
		d.faulty[path] = true
	}
}

func (d *decoder) list(path string, n *yaml.Node, v reflect.Value) {
	if n.Kind == yaml.ScalarNode && v.Type() == reflect.TypeFor[Statuses]() {
		n = &yaml.Node{Kind: yaml.SequenceNode, Content: []*yaml.Node{n}}
	}
	if n.Kind != yaml.SequenceNode {
		d.add(path, "must be a list, not %s; write it as [a, b], or start each item's line with a dash and a space", describe(n))
		return
	}
	v.SetZero()
	for i, node := range n.Content {
		if d.budget < 0 {
			return
		}
		elem := fresh(v.Type().Elem())
		d.lines[item(path, i)] = node.Line
		d.decode(item(path, i), node, elem)
		v.Set(reflect.Append(v, elem))
	}
}

func (d *decoder) section(path string, n *yaml.Node, v reflect.Value) {
	keys := keysOf(v.Type())
	for _, e := range d.entries(path, n, 0) {
		at := child(path, e.name)
		i := slices.Index(keys, e.name)
		if i < 0 {
			d.addAt(e.line, at, "unknown key; %s", unknownKey{e.name, keys})
			continue
		}
		d.lines[at] = e.line
		d.decode(at, e.value, v.Field(i))
	}
}

func (d *decoder) mapping(path string, n *yaml.Node, v reflect.Value) {
	v.SetZero()
	for _, e := range d.entries(path, n, 0) {
		if v.IsNil() {
			v.Set(reflect.MakeMap(v.Type()))
		}
		at, elem := child(path, e.name), fresh(v.Type().Elem())
		d.lines[at] = e.line
		d.decode(at, e.value, elem)
		v.SetMapIndex(reflect.ValueOf(e.name).Convert(v.Type().Key()), elem)
	}
}

type entry struct {
	name  string
	line  int
	value *yaml.Node
}

// entries lists a mapping's keys, each once. Its own keys beat merged ones, and an earlier merge beats a later.
func (d *decoder) entries(path string, n *yaml.Node, depth int) []entry {
	var (
		entries []entry
		merges  []*yaml.Node
		seen    = map[string]int{}
	)
	for pair := range slices.Chunk(n.Content, 2) {
		key, value, line := resolve(pair[0]), pair[1], pair[0].Line
		switch {
		case !d.spend(key):
			return nil
		case key.Kind != yaml.ScalarNode:
			d.addAt(line, path, "a key must be a name, not %s; is a template not filled in?", describe(key))
		case key.ShortTag() == "!!merge" && resolve(value).Kind == yaml.SequenceNode:
			for _, m := range resolve(value).Content {
				if !d.spend(m) {
					return nil
				}
				merges = append(merges, m)
			}
		case key.ShortTag() == "!!merge":
			merges = append(merges, value)
		case seen[key.Value] > 0:
			d.addAt(line, child(path, key.Value), "already set on line %d; keep one of the two", seen[key.Value])
		default:
			seen[key.Value] = line
			entries = append(entries, entry{key.Value, line, value})
		}
	}
	for _, m := range merges {
		if resolve(m).Kind != yaml.MappingNode || depth == maxMergeDepth {
			d.addAt(m.Line, child(path, "<<"), "must merge a set of keys, other than itself and at most %d merges deep", maxMergeDepth)
			continue
		}
		for _, e := range d.entries(path, resolve(m), depth+1) {
			if seen[e.name] == 0 {
				seen[e.name] = e.line
				entries = append(entries, e)
			}
		}
	}
	return entries
}

// unknownKey puts off the search for a hint, which is slow, until the problem is known to be shown.
type unknownKey struct {
	name string
	keys []string
}

func (k unknownKey) String() string { return keyHint(k.name, k.keys) }

// keyHint says what to write in place of an unknown key.
func keyHint(name string, keys []string) string {
	if near := nearest(name, keys); near != "" {
		return fmt.Sprintf("did you mean %q?", near)
	}
	if homes := pathsTo(name, "", reflect.TypeFor[Config]()); len(homes) > 0 {
		return fmt.Sprintf("did you mean %s? Check the indentation", oneOf(homes))
	}
	return "use " + oneOf(keys)
}

// pathsTo finds the places below the section t where name is a key.
func pathsTo(name, path string, t reflect.Type) []string {
	var paths []string
	for i, key := range keysOf(t) {
		at, field := child(path, key), t.Field(i).Type
		if key == name {
			paths = append(paths, at)
			continue
		}
		switch field.Kind() {
		case reflect.Slice:
			at, field = at+"[]", field.Elem()
		case reflect.Pointer:
			field = field.Elem()
		}
		if field.Kind() == reflect.Struct && !isScalar(fresh(field)) {
			paths = append(paths, pathsTo(name, at, field)...)
		}
	}
	return paths
}

// keysOf returns the key of each of a struct's fields.
func keysOf(t reflect.Type) []string {
	keys := make([]string, t.NumField())
	for i := range keys {
		keys[i], _, _ = strings.Cut(t.Field(i).Tag.Get("yaml"), ",")
	}
	return keys
}

// fresh returns a new, addressable value that holds its type's defaults.
func fresh(t reflect.Type) reflect.Value {
	p := reflect.New(t)
	if d, ok := p.Interface().(defaulter); ok {
		d.setDefaults()
	}
	return p.Elem()
}

func resolve(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }

func describe(n *yaml.Node) string {
	switch n.Kind {
	case yaml.MappingNode:
		return "a set of keys"
	case yaml.SequenceNode:
		return "a list"
	default:
		return "the value " + quote(n.Value)
	}
}

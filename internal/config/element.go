package config

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// element is a YAML value with its alias resolved.
type element struct {
	*yaml.Node
	// key is the value's key, if it is in a mapping.
	key string
	// line is where a problem with the value is reported: at its key or list item, or at the alias that brought it here.
	line int
	// aliased and merged say that the value came through an alias or a merge key (<<).
	aliased, merged bool
}

// below returns the element for n, which is written inside e on the given line.
func (e element) below(n *yaml.Node, line int) element {
	if !e.aliased {
		e.line = line
	}
	if e.Node = n; n.Kind == yaml.AliasNode {
		e.Node, e.aliased = n.Alias, true
	}
	return e
}

// items returns the items of a list. Any other value counts as a list of itself.
func (e element) items() (items []element) {
	if e.Kind != yaml.SequenceNode {
		return []element{e}
	}
	for _, n := range e.Content {
		items = append(items, e.below(n, n.Line))
	}
	return items
}

// appendEntries appends the values of a mapping in YAML's order of precedence: its own, then those of each mapping that it merges.
func (r *report) appendEntries(entries []element, path string, mapping element) []element {
	var merges []element
	firstLine := map[string]int{}
	for pair := range slices.Chunk(mapping.Content, 2) {
		key, value := mapping.below(pair[0], pair[0].Line), mapping.below(pair[1], pair[0].Line)
		switch {
		case isNull(key.Node):
			// nodeinit/v1 ignores an entry whose key is null.
		case key.Kind != yaml.ScalarNode || key.Decode(&value.key) != nil:
			r.addAt(key.line, path, "a key must be a name, not %s; is a template not filled in?", describe(key.Node))
		case firstLine[value.key] > 0:
			r.addAt(key.line, child(path, value.key), "already set on line %d; keep one of the two", firstLine[value.key])
		case key.ShortTag() == "!!merge" && value.key == "<<":
			firstLine[value.key], merges = key.line, value.items()
		default:
			firstLine[value.key], entries = key.line, append(entries, value)
		}
	}
	for _, merge := range merges {
		if merge.merged = true; isMapping(merge.Node) && hasSupportedTag(merge.Node) {
			entries = r.appendEntries(entries, path, merge)
		} else {
			r.addAt(merge.line, child(path, "<<"), "can merge only a set of keys with no tag; write an alias of one, as in <<: *defaults")
		}
	}
	return entries
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }

// isMapping counts null as an empty mapping, since that is what remains of a section whose lines are all commented out.
func isMapping(n *yaml.Node) bool { return n.Kind == yaml.MappingNode || isNull(n) }

// hasSupportedTag is false for !!binary, and for a custom tag such as !Ref, which is a template that was never filled in.
func hasSupportedTag(n *yaml.Node) bool {
	return strings.HasPrefix(n.ShortTag(), "!!") && n.ShortTag() != "!!binary"
}

// describe names a value for a message.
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

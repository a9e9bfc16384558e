package specs

import (
	"bytes"
	"encoding/json"
	"strings"

	"go.yaml.in/yaml/v3"
)

// source is a value as JSON, with the means to find its parts in the file.
type source struct {
	json []byte
	at   place
	// node is the YAML that the JSON was made from, if it was, in the document that starts at top.
	node *yaml.Node
	top  place
	// cut is the text of a long List whose items were emptied, to be parsed a few at a time.
	cut []byte
}

func (s source) trimmed() source {
	text := bytes.TrimLeft(s.json, " \t\n")
	s.at, s.json = s.at.down(countLines(s.json[:len(s.json)-len(text)])), text
	return s
}

// items returns the sources of the elements of an array: s itself, or its key "items".
func (s source) items(elements []span) []source {
	list := s.node
	if list != nil && list.Kind == yaml.MappingNode {
		list = child(list, "items")
	}
	items := make([]source, len(elements))
	at, rest := s.at, s.json
	for i, element := range elements {
		items[i] = source{json: element, at: at, node: s.node, top: s.top}
		if s.node == nil {
			start := max(bytes.Index(rest, element), 0)
			items[i].at = at.down(countLines(rest[:start]))
			at, rest = items[i].at.down(countLines(element)), rest[min(start+len(element), len(rest)):]
		} else if list != nil && len(list.Content) == len(elements) {
			items[i].node = list.Content[i]
			items[i].at = s.top.down(list.Content[i].Line - 1)
		}
	}
	return items
}

// locate finds the value of which a type error speaks, or else the object.
func (s source) locate(err *json.UnmarshalTypeError) place {
	if s.node == nil {
		return s.at.down(countLines(s.json[:min(int(err.Offset), len(s.json))]))
	}
	kind, _, _ := strings.Cut(err.Value, " ")
	if n := find(s.node, strings.Split(err.Field, "."), kind); n != nil {
		return s.top.down(n.Line - 1)
	}
	return s.at
}

// find returns the first value of a JSON kind at a path, which leaves out indexes and the keys of maps.
func find(n *yaml.Node, path []string, kind string) *yaml.Node {
	if len(path) == 0 && jsonKind(n) == kind {
		return n
	}
	if len(path) > 0 && n.Kind == yaml.MappingNode {
		if below := child(n, path[0]); below != nil {
			return find(below, path[1:], kind)
		}
		// The path also names the Go structs that are embedded.
		if name := path[0]; name != "" && name[0] >= 'A' && name[0] <= 'Z' {
			return find(n, path[1:], kind)
		}
		return nil
	}
	for _, below := range n.Content {
		if found := find(below, path, kind); found != nil {
			return found
		}
	}
	return nil
}

func child(mapping *yaml.Node, key string) *yaml.Node {
	for i := 0; i+1 < len(mapping.Content); i += 2 {
		if mapping.Content[i].Value == key {
			return mapping.Content[i+1]
		}
	}
	return nil
}

func jsonKind(n *yaml.Node) string {
	switch n.ShortTag() {
	case "!!map":
		return "object"
	case "!!seq":
		return "array"
	case "!!int", "!!float":
		return "number"
	case "!!bool":
		return "bool"
	}
	// To kubectl these words are booleans.
	switch strings.ToLower(n.Value) {
	case "y", "yes", "on", "n", "no", "off":
		if n.Style == 0 {
			return "bool"
		}
	}
	return "string"
}

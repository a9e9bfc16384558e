package config

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/nodeinit/nodeinit/internal/input"
)

const (
	// maxSize is the largest file that is read, in bytes.
	maxSize = 1 << 20
	// maxExpandedSize limits a document with its aliases written out, since a few lines of nested aliases can stand for gigabytes.
	maxExpandedSize = 16 * maxSize
)

// readDocument parses the file, and returns the mapping at the root of its only document. Empty documents do not count.
// If the problem comes after that document, it returns both.
func readDocument(data []byte) (root *yaml.Node, problem *Problem) {
	const howToStart = `start with the lines "apiVersion: ` + APIVersion + `" and "kind: ` + Kind + `"`
	if len(data) > maxSize {
		return nil, &Problem{Message: "the file is larger than 1 MiB; check that it is nodeinit's configuration"}
	}
	text := withoutJSONEscapes(input.UTF8(data))
	for documents := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		if err := documents.Decode(&document); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return root, syntaxProblem(text, err)
		}
		switch n := document.Content[0]; {
		case isNull(n):
		case root != nil:
			return root, &Problem{Line: n.Line, Message: "a second document starts here; merge it into the first"}
		case n.Kind != yaml.MappingNode:
			return nil, &Problem{Line: n.Line, Message: "the file holds " + describe(n) + ", not keys; " + howToStart}
		case expandedSize(n, map[*yaml.Node]int{}) > maxExpandedSize:
			return nil, &Problem{Line: n.Line, Message: "aliases expand the file beyond 16 MiB; use fewer aliases, and none inside its own anchor"}
		default:
			root = n
		}
	}
	if root == nil {
		return nil, &Problem{Line: 1, Message: "the file is empty; " + howToStart}
	}
	return root, nil
}

// expandedSize estimates the bytes that n takes with its aliases written out. It measures each anchor once, and keeps the result in anchors.
func expandedSize(n *yaml.Node, anchors map[*yaml.Node]int) int {
	const nodeOverhead, tooLarge = 16, maxExpandedSize + 1
	if n.Kind == yaml.AliasNode {
		return anchors[n.Alias]
	}
	if n.Anchor != "" {
		anchors[n] = tooLarge // An alias inside its own anchor expands without end.
	}
	size := nodeOverhead + len(n.Value)
	for _, below := range n.Content {
		size = min(size+expandedSize(below, anchors), tooLarge)
	}
	if n.Anchor != "" {
		anchors[n] = size
	}
	return size
}

// withoutJSONEscapes replaces the two escapes of JSON that the YAML parser lacks, \/ and surrogate pairs, with their characters.
func withoutJSONEscapes(text []byte) []byte {
	if !json.Valid(text) {
		return text
	}
	return regexp.MustCompile(`(?i)\\ud[89ab]\w\w\\ud[c-f]\w\w|\\[\\/]`).ReplaceAllFunc(text, func(escape []byte) []byte {
		var s string
		if err := json.Unmarshal([]byte(`"`+string(escape)+`"`), &s); err != nil || s == `\` {
			return escape
		}
		return []byte(s)
	})
}

// syntaxProblem reports a syntax error. The YAML parser has no error type for one, and gives its line only as a prefix of the text.
func syntaxProblem(text []byte, err error) *Problem {
	line, message := 1, strings.TrimPrefix(err.Error(), "yaml: ")
	if _, err := fmt.Sscanf(message, "line %d:", &line); err == nil {
		_, message, _ = strings.Cut(message, ": ")
	}
	// The parser quotes the name of an unknown alias, which may be a secret that starts with *.
	message, _, _ = strings.Cut(message, " '")
	return &Problem{Line: line, Message: fmt.Sprintf("not valid YAML (%.120s); %s", message, input.YAMLFix(text, message))}
}

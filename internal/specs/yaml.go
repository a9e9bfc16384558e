package specs

import (
	"bytes"
	"errors"
	"io"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	kubeyaml "sigs.k8s.io/yaml"

	"github.com/nodeinit/nodeinit/internal/alias"
)

// yamlDocument reads one document. Its tree gives the lines and the cost of aliases, but its values
// come from kubectl's own library, which has other rules for words such as "yes".
func (r *reader) yamlDocument(at place, doc []byte) {
	if foreign(doc, len(doc)-len(bytes.TrimLeft(doc, " "))) {
		r.objects++
		return
	}
	// Bytes of another encoding do no harm in a comment.
	if !utf8.Valid(doc) {
		doc = bytes.ToValidUTF8(doc, []byte(string(utf8.RuneError)))
	}
	text := thinned(doc)
	root, err := parse(text)
	if err != nil && len(text) < len(doc) && strings.Contains(err.Error(), "unknown anchor") {
		text = doc
		root, err = parse(text)
	}
	if errors.Is(err, errTooLarge) {
		r.fail(at, "this document is larger than %d MiB; split it with --- lines, or give it as JSON", maxParsed>>20)
		return
	} else if err != nil {
		r.failSyntax(at, text, err)
		return
	}
	if key := repeatedKey(root); key != nil {
		if !r.failTemplate(at, text) {
			r.fail(at.down(key.Line-1), "the key %.60q comes twice; put a --- line between two objects", key.Value)
		}
		return
	}
	cost := alias.Cost(root, maxAliased)
	if r.aliased+cost > maxAliased {
		r.fail(at, "its aliases expand to more than %d MiB; use fewer", maxAliased>>20)
		return
	}
	r.aliased += cost
	data, err := kubeyaml.YAMLToJSON(text)
	if err != nil {
		r.failSyntax(at, text, err)
		return
	}
	r.value(source{at: at, json: data, node: root, top: at}, "", 0)
}

var errTooLarge = errors.New("too large")

func parse(text []byte) (*yaml.Node, error) {
	if len(text) > maxParsed {
		return nil, errTooLarge
	}
	var doc yaml.Node
	stream := yaml.NewDecoder(bytes.NewReader(text))
	if err := stream.Decode(&doc); err != nil {
		return nil, err
	}
	// The library would pass over whatever follows a complete value.
	if err := stream.Decode(new(yaml.Node)); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	return doc.Content[0], nil
}

// repeatedKey finds the sign of two objects with no marker between them, of which the first would be lost.
func repeatedKey(root *yaml.Node) *yaml.Node {
	seen := map[string]bool{}
	for i := 0; root.Kind == yaml.MappingNode && i < len(root.Content); i += 2 {
		key := root.Content[i]
		if seen[key.Value] && (key.Value == "apiVersion" || key.Value == "kind") {
			return key
		}
		seen[key.Value] = true
	}
	return nil
}

var (
	errorLine = regexp.MustCompile(`^line (\d+): `)
	// An action at the start of a line or of a value, unlike one in a quoted string, is never meant as YAML.
	templateAction = regexp.MustCompile(`(?m)^[^#"'\n]*(\{\{|\{%)`)
	noBreakSpace   = regexp.MustCompile(`(?m)^[^#"'\n]*\x{a0}`)
)

const renderFix = "this is a template; render it first, as with helm template"

func (r *reader) failTemplate(at place, text []byte) bool {
	found := templateAction.FindIndex(text)
	if found != nil {
		r.fail(at.down(countLines(text[:found[0]])), renderFix)
	}
	return found != nil
}

// failSyntax restates an error of the YAML library, whose line is only to be had from its text.
func (r *reader) failSyntax(at place, text []byte, err error) {
	if r.failTemplate(at, text) {
		return
	}
	line, message := 1, strings.TrimPrefix(err.Error(), "yaml: ")
	if match := errorLine.FindStringSubmatch(message); match != nil {
		line, _ = strconv.Atoi(match[1])
		message = message[len(match[0]):]
	}
	// The rest would quote the file's values.
	message, _, _ = strings.Cut(message, ":")
	message, _, _ = strings.Cut(message, " `")
	fix := "check the indentation, quotes and brackets from here on"
	switch nbsp := noBreakSpace.FindIndex(text); {
	case bytes.HasPrefix(text, []byte("```")), bytes.Contains(text, []byte("\n```")):
		fix = "remove the ``` lines around the manifest"
	case nbsp != nil:
		line, fix = 1+countLines(text[:nbsp[0]]), "replace the no-break space (U+00A0) on this line with a plain one"
	case strings.Contains(message, "anchor"):
		fix = "quote a value that starts with * or &, and define an anchor before its alias"
	case strings.Contains(message, "tab character"), strings.Contains(message, "cannot start any token"):
		fix = "indent with spaces, not tabs, and quote a value that starts with @, % or `"
	}
	r.fail(at.down(line-1), "not valid YAML (%.120s); %s", message, fix)
}

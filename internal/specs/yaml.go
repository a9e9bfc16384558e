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

	"github.com/nodeinit/nodeinit/internal/yamltext"
)

// yamlDocument reads one document, and parses no more of it at once than it must.
func (r *reader) yamlDocument(at place, doc []byte) {
	if foreign(doc, len(doc)-len(bytes.TrimLeft(doc, " "))) {
		r.objects++
		return
	}
	// Bytes of another encoding do no harm in a comment.
	if !utf8.Valid(doc) {
		doc = bytes.ToValidUTF8(doc, []byte(string(utf8.RuneError)))
	}
	text, cut := emptied(doc, listItem.foreign), []byte(nil)
	if tooLarge(text) {
		text, cut = emptied(doc, func(listItem) bool { return true }), doc
	}
	root, err := parse(text)
	if len(text) < len(doc) && unknownAnchor(err) {
		text, cut = doc, nil
		root, err = parse(text)
	}
	if s, ok := r.converted(at, text, root, err); ok {
		s.cut = cut
		r.value(s, "", 0)
	}
}

// cutItems reads the items that were cut from a long List, in which the parser found count empty ones.
func (r *reader) cutItems(list source, count int, implied string, depth int) {
	for range listItems(list.cut) {
		count--
	}
	if count != 0 {
		r.failTooLarge(list.at)
		return
	}
	for line, text := range batches(list.cut) {
		if r.stopped {
			return
		}
		at := list.top.down(line)
		if root, err := parse(text); unknownAnchor(err) {
			r.fail(at, "an alias from here on has no anchor in its item, and the List is too long for items to share one; write the value out")
		} else if s, ok := r.converted(at, text, root, err); ok {
			r.items(s, s.json, implied, depth)
		}
	}
}

func unknownAnchor(err error) bool {
	return err != nil && strings.Contains(err.Error(), "unknown anchor")
}

// converted takes what parse made of a text. The tree gives the lines and the cost of aliases, but the
// values come from kubectl's own library, which has other rules for words such as "yes".
func (r *reader) converted(at place, text []byte, root *yaml.Node, err error) (source, bool) {
	if errors.Is(err, errTooLarge) {
		r.failTooLarge(at)
		return source{}, false
	}
	if r.parsed += yamltext.Entries(text); r.parsed > maxAllParsed {
		r.stop(at, "the YAML has more than %d keys and list items in all; keep only this cluster's DaemonSets", maxAllParsed)
		return source{}, false
	}
	if err != nil {
		r.failSyntax(at, text, err)
		return source{}, false
	}
	if key := repeatedKey(root); key != nil {
		if !r.failTemplate(at, text) {
			r.fail(at.down(key.Line-1), "the key %.60q comes twice; put a --- line between two objects", key.Value)
		}
		return source{}, false
	}
	cost := yamltext.AliasCost(root, maxAliased)
	if r.aliased+cost > maxAliased {
		r.fail(at, "its aliases expand to more than %d MiB; use fewer", maxAliased>>20)
		return source{}, false
	}
	r.aliased += cost
	data, err := kubeyaml.YAMLToJSON(text)
	if err != nil {
		r.failSyntax(at, text, err)
		return source{}, false
	}
	return source{at: at, json: data, node: root, top: at}, true
}

var errTooLarge = errors.New("too large")

func tooLarge(text []byte) bool { return len(text) > maxParsed || yamltext.Entries(text) > maxItems }

func (r *reader) failTooLarge(at place) {
	r.fail(at, "the YAML here is larger than %d MiB, or has more than %d keys, list items and commas; split it with --- lines, or give it as JSON",
		maxParsed>>20, maxItems)
}

func parse(text []byte) (*yaml.Node, error) {
	if tooLarge(text) {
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
	case bytes.HasPrefix(text, []byte("//")):
		line, fix = 1, "remove the // comment, which neither JSON nor YAML allows"
	case nbsp != nil:
		line, fix = 1+countLines(text[:nbsp[0]]), "replace the no-break space (U+00A0) on this line with a plain one"
	case strings.Contains(message, "anchor"):
		fix = "quote a value that starts with * or &, and define an anchor before its alias"
	case strings.Contains(message, "tab character"), strings.Contains(message, "cannot start any token"):
		fix = "indent with spaces, not tabs, and quote a value that starts with @, % or `"
	}
	r.fail(at.down(line-1), "not valid YAML (%.120s); %s", message, fix)
}

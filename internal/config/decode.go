package config

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/input"
)

// Parse reads a configuration and fills in the defaults. It does not touch the host.
// Any error is an *Error that lists every mistake, with name as its file.
func Parse(name string, data []byte) (Config, error) {
	c, _, err := parse(name, data, func(*file) {})
	return c, err
}

// parse also returns the top-level keys that are set. more adds rules.
func parse(name string, data []byte, more func(*file)) (Config, []string, error) {
	f := &file{config: Default(), report: report{lines: map[string]int{}, faulty: map[string]bool{}}}
	if problem := f.read(data); problem != nil {
		return Config{}, nil, &Error{File: name, Problems: []Problem{*problem}}
	}
	c := f.config
	if c.Taint.LiftedBy == ByController && !f.has("taint.key") {
		c.Taint.Key = api.ControllerTaintKey
	}
	more(f)
	c.validate(&f.report)
	if err := f.err(name); err != nil {
		return Config{}, nil, err
	}
	// Only the default can be later, and a short required deadline is no mistake.
	c.Deadline.Optional = min(c.Deadline.Optional, c.Deadline.Required)
	return c, f.keys, nil
}

// file is a configuration that is being read. The YAML library decodes it. Its errors name only a line, which in {a: 1, b: 2}
// does not tell the key, so each node's line is first replaced by its index in places.
type file struct {
	config Config
	report
	places []place
	// keys are the top-level ones.
	keys []string
	// fatal is a problem that leaves nothing else worth saying.
	fatal *Problem
}

type place struct {
	path string
	line int
	node *yaml.Node
	// written is the value before it was normalized, and drop takes it out of the document.
	written yaml.Node
	drop    func()
}

// read returns a problem with the whole file. Others go to the report.
func (f *file) read(data []byte) *Problem {
	if len(data) > maxSize {
		return &Problem{Message: "the file is larger than 1 MiB; check that it is nodeinit's configuration"}
	}
	text := withoutJSONEscapes(input.UTF8(data))
	documents := yaml.NewDecoder(bytes.NewReader(text))
	documents.KnownFields(true)
	// The library passes over a document that is empty.
	for f.fatal == nil {
		if err := documents.Decode(f); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return syntaxProblem(text, err)
		}
	}
	if f.places == nil && f.fatal == nil {
		return &Problem{Line: 1, Message: "the file is empty; " + howToStart}
	}
	return f.fatal
}

const howToStart = `start with the lines "apiVersion: ` + APIVersion + `" and "kind: ` + Kind + `"`

// tree gets hold of the nodes that the library is about to decode.
type tree struct{ root *yaml.Node }

func (t *tree) UnmarshalYAML(n *yaml.Node) error {
	t.root = n
	return nil
}

// UnmarshalYAML has the library's older form, since only that one keeps KnownFields.
func (f *file) UnmarshalYAML(decode func(any) error) error {
	var t tree
	switch err := decode(&t); {
	case err != nil:
		return err
	case f.places != nil:
		f.fatal = &Problem{Line: t.root.Line, Message: "a second document starts here; merge it into the first"}
		return nil
	case t.root.Kind != yaml.MappingNode:
		f.fatal = &Problem{Line: t.root.Line, Message: "the file holds " + describe(t.root) + ", not keys; " + howToStart}
		return nil
	}
	f.prepare("", t.root, t.root.Line, func() {})

	// The library leaves out a list's item that has any mistake, so it is asked again without the values that it has refused.
	for again := true; again; {
		f.config = Default()
		err := decode(&f.config)
		refused, ok := errors.AsType[*yaml.TypeError](err)
		if err == nil {
			break
		} else if !ok {
			return err
		}
		again = false
		for _, message := range refused.Errors {
			again = f.explain(message) || again
		}
	}
	f.noteWhatIsSet(t.root)
	return nil
}

// noteWhatIsSet finds the keys that count as set though they come by a merge, and refuses another version or kind, which has other keys.
func (f *file) noteWhatIsSet(root *yaml.Node) {
	var set struct {
		APIVersion yaml.Node `yaml:"apiVersion"`
		Kind       yaml.Node
		Taint      struct{ Key yaml.Node }
		Deadline   struct{ Optional yaml.Node }
	}
	var top map[string]yaml.Node
	_ = errors.Join(root.Decode(&set), root.Decode(&top)) // The whole has just been decoded.
	f.keys = slices.Sorted(maps.Keys(top))
	for path, n := range map[string]yaml.Node{"apiVersion": set.APIVersion, "kind": set.Kind, "taint.key": set.Taint.Key, "deadline.optional": set.Deadline.Optional} {
		if !n.IsZero() {
			f.lines[path] = f.places[n.Line].line
		}
	}
	unsupported := func(key, have, want, fix string) {
		if have != want && f.fatal == nil {
			f.fatal = &Problem{Line: f.lines[key], Key: key, Message: fmt.Sprintf("%s is not supported: this build reads %s; %s", quote(have), want, fix)}
		}
	}
	unsupported("apiVersion", f.config.APIVersion, APIVersion, "write that, or upgrade nodeinit if the file is for a newer one")
	unsupported("kind", f.config.Kind, Kind, "write that")
}

// prepare numbers n and all below it, and takes out what the library would pass over in silence or give up at.
func (f *file) prepare(path string, n *yaml.Node, line int, drop func()) {
	f.lines[path] = cmp.Or(f.lines[path], line)
	f.places = append(f.places, place{path, line, n, *n, drop})
	n.Line = len(f.places) - 1
	switch tag := n.ShortTag(); {
	case n.Kind == yaml.AliasNode:
		f.prepareAlias(path, n.Alias, line, drop)
	// A tag such as !Ref is a template that was never filled in.
	case !strings.HasPrefix(tag, "!!") || tag == "!!binary":
		f.add(path, "the tag %s is not supported; write the value itself, in quotes if it starts with !", quote(tag))
		drop()
	case n.Kind == yaml.SequenceNode:
		for i, element := range n.Content {
			dropList := func() { f.faulty[path] = true; drop() }
			f.prepare(item(path, i), element, element.Line, f.replaceItem(item(path, i), &n.Content[i], placeholders, dropList))
		}
	case n.Kind == yaml.MappingNode:
		f.prepareKeys(path, n)
	case strings.ContainsRune(n.Value, utf8.RuneError):
		f.add(path, "holds bytes that are not UTF-8; save the file as UTF-8")
	default:
		normalize(n)
	}
}

// prepareAlias ties an alias to its anchor, which is where the library reports any mistake.
func (f *file) prepareAlias(path string, anchor *yaml.Node, line int, drop func()) {
	// The anchor has no number if it is in a value that was dropped unread.
	if anchor.Line >= len(f.places) || f.places[anchor.Line].node != anchor {
		f.prepare(path, anchor, line, drop)
		return
	}
	dropAnchor := f.places[anchor.Line].drop
	f.places[anchor.Line].drop = func() { dropAnchor(); f.faulty[path] = true; drop() }
}

// placeholders fit a list of sections, and a list of strings or numbers.
var placeholders = []yaml.Node{{Kind: yaml.MappingNode}, {Kind: yaml.ScalarNode, Value: "1"}}

// replaceItem drops a list's item by putting the next placeholder there, so that the later items keep their numbers and are still validated.
func (f *file) replaceItem(path string, slot **yaml.Node, untried []yaml.Node, dropList func()) (drop func()) {
	if len(untried) == 0 {
		return dropList
	}
	return func() {
		f.faulty[path] = true
		*slot = new(untried[0])
		f.prepare(path, *slot, f.lines[path], f.replaceItem(path, slot, untried[1:], dropList))
	}
}

func (f *file) prepareKeys(path string, n *yaml.Node) {
	first := map[string]int{}
	for pair := range slices.Chunk(slices.Clone(n.Content), 2) {
		key, at, line := pair[0], child(path, pair[0].Value), pair[0].Line
		drop := func() {
			if i := slices.Index(n.Content, key); i >= 0 {
				n.Content = slices.Delete(n.Content, i, i+2)
			}
		}
		switch {
		case key.Kind == yaml.MappingNode || key.Kind == yaml.SequenceNode:
			f.addAt(line, path, "a key must be a name, not %s; is a template not filled in?", describe(key))
			drop()
		case first[key.Value] > 0:
			f.addAt(line, at, "already set on line %d; keep one of the two", first[key.Value])
			drop()
		default:
			first[key.Value], key.Line = line, len(f.places)
			f.prepare(at, pair[1], line, drop)
		}
	}
}

var plainNumber = regexp.MustCompile(`^[1-9][0-9]{0,17}$`)

// normalize lets the key's type decide what a value means, not YAML's guess. The library would
// read 010 as 8 and 2.5 as 2, refuse "8" as a number and 0 as a duration, and keep the default for an empty value.
func normalize(n *yaml.Node) {
	switch word := strings.ToLower(n.Value); {
	case n.ShortTag() == "!!null":
		// A section whose lines are all commented out keeps its defaults.
		n.Kind, n.Tag, n.Value = yaml.MappingNode, "!!map", ""
	case plainNumber.MatchString(word), word == "true", word == "false":
		n.Tag, n.Style = "", 0
	default:
		n.Tag = "!!str"
	}
}

// withoutJSONEscapes spells out the two escapes of JSON that the YAML library lacks: \/ and surrogate pairs.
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

var libraryError = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)`)

func lineAndMessage(text string) (int, string) {
	match := libraryError.FindStringSubmatch(text)
	line, _ := strconv.Atoi(match[1])
	return line, match[2]
}

func syntaxProblem(text []byte, err error) *Problem {
	line, message := lineAndMessage(err.Error())
	// The rest may be a secret that starts with *.
	message, _, _ = strings.Cut(message, " '")
	return &Problem{Line: max(line, 1), Message: fmt.Sprintf("not valid YAML (%.120s); %s", message, input.YAMLFix(text, message))}
}

package specs

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	kubeyaml "sigs.k8s.io/yaml"

	"github.com/nodeinit/nodeinit/internal/input"
)

// content reads the documents of one file, as kubectl does. A mistake in one document does not affect the others.
func (r *reader) content(in source, data []byte) {
	// The YAML reader finds --- only after a line feed, and files that were joined with cat each have a byte order mark.
	text := []byte(strings.NewReplacer("\r\n", "\n", "\r", "\n", "\ufeff", "").Replace(string(input.UTF8(data))))
	if bytes.IndexByte(text, 0) >= 0 {
		r.fail(in.path, "it is not text; unpack it, or save it as UTF-8")
		return
	}
	objects, others, errs := r.objects, r.others, len(r.errs)
	documents := utilyaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(text)))
	for line := 1; !r.stopped && (!r.static || r.objects == objects); {
		doc, err := documents.Read()
		if err != nil {
			if !errors.Is(err, io.EOF) {
				r.fail(in.path, "%.200s; put --- on a line of its own", err.Error())
			}
			break
		}
		r.document(in.path, line, doc)
		line += bytes.Count(doc, []byte("\n")) + 1
	}
	if r.objects == objects && r.others > others && len(r.errs) == errs {
		if in.named {
			r.fail(in.path, "it holds no Kubernetes object; give manifests, each with an apiVersion and a kind")
		} else {
			r.warn(in.path, "skipped, as it holds no Kubernetes object")
		}
	}
}

// document reads YAML, or any number of JSON values.
func (r *reader) document(file string, line int, doc []byte) {
	at := fmt.Sprint(file, ":", line)
	stream, values := json.NewDecoder(bytes.NewReader(doc)), []json.RawMessage{}
	for value := (json.RawMessage{}); stream.Decode(&value) == nil; value = nil {
		values = append(values, value)
	}
	if len(values) == 0 || len(bytes.TrimSpace(doc[stream.InputOffset():])) > 0 {
		value, err := toJSON(doc)
		// The YAML library would read the first JSON value, and silently ignore the rest.
		if rest := bytes.TrimSpace(doc[stream.InputOffset():]); len(values) > 1 || len(values) == 1 && rest[0] == '{' {
			err = errors.New("what follows the last whole JSON value is broken")
		}
		if err != nil {
			r.failSyntax(file, line, doc, err)
			return
		}
		values = []json.RawMessage{value}
	}
	for i, value := range values {
		if i == 0 || !r.static {
			r.value(at, value, "")
		}
	}
}

// toJSON accepts repeated keys, as kubectl does, because Helm charts contain them. A repeated kind is refused: it means that
// a --- is missing between two objects, and the first object would be lost.
func toJSON(doc []byte) ([]byte, error) {
	if len(kindLine.FindAllIndex(doc, 2)) > 1 {
		return kubeyaml.YAMLToJSONStrict(doc)
	}
	return kubeyaml.YAMLToJSON(doc)
}

var (
	kindLine  = regexp.MustCompile(`\nkind:|^kind:`)
	errorLine = regexp.MustCompile(`line (\d+): ([^:\n` + "`" + `]*)`)
	// templateAction matches a template's {{ or {% outside comments and quoted strings, where it is never meant as YAML.
	templateAction = regexp.MustCompile(`(?m)^[^#"'\n]*(\{\{|\{%)`)
)

const renderFix = "this is a template; render it first, as with helm template"

// failSyntax reports an error of the YAML library. It converts the line number from the document's to the file's, and drops
// the end of the message, which may quote a value.
func (r *reader) failSyntax(file string, line int, doc []byte, err error) {
	if found := templateAction.FindIndex(doc); found != nil {
		r.fail(fmt.Sprint(file, ":", line+bytes.Count(doc[:found[0]], []byte("\n"))), renderFix)
		return
	}
	message, _, _ := strings.Cut(strings.TrimPrefix(err.Error(), "yaml: "), ":")
	if match := errorLine.FindStringSubmatch(err.Error()); match != nil {
		within, _ := strconv.Atoi(match[1])
		line, message = line+within-1, match[2]
	}
	fix := input.YAMLFix(doc, message)
	if strings.Contains(message, "already set") {
		fix = "put a --- line between two objects"
	}
	r.fail(fmt.Sprint(file, ":", line), "not valid YAML or JSON (%.120s); %s", message, fix)
}

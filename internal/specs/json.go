package specs

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
)

// jsonStream reads a document that is one JSON value or several in a row. It returns false for YAML,
// which may start with a bracket too.
func (r *reader) jsonStream(at place, doc []byte) bool {
	if text := bytes.TrimSpace(doc); text[0] != '{' && text[0] != '[' {
		return false
	}
	if json.Valid(doc) {
		r.value(source{at: at, json: doc}, "", 0)
		return true
	}
	stream := json.NewDecoder(bytes.NewReader(doc))
	for offset, first := 0, true; !r.stopped; first = false {
		err := stream.Decode(new(skipped))
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			if first && !plainlyJSON(doc) {
				return false
			}
			r.failJSON(at, doc[offset:], err)
			break
		}
		end := int(stream.InputOffset())
		r.value(source{at: at, json: doc[offset:end]}, "", 0)
		at, offset = at.down(countLines(doc[offset:end])), end
		if r.static {
			break
		}
	}
	return true
}

// plainlyJSON reports whether a document that is not valid JSON was meant to be, and is no YAML either.
func plainlyJSON(doc []byte) bool {
	if !bytes.HasPrefix(bytes.TrimLeft(doc, "{[ \t\n"), []byte(`"`)) {
		return false
	}
	_, err := parse(doc)
	return err != nil
}

func (r *reader) failJSON(at place, rest []byte, err error) {
	if onlyComments(rest) {
		return
	}
	// A stream's offsets are not to be relied on, so the value is scanned again alone.
	end := len(bytes.TrimRight(rest, " \t\n"))
	if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(rest, new(skipped))); ok {
		end, err = min(end, int(syntax.Offset)), syntax
	}
	r.fail(at.down(countLines(rest[:end])), "not valid JSON (%w); check the commas, quotes and brackets up to here", err)
}

func onlyComments(text []byte) bool {
	for line := range bytes.Lines(text) {
		if !isBlank(line) {
			return false
		}
	}
	return true
}

// skipped is a value that is passed over.
type skipped struct{}

func (*skipped) UnmarshalJSON([]byte) error { return nil }

// present is a value of which it only matters that it is there.
type present bool

func (p *present) UnmarshalJSON([]byte) error {
	*p = true
	return nil
}

// span is a value within the text that is being unmarshalled. Unlike a json.RawMessage it is no copy.
type span []byte

func (s *span) UnmarshalJSON(data []byte) error {
	*s = data
	return nil
}

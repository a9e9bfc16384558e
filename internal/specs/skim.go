package specs

import (
	"bytes"
	"regexp"
)

// A chart's output is mostly CRDs. Skimming tells them by their lines, and so spares the parser's time
// and memory. Whatever it is not sure of is left to the parser.

var kindLine = regexp.MustCompile(`^kind: +["']?(\w+)["']?\s*(#.*)?\n?$`)

// foreign reports whether a block mapping, whose keys are at the given column, is plainly of no wanted kind.
func foreign(block []byte, column int) bool {
	found := false
	for line := range bytes.Lines(block) {
		if len(line) <= column || line[column] != 'k' || len(bytes.Trim(line[:column], " -")) > 0 {
			continue
		}
		if key := line[column:]; bytes.HasPrefix(key, []byte("kind:")) {
			match := kindLine.FindSubmatch(key)
			if match == nil || wanted(string(match[1])) {
				return false
			}
			found = true
		}
	}
	return found
}

// thinned returns a List with its foreign items emptied, and every other line where it was.
func thinned(doc []byte) []byte {
	var out []byte
	copied, offset := 0, 0
	inItems, dash, start, column := false, -1, -1, 0
	endItem := func() {
		if start >= 0 && foreign(doc[start:offset], column) {
			out = append(append(out, doc[copied:start+dash+1]...), bytes.Repeat([]byte("\n"), countLines(doc[start:offset]))...)
			copied = offset
		}
		start = -1
	}
	for line := range bytes.Lines(doc) {
		text := bytes.TrimLeft(line, " ")
		switch indent := len(line) - len(text); {
		case isBlank(text), inItems && dash >= 0 && indent > dash:
		case inItems && bytes.HasPrefix(text, []byte("- ")) && (dash < 0 || indent == dash):
			endItem()
			dash, start, column = indent, offset, len(line)-len(bytes.TrimLeft(text[1:], " "))
		default:
			endItem()
			inItems, dash = string(bytes.TrimRight(line, " \n")) == "items:", -1
		}
		offset += len(line)
	}
	endItem()
	if copied == 0 {
		return doc
	}
	return append(out, doc[copied:]...)
}

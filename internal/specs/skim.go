package specs

import (
	"bytes"
	"iter"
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

// listItem is the lines of one item of a List.
type listItem struct {
	text []byte
	// start and line are the bytes and the lines before it in its document.
	start, line int
	// dash and column are the columns of its dash and of its keys.
	dash, column int
}

func (i listItem) foreign() bool { return foreign(i.text, i.column) }

// listItems yields the items under a document's key "items", if they are written with dashes.
func listItems(doc []byte) iter.Seq[listItem] {
	return func(yield func(listItem) bool) {
		var item listItem
		offset, number := 0, 0
		inItems, open := false, false
		for line := range bytes.Lines(doc) {
			text := bytes.TrimLeft(line, " ")
			if indent := len(line) - len(text); isBlank(text) || open && indent > item.dash {
				item.text = doc[item.start : offset+len(line)]
			} else {
				if open && !yield(item) {
					return
				}
				dashed := bytes.HasPrefix(text, []byte("- ")) || string(text) == "-\n"
				if open = inItems && dashed && (!open || indent == item.dash); open {
					item = listItem{line, offset, number, indent, len(line) - len(bytes.TrimLeft(text[1:], " "))}
				} else {
					inItems = string(bytes.TrimRight(line, " \n")) == "items:"
				}
			}
			offset += len(line)
			number++
		}
		if open {
			yield(item)
		}
	}
}

// batchSize is about how much of a long List is parsed at once. One by one, small items would cost half as much again.
const batchSize = 16 << 10

// batches yields runs of a List's items that are not foreign, each with the number of lines before it.
func batches(doc []byte) iter.Seq2[int, []byte] {
	return func(yield func(int, []byte) bool) {
		line, start, end := 0, 0, 0
		for item := range listItems(doc) {
			if item.foreign() {
				continue
			}
			if item.start != end || end-start+len(item.text) > batchSize {
				if end > start && !yield(line, doc[start:end]) {
					return
				}
				line, start = item.line, item.start
			}
			end = item.start + len(item.text)
		}
		if end > start {
			yield(line, doc[start:end])
		}
	}
}

// emptied returns a List with the chosen items emptied, and every other line where it was.
// It makes no copy that would still be too large to parse.
func emptied(doc []byte, chosen func(listItem) bool) []byte {
	var out []byte
	copied := 0
	for item := range listItems(doc) {
		if !chosen(item) {
			continue
		}
		if len(out)+item.start-copied > maxParsed {
			return doc
		}
		out = append(append(out, doc[copied:item.start+item.dash+1]...), bytes.Repeat([]byte("\n"), countLines(item.text))...)
		copied = item.start + len(item.text)
	}
	if copied == 0 || len(out)+len(doc)-copied > maxParsed {
		return doc
	}
	return append(out, doc[copied:]...)
}

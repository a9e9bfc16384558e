package specs

import (
	"bytes"
	"iter"
	"regexp"

	"github.com/nodeinit/nodeinit/internal/yamltext"
)

// content reads the documents of one file.
func (r *reader) content(at place, data []byte, named bool) {
	text := plainText(data)
	if bytes.IndexByte(text, 0) >= 0 {
		r.fail(at, "it is not text; unpack it, or save it as UTF-8")
		return
	}
	objects, others, errs := r.objects, r.others, len(r.errs)
	for line, doc := range documents(text) {
		if r.stopped || (r.static && r.objects > objects) {
			break
		}
		if start := (place{at.file, line}); !r.jsonStream(start, doc) {
			r.yamlDocument(start, doc)
		}
	}
	if r.objects == objects && r.others > others && len(r.errs) == errs {
		if named {
			r.fail(at, "it holds no Kubernetes object; give manifests, each with an apiVersion and a kind")
		} else {
			r.warn(at, "skipped, as it holds no Kubernetes object")
		}
	}
}

// plainText also drops the marks within, of which files that were joined with cat have one each.
func plainText(data []byte) []byte {
	text := yamltext.Plain(data)
	if mark := []byte(yamltext.BOM); bytes.Contains(text, mark) {
		return bytes.ReplaceAll(text, mark, nil)
	}
	return text
}

// documents yields each document that has more than comments, from its first such line, with that line's number.
// YAML allows a marker at the start of a line nowhere else, so this needs no parser, and a mistake in one
// document spoils no other.
func documents(text []byte) iter.Seq2[int, []byte] {
	return func(yield func(int, []byte) bool) {
		start, first, offset, number := -1, 0, 0, 0
		// helm install --dry-run puts a release's details before its manifests, and free text after them.
		prose := helmHeader.Match(text[:min(len(text), 1024)])
		helm := prose
		for line := range bytes.Lines(text) {
			number++
			rest := line
			marker, notes := isMarker(line), helm && string(line) == "NOTES:\n"
			if marker || notes {
				if start >= 0 && !yield(first, text[start:offset]) || notes {
					return
				}
				start, rest, prose = -1, line[3:], false
			}
			offset += len(line)
			if start < 0 && !prose && !isBlank(rest) && line[0] != '%' {
				start, first = offset-len(rest), number
			}
		}
		if start >= 0 {
			yield(first, text[start:])
		}
	}
}

var helmHeader = regexp.MustCompile(`(?m)^NAME: .*\nLAST DEPLOYED: `)

func isMarker(line []byte) bool {
	return (bytes.HasPrefix(line, []byte("---")) || bytes.HasPrefix(line, []byte("..."))) &&
		(len(line) == 3 || line[3] == ' ' || line[3] == '\t' || line[3] == '\n')
}

func isBlank(line []byte) bool {
	line = bytes.TrimSpace(line)
	return len(line) == 0 || line[0] == '#'
}

func countLines(text []byte) int { return bytes.Count(text, []byte("\n")) }

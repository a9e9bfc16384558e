package userdata

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// fitsLiteral reports whether PyYAML reads a literal block of data back unchanged. YAML 1.1 takes CR, NEL,
// LS and PS for line ends, and refuses control characters. Older PyYAML also refuses all past U+FFFF.
func fitsLiteral(data []byte) bool {
	return utf8.Valid(data) && !bytes.ContainsFunc(data, func(r rune) bool {
		return r != '\n' && r != '\t' && (!unicode.IsGraphic(r) || r > 0xffff)
	})
}

func isASCII(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return r > unicode.MaxASCII })
}

// asLiteral is written by hand because the YAML library gives up on a block at a tab or a trailing space.
func asLiteral(data []byte) string {
	text, header := string(data), "|"
	// Otherwise the first line that is not empty sets the indentation.
	if strings.IndexAny(text, " \t\n") == 0 {
		header += "2"
	}
	switch {
	case !strings.HasSuffix(text, "\n"):
		header += "-"
	case text == "\n" || strings.HasSuffix(text, "\n\n"):
		header += "+"
	}
	return "    content: " + header + "\n" + indent(text)
}

// indent makes text the body of a literal block in an item of a top-level list.
func indent(text string) string {
	var b strings.Builder
	for line := range strings.Lines(text) {
		if line != "\n" {
			b.WriteString("      " + strings.TrimSuffix(line, "\n"))
		}
		b.WriteByte('\n')
	}
	return b.String()
}

func asBase64(data []byte) string { return encoded("b64", data) }

func asGzip(data []byte) string {
	// The level is valid, and a buffer takes every write.
	var packed bytes.Buffer
	w, _ := gzip.NewWriterLevel(&packed, gzip.BestCompression)
	_, _ = w.Write(data)
	_ = w.Close()
	return encoded("gz+b64", packed.Bytes())
}

func encoded(encoding string, data []byte) string {
	return fmt.Sprintf("    encoding: %s\n    content: %q\n", encoding, base64.StdEncoding.EncodeToString(data))
}

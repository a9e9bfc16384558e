package config

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/nodeinit/nodeinit/internal/yamltext"
)

// plainText turns a file as editors save it into UTF-8 with LF line ends. Bytes of another encoding
// become U+FFFD, which does no harm in a comment and is refused in a value.
func plainText(data []byte) ([]byte, *Problem) {
	data = bytes.ToValidUTF8(yamltext.Plain(data), []byte(string(utf8.RuneError)))

	// The YAML library refuses these too, but does not say where they are.
	at := bytes.IndexFunc(data, func(r rune) bool { return unicode.IsControl(r) && r != '\n' && r != '\t' })
	if at >= 0 {
		r, _ := utf8.DecodeRune(data[at:])
		return nil, &Problem{
			Line:    1 + bytes.Count(data[:at], []byte("\n")),
			Message: fmt.Sprintf("the control character %U is not allowed; remove it, and save the file as UTF-8 text", r),
		}
	}
	if json.Valid(data) {
		data = plainEscapes(data)
	}
	return data, nil
}

// plainEscapes spells out the two escapes of JSON that the YAML library lacks: \/ and surrogate pairs.
func plainEscapes(data []byte) []byte {
	escapes := regexp.MustCompile(`(?i)\\ud[89ab]\w\w\\ud[c-f]\w\w|\\[\\/]`)
	return escapes.ReplaceAllFunc(data, func(escape []byte) []byte {
		var s string
		if err := json.Unmarshal([]byte(`"`+string(escape)+`"`), &s); err != nil || s == `\` {
			return escape
		}
		return []byte(s)
	})
}

// syntaxProblem restates an error of the YAML library, whose line is only to be had from its text.
func syntaxProblem(text []byte, err error) *Problem {
	line, message := 0, strings.TrimPrefix(err.Error(), "yaml: ")
	if rest, ok := strings.CutPrefix(message, "line "); ok {
		number, rest, _ := strings.Cut(rest, ": ")
		if n, err := strconv.Atoi(number); err == nil {
			line, message = n, rest
		}
	}
	fix := "check the indentation, quotes and brackets from here on"
	switch nbsp := regexp.MustCompile(`(?m)^[^#"'\n]*\x{a0}`).FindIndex(text); {
	case bytes.HasPrefix(bytes.TrimSpace(text), []byte("```")):
		fix = "remove the ``` lines around the file"
	case nbsp != nil:
		line = 1 + bytes.Count(text[:nbsp[0]], []byte("\n"))
		fix = "replace the no-break space (U+00A0) on this line with a plain one"
	case strings.Contains(message, "anchor"), strings.Contains(message, "alphabetic or numeric"):
		fix = "quote a value that starts with * or &, and define an anchor before its alias"
		if name, ok := strings.CutPrefix(message, "unknown anchor '"); ok {
			name, _, _ = strings.Cut(name, "'")
			before, _, _ := bytes.Cut(text, []byte("*"+name))
			line = 1 + bytes.Count(before, []byte("\n"))
			message = "unknown anchor" // Its name may be a secret that starts with *.
		}
	case strings.Contains(message, "tab character"), strings.Contains(message, "cannot start any token"):
		fix = "indent with spaces, not tabs, and quote a value that starts with @, % or `"
	}
	return &Problem{Line: max(line, 1), Message: fmt.Sprintf("not valid YAML (%.120s); %s", message, fix)}
}

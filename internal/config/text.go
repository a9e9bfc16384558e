package config

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// plainText turns a file as editors save it into UTF-8 with LF line ends. Bytes of another encoding
// become U+FFFD, which does no harm in a comment and is refused in a value.
func plainText(data []byte) ([]byte, *Problem) {
	if len(data) >= 2 {
		switch head := string(data[:2]); {
		case head == "\xff\xfe", head[0] != 0 && head[1] == 0:
			data = fromUTF16(data, binary.LittleEndian)
		case head == "\xfe\xff", head[0] == 0 && head[1] != 0:
			data = fromUTF16(data, binary.BigEndian)
		}
	}
	data = bytes.ToValidUTF8(data, []byte(string(utf8.RuneError)))
	data = bytes.TrimLeft(data, "\ufeff")
	data = bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n"))
	data = bytes.ReplaceAll(data, []byte("\r"), []byte("\n"))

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

func fromUTF16(data []byte, order binary.ByteOrder) []byte {
	units := make([]uint16, 0, len(data)/2+1)
	for ; len(data) >= 2; data = data[2:] {
		units = append(units, order.Uint16(data))
	}
	if len(data) > 0 {
		units = append(units, utf8.RuneError)
	}
	return []byte(string(utf16.Decode(units)))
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

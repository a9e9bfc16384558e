// Package syntax reads and writes text the way systemd does: unit files,
// command lines, environment files and time spans. It touches no file.
//
// systemd has three sets of quoting rules, and none is the shell's: one for a
// line in a unit, one for an environment file, and one for splitting $VARIABLE.
package syntax

import (
	"errors"
	"fmt"
	"path"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

const blanks = " \t\r\n"

// Word is one word of a line in a unit.
type Word struct {
	Raw  string // as written
	Text string // without quotes and escapes; specifiers and variables remain
}

// Words splits the value of a setting such as ExecStart= or Environment=.
func Words(line string) ([]Word, error) {
	words, closed := split(line, unescapeC)
	if !closed {
		return nil, errors.New("a quote is not closed")
	}
	return words, nil
}

// SplitVariable splits a variable's value, as systemd does for a word $NAME. A backslash only escapes the next character,
// and an unclosed quote is accepted.
func SplitVariable(value string) []string {
	words, _ := split(value, func(s string) (string, int) {
		n := min(len(s), 2)
		return s[1:n], n
	})
	var texts []string
	for _, w := range words {
		texts = append(texts, w.Text)
	}
	return texts
}

// JoinVariable is the inverse of SplitVariable.
func JoinVariable(args []string) string {
	words := make([]string, len(args))
	for i, arg := range args {
		words[i] = arg
		if arg == "" || strings.ContainsAny(arg, blanks+`"'\`) {
			words[i] = `"` + backslash(arg, `"\`) + `"`
		}
	}
	return strings.Join(words, " ")
}

// split cuts s at blanks outside quotes. A quote may open in the middle of a
// word. unescape gets the text from a backslash on, and returns what it stands
// for and how many bytes that took.
func split(s string, unescape func(string) (string, int)) (words []Word, closed bool) {
	var quote byte
	for s = strings.TrimLeft(s, blanks); s != ""; s = strings.TrimLeft(s, blanks) {
		var text strings.Builder
		i := 0
		for i < len(s) && (quote != 0 || strings.IndexByte(blanks, s[i]) < 0) {
			switch c := s[i]; {
			case c == '\\':
				meaning, n := unescape(s[i:])
				text.WriteString(meaning)
				i += n - 1
			case quote != 0 && c == quote:
				quote = 0
			case quote == 0 && (c == '"' || c == '\''):
				quote = c
			default:
				text.WriteByte(c)
			}
			i++
		}
		words = append(words, Word{Raw: s[:i], Text: text.String()})
		s = s[i:]
	}
	return words, quote == 0
}

// unescapeC reads one C escape. systemd keeps an unknown one as it stands.
func unescapeC(s string) (string, int) {
	if len(s) < 2 {
		return s, len(s)
	}
	switch s[1] {
	case 's':
		return " ", 2
	case '"', '\'':
		return s[1:2], 2
	}
	r, multibyte, rest, err := strconv.UnquoteChar(s, 0)
	switch {
	case err != nil || r == 0:
		return s[:2], 2
	case multibyte:
		return string(r), len(s) - len(rest)
	default:
		return string([]byte{byte(r)}), len(s) - len(rest)
	}
}

// Quote writes text as one word that Words reads back. systemd still expands specifiers and variables in that word; use
// Literal for text that must arrive unchanged.
func Quote(text string) string {
	var b strings.Builder
	valid := utf8.ValidString(text)
	for _, c := range []byte(text) {
		switch {
		case c == '"' || c == '\\':
			b.Write([]byte{'\\', c})
		case c < ' ' || c == 0x7f || c >= utf8.RuneSelf && !valid:
			fmt.Fprintf(&b, `\x%02x`, c)
		default:
			b.WriteByte(c)
		}
	}
	if b.String() == text && text != "" && !strings.ContainsAny(text, " ';") {
		return text
	}
	return `"` + b.String() + `"`
}

// Literal writes text as one argument of a command, with nothing left to expand.
func Literal(text string) string {
	return Quote(strings.NewReplacer("%", "%%", "$", "$$").Replace(text))
}

// maxCommand is the most that Linux takes as a command line, whatever the limit of the stack.
// Each argument also takes perArgument, for its pointer and its closing NUL.
const (
	maxCommand  = 6 << 20
	perArgument = 9
)

// ExpandAll expands the variables in a command's words. It fails if the result is longer than Linux can start.
func ExpandAll(words []string, env map[string]string) ([]string, error) {
	var args []string
	size := 0
	for _, word := range words {
		expanded, text := Expand(word, env), 0
		for _, arg := range expanded {
			text += len(arg) + perArgument
		}
		// A variable full of blanks yields no argument, but its length counts too, to bound the time spent on splitting.
		if name, ok := wholeVariable(word); ok {
			text = max(text, len(env[name]))
		}
		if size += text; size > maxCommand {
			return nil, fmt.Errorf("the command expands to more than the %d MiB that Linux can start; shorten its variables, or repeat them less", maxCommand>>20)
		}
		args = append(args, expanded...)
	}
	return args, nil
}

func wholeVariable(word string) (name string, ok bool) {
	name, ok = strings.CutPrefix(word, "$")
	return name, ok && !strings.HasPrefix(name, "{") && !strings.HasPrefix(name, "$")
}

// Expand replaces the variables in one word of a command. $NAME counts only as
// a whole word, quoted or not, and gives any number of arguments. ${NAME} counts
// anywhere and is never split. It stops once the word is so long that ExpandAll refuses it.
func Expand(word string, env map[string]string) []string {
	if name, ok := wholeVariable(word); ok {
		return SplitVariable(env[name])
	}
	var b strings.Builder
	for word != "" && b.Len() <= maxCommand {
		if rest, ok := strings.CutPrefix(word, "$$"); ok {
			b.WriteByte('$')
			word = rest
			continue
		}
		if rest, ok := strings.CutPrefix(word, "${"); ok {
			end := strings.IndexAny(rest, ":}")
			if end < 0 {
				return []string{b.String() + word}
			}
			if rest[end] == '}' {
				b.WriteString(env[rest[:end]])
			} else { // ${NAME:-default} means nothing in a command
				b.WriteString("${" + rest[:end+1])
			}
			word = rest[end+1:]
			continue
		}
		b.WriteByte(word[0])
		word = word[1:]
	}
	return []string{b.String()}
}

// backslash puts a backslash before each byte of s that is in special.
func backslash(s, special string) string {
	var b strings.Builder
	for _, c := range []byte(s) {
		if strings.IndexByte(special, c) >= 0 {
			b.WriteByte('\\')
		}
		b.WriteByte(c)
	}
	return b.String()
}

// CheckProgram refuses a path that systemd would not run, however it is quoted.
func CheckProgram(program string) error {
	unsafe := func(r rune) bool { return unicode.IsControl(r) || strings.ContainsRune(`"'\$*?[`, r) }
	if !path.IsAbs(program) || strings.HasSuffix(program, "/") || strings.ContainsFunc(program, unsafe) || !utf8.ValidString(program) {
		return fmt.Errorf("cannot have systemd run %q: put the binary at a plain, absolute path such as /usr/local/bin/nodeinit", program)
	}
	return nil
}

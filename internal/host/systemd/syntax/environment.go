package syntax

import "strings"

// escapable is what a backslash protects between double quotes.
const escapable = "\"\\`$"

// Assignment is the line of an environment file that sets name to value.
func Assignment(name, value string) string {
	return name + `="` + backslash(value, escapable) + "\"\n"
}

// Environment reads an environment file. As in systemd, nothing is expanded, and a line that is not an assignment to a valid
// name is ignored.
func Environment(text string) map[string]string {
	env := map[string]string{}
	for text = strings.TrimLeft(text, blanks); text != ""; text = strings.TrimLeft(text, blanks) {
		stops := "=\r\n"
		if text[0] == '#' || text[0] == ';' {
			stops = "\r\n"
		}
		end := strings.IndexAny(text, stops)
		if end < 0 {
			break
		}
		if text[end] != '=' {
			text = text[end:]
			continue
		}
		name := strings.TrimRight(text[:end], blanks)
		var value string
		value, text = readValue(text[end+1:])
		if ValidName(name) {
			env[name] = value
		}
	}
	return env
}

// ValidName reports whether systemd accepts name for a variable.
func ValidName(name string) bool {
	for i, c := range name {
		letter := c == '_' || 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z'
		if !letter && (i == 0 || c < '0' || c > '9') {
			return false
		}
	}
	return name != ""
}

// readValue reads any number of quoted parts, then bare text to the line's end.
// Once bare text has begun, quotes are ordinary characters.
func readValue(s string) (value, rest string) {
	var b []byte
	for {
		s = strings.TrimLeft(s, " \t")
		var part string
		switch {
		case strings.HasPrefix(s, "'"):
			part, s, _ = strings.Cut(s[1:], "'")
		case strings.HasPrefix(s, `"`):
			part, s = readDoubleQuoted(s[1:])
		default:
			part, s = readBare(s)
			return string(b) + part, s
		}
		b = append(b, part...)
	}
}

func readDoubleQuoted(s string) (value, rest string) {
	var b []byte
	for i := 0; i < len(s); i++ {
		switch {
		case s[i] == '"':
			return string(b), s[i+1:]
		case s[i] != '\\':
			b = append(b, s[i])
		case i+1 < len(s):
			i++
			if strings.IndexByte(escapable, s[i]) >= 0 {
				b = append(b, s[i])
			} else if s[i] != '\n' {
				b = append(b, '\\', s[i])
			}
		}
	}
	return string(b), ""
}

func readBare(s string) (value, rest string) {
	var b []byte
	keep, i := 0, 0 // keep is the length without trailing blanks
	for ; i < len(s) && s[i] != '\n' && s[i] != '\r'; i++ {
		if s[i] != '\\' {
			if b = append(b, s[i]); s[i] != ' ' && s[i] != '\t' {
				keep = len(b)
			}
			continue
		}
		if i+1 < len(s) {
			if i++; s[i] != '\n' && s[i] != '\r' {
				b = append(b, s[i])
			}
		}
		keep = len(b)
	}
	return string(b[:keep]), s[i:]
}

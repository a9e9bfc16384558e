package config

import (
	"strconv"
	"strings"
	"time"
)

// child is the path of a key in the mapping at path.
func child(path, key string) string { return join(path, pathKey(key, "")) }

func join(path, key string) string {
	if path == "" {
		return key
	}
	return path + "." + key
}

// pathKey is a key as a path shows it: in quotes if it is empty, long or unprintable, or has one of the special characters.
func pathKey(key, special string) string {
	if key == "" || len(key) > maxQuoted || strings.ContainsAny(key, special) || strings.ContainsFunc(key, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return quote(key)
	}
	return key
}

// item is the path of an element of the list at path.
func item(path string, i int) string { return path + "[" + strconv.Itoa(i) + "]" }

const maxQuoted = 100

// quote makes a user's text short and safe to print.
func quote(s string) string {
	if len(s) > maxQuoted {
		s = strings.ToValidUTF8(s[:maxQuoted], "") + "..."
	}
	return strconv.Quote(s)
}

// oneOf lists choices as "a, b or c".
func oneOf(choices []string) string {
	last := len(choices) - 1
	if last < 1 {
		return strings.Join(choices, "")
	}
	return strings.Join(choices[:last], ", ") + " or " + choices[last]
}

// formatDuration leaves out the zeros of time.Duration's "1h0m0s".
func formatDuration(d time.Duration) string {
	s := d.String()
	if strings.HasSuffix(s, "m0s") {
		s = strings.TrimSuffix(s, "0s")
	}
	if strings.HasSuffix(s, "h0m") {
		s = strings.TrimSuffix(s, "0m")
	}
	return s
}

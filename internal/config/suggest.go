package config

import (
	"fmt"
	"reflect"
	"strings"
)

// sectionKey is a key as the file spells it, with the struct type of the section that it is in.
type sectionKey struct {
	section reflect.Type
	name    string
}

// suggestKey says what to write in place of a key that its section does not have.
func suggestKey(key sectionKey) string {
	if near := nearest(key.name, keysOf(key.section)); near != "" {
		return fmt.Sprintf("did you mean %q?", near)
	}
	if paths := pathsOfKey(key.name, "", reflect.TypeFor[Config]()); len(paths) > 0 {
		return fmt.Sprintf("did you mean %s? Check the indentation", oneOf(paths))
	}
	return "use " + oneOf(keysOf(key.section))
}

// nearest returns the choice that word is probably a misspelling of, or "".
func nearest(word string, choices []string) string {
	if len(word) > maxQuoted {
		return ""
	}
	best, limit := "", min(3, len(word)/3)+1
	for _, c := range choices {
		if d := distance(strings.ToLower(word), strings.ToLower(c)); d < limit {
			best, limit = c, d
		}
	}
	return best
}

// distance counts the insertions, deletions, changes and swaps that turn a into b.
func distance(a, b string) int {
	d := make([][]int, len(a)+1)
	for i := range d {
		d[i] = make([]int, len(b)+1)
		for j := range d[i] {
			switch {
			case i == 0 || j == 0:
				d[i][j] = i + j
			case a[i-1] == b[j-1]:
				d[i][j] = d[i-1][j-1]
			case i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1]:
				d[i][j] = 1 + min(d[i-2][j-2], d[i-1][j], d[i][j-1])
			default:
				d[i][j] = 1 + min(d[i-1][j-1], d[i-1][j], d[i][j-1])
			}
		}
	}
	return d[len(a)][len(b)]
}

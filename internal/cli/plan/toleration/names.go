package toleration

import (
	"regexp"
	"strings"

	"github.com/nodeinit/nodeinit/internal/input"
)

const longestName = 253 // The API server's limit.

var plainWord = regexp.MustCompile(`^\w[\w./-]*$`)

// word returns a name from a manifest in a form that is safe to print in a terminal and to paste into a shell.
func word(name string) string {
	name = input.Line(name, longestName)
	if plainWord.MatchString(name) {
		return name
	}
	return "'" + strings.ReplaceAll(name, "'", `'\''`) + "'"
}

func qualified(namespace, name string) string {
	if namespace == "" {
		return word(name)
	}
	return word(namespace) + "/" + word(name)
}

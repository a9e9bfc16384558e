// Package input handles what comes from outside the program: files as people save them, text that
// must be made safe for a terminal, and errors that are the user's to fix.
package input

import (
	"regexp"
	"strings"
	"unicode"
)

// escapes matches ECMA-48's control sequences, its command strings such as a window's title, and its short escapes.
var escapes = regexp.MustCompile(`(\x1b\[|\x{9b})[0-?]*[ -/]*[@-~]?|\x1b[\]PX^_][^\a\x1b\n]*(\a|\x1b\\)|\x1b[ -/]*[0-~]`)

// Plain removes escape sequences, such as colours, and turns each other unprintable character into a space.
func Plain(text string) string {
	return strings.Map(func(r rune) rune {
		if !unicode.IsGraphic(r) {
			return ' '
		}
		return r
	}, escapes.ReplaceAllString(text, ""))
}

// LongestReason is the maximum length of a check's reason, in bytes.
const LongestReason = 400

// Line is like Plain, but also collapses white space, and cuts the result to limit bytes.
func Line(text string, limit int) string {
	text = strings.Join(strings.Fields(Plain(strings.ToValidUTF8(text, "?"))), " ")
	if len(text) > limit {
		text = strings.ToValidUTF8(text[:limit-len("...")], "") + "..."
	}
	return text
}

// Tail shortens a name to width characters. It keeps the end, because the names of images and DaemonSets often share their
// start.
func Tail(name string, width int) string {
	if runes := []rune(name); len(runes) > width {
		return "..." + string(runes[len(runes)-width+3:])
	}
	return name
}

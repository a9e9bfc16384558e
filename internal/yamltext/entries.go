package yamltext

import "unicode/utf8"

// Entries estimates the keys and list items in a text by its punctuation. The parser takes hundreds of
// bytes for each, and cannot be told to stop. Punctuation in strings and comments counts too, since to
// misjudge where one ends would let anything through. A tree has at most three nodes an entry, and its root.
func Entries(text []byte) int {
	entries := 0
	for i, c := range text {
		switch c {
		case ',', '[', '{':
			entries++
		case ':', '-', '?':
			// Some of YAML's line ends are not ASCII.
			if i+1 == len(text) || text[i+1] <= ' ' || text[i+1] >= utf8.RuneSelf {
				entries++
			}
		}
	}
	return entries
}

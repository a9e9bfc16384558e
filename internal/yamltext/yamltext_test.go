package yamltext

import (
	"testing"

	"go.yaml.in/yaml/v3"
)

func TestPlain(t *testing.T) {
	for text, want := range map[string]string{
		"":                             "",
		"a\r\nb\rc\n":                  "a\nb\nc\n",
		BOM + BOM + "a" + BOM:          "a" + BOM,
		"caf\xe9":                      "caf\xe9",
		"\xff\xfe\xe9\x00\r\x00\n\x00": "é\n",
		"\xfe\xff\x00a":                "a",
		"a\x00=\xd8\x00\xde":           "a\U0001f600",
		"\x00a\x00":                    "a\ufffd",
	} {
		if got := string(Plain([]byte(text))); got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}

func TestEntries(t *testing.T) {
	for text, want := range map[string]int{
		"image: registry.example:5000/a-b:1": 1,
		"args:\n- --v=2\n-":                  3,
		`{"a":[1,2,3],"b":0}`:                5,
		"-\u2028-\u0085- a":                  3,
	} {
		if got := Entries([]byte(text)); got != want {
			t.Errorf("%q: got %d, want %d", text, got, want)
		}
	}
}

func nodes(n *yaml.Node) int {
	count := 1
	for _, below := range n.Content {
		count += nodes(below)
	}
	return count
}

func FuzzEntriesBoundTheTree(f *testing.F) {
	for _, seed := range []string{"{a,b,c}", `["a":b,"a":b,?a,?b]`, "? ? ? a\n?\n", "- - -\n-\t\n", "a:\u2029b:\u2029", "[&a a,*a:b]", "[[[[]]]]"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var doc yaml.Node
		text := Plain(data)
		if yaml.Unmarshal(text, &doc) != nil || len(doc.Content) == 0 {
			return
		}
		if got, entries := nodes(doc.Content[0]), Entries(text); got > 3*entries+1 {
			t.Fatalf("%q has %d nodes for %d entries", text, got, entries)
		}
	})
}

package config

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"unicode"

	"github.com/google/go-cmp/cmp"
	"go.yaml.in/yaml/v3"

	"github.com/nodeinit/nodeinit/internal/input"
)

// wantRoundTrip requires that each problem with text has a valid line, and that a valid config keeps its hash through Marshal and Parse.
func wantRoundTrip(t *testing.T, text []byte) {
	t.Helper()
	c, err := Parse("c.yaml", text)
	if e, ok := errors.AsType[*Error](err); ok {
		// YAML also ends lines at CR, U+2028 and U+2029, and reports the end of the file on the line after the last.
		plain := bytes.ReplaceAll(input.UTF8(text), []byte("\r"), []byte("\n"))
		lines := 2 + strings.Count(string(plain), "\n") + strings.Count(string(plain), "\u2028") + strings.Count(string(plain), "\u2029")
		for _, p := range e.Problems {
			wholeFile := strings.Contains(p.Message, "1 MiB") || strings.HasSuffix(p.Message, "fix those above first")
			if p.Line < 1 && !wholeFile || p.Line > lines && plain != nil || strings.ContainsFunc(p.Key+p.Message, unicode.IsControl) {
				t.Fatalf("%#v, in a file of %d lines", p, lines)
			}
		}
		return
	} else if err != nil {
		t.Fatalf("got %v, want an *Error", err)
	}
	out, err := yaml.Marshal(c)
	if err != nil {
		t.Fatal(err)
	}
	if again := mustParse(t, string(out)); c.Hash() != again.Hash() {
		t.Fatalf("%s\nread back from:\n%s", cmp.Diff(c, again), out)
	}
}

func FuzzProblemsNameALine(f *testing.F) {
	for _, seed := range []string{
		everyKey, everyCheck, head + "mode: *m", head + "taint: &t {<<: [*t, 1]}\n? [a]\n", head + "a: 'b", "\xff\xfea\x00:\x00",
		`{"apiVersion": "nodeinit\/v1", "kind": "Config", "deadline": {"run": ["\ud83d\ude00"]}}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(wantRoundTrip)
}

// FuzzValues puts a text in place of one key or value of a good file. Changing the file's bytes seldom gets past its syntax.
func FuzzValues(f *testing.F) {
	var roots, scalars []*yaml.Node
	var owners []int
	var walk func(*yaml.Node)
	walk = func(n *yaml.Node) {
		if n.Kind == yaml.ScalarNode {
			scalars, owners = append(scalars, n), append(owners, len(roots)-1)
		}
		for _, below := range n.Content {
			walk(below)
		}
	}
	for _, text := range []string{everyKey, everyCheck} {
		root := new(yaml.Node)
		if err := yaml.Unmarshal([]byte(text), root); err != nil {
			f.Fatal(err)
		}
		roots = append(roots, root)
		walk(root)
	}
	odd := []string{"", "0", "null", "<<", " a", "0%", "0.0000001%", "7.999999999Ei", "1.5k", "1ns", "2562047h47m16.854775807s", "\u0085"}
	for i := range scalars {
		f.Add(uint16(i), odd[i%len(odd)])
	}
	f.Fuzz(func(t *testing.T, which uint16, value string) {
		i := int(which) % len(scalars)
		defer func(before yaml.Node) { *scalars[i] = before }(*scalars[i])
		*scalars[i] = yaml.Node{Kind: yaml.ScalarNode, Style: yaml.DoubleQuotedStyle, Value: strings.ToValidUTF8(value, ""), Anchor: scalars[i].Anchor}
		text, err := yaml.Marshal(roots[owners[i]])
		if err != nil {
			t.Fatal(err)
		}
		wantRoundTrip(t, text)
	})
}

func TestBombsAreRefusedInLittleMemory(t *testing.T) {
	nested, merges := "a0: &a0 [x, x]\n", "taint:\n  <<:\n  - &m0 {key: a}\n"
	for i := range 60 {
		nested += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	for i := range 15 {
		merges += fmt.Sprintf("  - &m%d {<<: [%s]}\n", i+1, strings.Repeat(fmt.Sprintf("*m%d, ", i), 9))
	}
	for name, c := range map[string]struct {
		text, says string
		size       int64
		mostMiB    int
	}{
		"a byte too large": {size: maxSize + 1, says: "larger than 1 MiB", mostMiB: 8},
		"4 GiB":            {size: 1 << 32, says: "larger than 1 MiB", mostMiB: 8},
		"nested aliases":   {text: nested + "deadline: {run: *a60}", says: "aliases", mostMiB: 8},

		"merges": {text: merges, says: "aliases", mostMiB: 32},
		"lists within lists": {
			text: "checks: [&c {exec: {command: [" + strings.Repeat("a,", 1<<12) + "]}}" + strings.Repeat(", *c", 1<<12) + "]", says: "aliases", mostMiB: 64,
		},
	} {
		path := filepath.Join(t.TempDir(), "c.yaml")
		if err := errors.Join(os.WriteFile(path, []byte(head+c.text), 0o600), os.Truncate(path, max(c.size, int64(len(head+c.text))))); err != nil {
			t.Fatal(err)
		}
		var err error
		if used := allocated(func() { _, _, err = FileAt(path, true).Load() }); !strings.Contains(fmt.Sprint(err), c.says) || used > c.mostMiB<<20 {
			t.Errorf("%s: got %.200v, with %d MiB allocated", name, err, used>>20)
		}
	}
}

// allocated counts the bytes that f allocates, which bound both its memory and the work of copying.
func allocated(f func()) int {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return int(after.TotalAlloc - before.TotalAlloc)
}

package syntax

import (
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"
	"testing"
)

// A setting names the line on which it begins, and written again alone it means the same.
func FuzzSettings(f *testing.F) {
	f.Add("[Unit]\nA = 1 \n\n[Service]\n# comment \\\nB=x \\\n; inside\n  y\nC=ends\\\\\nnoise\nD=\nE=open \\")
	f.Add("\ufeff[Service\r\n\\\nA\\\n=\\ \rB=1\x00=2")
	f.Fuzz(func(t *testing.T, text string) {
		clean := strings.NewReplacer("\r\n", "\n", "\r", "\n", "\x00", "\n").Replace(text)
		settings := Settings(text)
		if windows := Settings(strings.ReplaceAll(clean, "\n", "\r\n")); !slices.Equal(windows, settings) {
			t.Fatalf("got %+v, but with CRLF %+v", settings, windows)
		}
		lines, last := strings.Split(strings.TrimPrefix(clean, "\ufeff"), "\n"), 0
		for _, s := range settings {
			if s.Line <= last || s.Line > len(lines) {
				t.Fatalf("%+v follows line %d, of %d", s, last, len(lines))
			}
			last = s.Line
			if line := strings.TrimLeft(lines[s.Line-1], blanks); !Continues(line) && (!strings.HasPrefix(line, s.Key) || !strings.Contains(line, "=")) {
				t.Fatalf("%+v is not on its line, %q", s, line)
			}
			// The blank keeps a last backslash from joining lines.
			again := Settings(fmt.Sprintf("[%s]\nK=%s \n", s.Section, s.Value))
			if want := []Setting{{s.Section, "K", s.Value, 2}}; !slices.Equal(again, want) {
				t.Fatalf("%+v became %+v", s, again)
			}
		}
	})
}

// Words loses nothing but the blanks between words, and each can be written again as it was or quoted.
func FuzzWords(f *testing.F) {
	f.Add(`-/bin/a "b c"d 'e "f"' "" \x41\101\u00e9\s \d a\ b \x00 \xff $A ${B} trail\`)
	f.Add(`a "b`)
	f.Fuzz(func(t *testing.T, line string) {
		if strings.Contains(line, "\x00") {
			t.Skip("a NUL ends a unit's line")
		}
		words, err := Words(line)
		if err != nil {
			if !strings.ContainsAny(line, `"'`) {
				t.Fatalf("%q has no quote: %v", line, err)
			}
			return
		}
		rest := line
		for _, w := range words {
			var next bool
			if rest, next = strings.CutPrefix(strings.TrimLeft(rest, blanks), w.Raw); !next {
				t.Fatalf("%q does not go on with %q", rest, w.Raw)
			}
			for _, written := range []string{w.Raw, Quote(w.Text)} {
				if again, err := Words(written); err != nil || len(again) != 1 || again[0].Text != w.Text {
					t.Fatalf("%q, written as %q, became %q, %v", w.Text, written, again, err)
				}
			}
		}
		if strings.Trim(rest, blanks) != "" {
			t.Fatalf("%q was lost", rest)
		}
	})
}

// What an environment file sets can be written again, and a value reaches a command whole or as its words.
func FuzzEnvironment(f *testing.F) {
	f.Add("# NOT=set\nexport A=1\nBARE = --a=\"b c\"  \r\nD=\"a \\\"b\\\" \\$c \\d\"\nS='a\\b\nc'\nJ=a \\\n b\nP=\"a\" 'b' c\nE=\nO=\"\\")
	f.Fuzz(func(t *testing.T, text string) {
		env := Environment(text)
		var written strings.Builder
		for name, value := range env {
			written.WriteString(Assignment(name, value))
			if got := Expand("${"+name+"}", env); !slices.Equal(got, []string{value}) {
				t.Fatalf("%s=%q became %q", name, value, got)
			}
			args := Expand("$"+name, env)
			if again := SplitVariable(JoinVariable(args)); !slices.Equal(again, args) {
				t.Fatalf("%q became %q", args, again)
			}
		}
		if again := Environment(written.String()); !maps.Equal(again, env) {
			t.Fatalf("%q became %q", env, again)
		}
	})
}

// A span is never negative, and its parts add up.
func FuzzTimespan(f *testing.F) {
	for _, seed := range []string{"90", "1min 30s", "1.5 m", "infinity", "99999999w", "1..2", "3µs"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		span, ok := Timespan(text)
		if span < 0 || !ok && span != 0 {
			t.Fatalf("got %v, %t", span, ok)
		}
		if longer, still := Timespan("1s " + text); ok && text != "infinity" && (!still || longer != 0 && longer <= span) {
			t.Fatalf("got %v, but with a second more %v, %t", span, longer, still)
		}
	})
}

// A unit may have 1 MiB, and all of boot waits for the generator that reads it.
func TestLongInputCostsInProportion(t *testing.T) {
	const size = 1 << 20
	for name, c := range map[string]struct {
		piece string
		read  func(string) bool
	}{
		"continued lines": {"a=b \\\n", func(s string) bool { return len(Settings(s)) == 1 }},
		"words":           {`"a b" `, func(s string) bool { words, _ := Words(s); return len(words) == size/6 }},
		"quoted parts":    {`'a' "b" `, func(s string) bool { return len(Environment("A=" + s)["A"]) == size/4 }},
		"parts of a span": {"1s", func(s string) bool { span, _ := Timespan(s); return span.Seconds() == size/2 }},
		"accents":         {"é", func(s string) bool { return Quote(s) == s }},
	} {
		text, right := strings.Repeat(c.piece, size/len(c.piece)), false
		if used := allocated(func() { right = c.read(text) }); !right || used > 100*size {
			t.Errorf("%s: read rightly: %t, with %d bytes allocated", name, right, used)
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

package syntax

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func TestWords(t *testing.T) {
	for line, want := range map[string][]string{
		"a  b\tc":              {"a", "b", "c"},
		`"a b" 'c "d"' ""`:     {"a b", `c "d"`, ""},
		`--labels="a b"c`:      {"--labels=a bc"},
		`a\sb \x41\101\u00e9`:  {"a b", "AAé"},
		`'it\'s' "\t" \\`:      {"it's", "\t", `\`},
		`\d+ a\ b \x00 trail\`: {`\d+`, `a\ b`, `\x00`, `trail\`},
	} {
		words, err := Words(line)
		var got []string
		for _, w := range words {
			got = append(got, w.Text)
		}
		if err != nil || !slices.Equal(got, want) {
			t.Errorf("Words(%s) = %q, %v; want %q", line, got, err, want)
		}
	}
	if _, err := Words(`a "b`); err == nil {
		t.Error("an open quote was accepted")
	}
}

func TestExpandAllStopsAtTheKernelsLimit(t *testing.T) {
	env := map[string]string{"LONG": strings.Repeat("x", 1<<16), "MANY": strings.Repeat("x ", 1<<10), "BLANK": strings.Repeat(" ", 1<<16)}
	if got, err := ExpandAll(slices.Repeat([]string{"${LONG}", "$MANY"}, 50), env); err != nil || len(got) != 50*(1+1<<10) {
		t.Errorf("within the limit: got %d arguments, %v", len(got), err)
	}
	for name, words := range map[string][]string{
		"in one word":     {strings.Repeat("${LONG}", 1<<17)},
		"in many words":   slices.Repeat([]string{"${LONG}"}, 1<<17),
		"short arguments": slices.Repeat([]string{"$MANY"}, 1<<10),
		"blanks":          slices.Repeat([]string{"$BLANK"}, 1<<17),
	} {
		if got, err := ExpandAll(words, env); err == nil || !strings.Contains(err.Error(), "6 MiB") {
			t.Errorf("%s: got %d arguments, %v", name, len(got), err)
		}
	}
}

func TestExpand(t *testing.T) {
	env := map[string]string{"A": `x "y z" a\ b \n`, "B": "p q", "OPEN": `'never closed`, "REF": "${B}"}
	for word, want := range map[string][]string{
		"$A":          {"x", "y z", "a b", "n"},
		"$OPEN":       {"never closed"},
		"$UNSET":      nil,
		"$B/suffix":   nil,
		"${UNSET}":    {""},
		"${B}":        {"p q"},
		"--k=${B},$B": {"--k=p q,$B"},
		"$$B":         {"$B"},
		"${REF}":      {"${B}"},
		"${B:-c}":     {"${B:-c}"},
		"a${B":        {"a${B"},
	} {
		if got := Expand(word, env); !slices.Equal(got, want) {
			t.Errorf("Expand(%s) = %q, want %q", word, got, want)
		}
	}
}

func TestEnvironment(t *testing.T) {
	got := Environment("# NOT=set\n; NOR=this\nno assignment\nexport SHELL_STYLE=1\n" +
		"BARE = --a=\"b c\"  \r\n" +
		"DOUBLE=\"a \\\"b\\\" \\$c \\d\"\n" +
		"SINGLE='a\\b\nc'\n" +
		"JOINED=a \\\n b\n" +
		"PARTS=\"a\" 'b' c\n" +
		"EMPTY=\nTWICE=1\nTWICE=$BARE")
	want := map[string]string{
		"BARE": `--a="b c"`, "DOUBLE": `a "b" $c \d`, "SINGLE": "a\\b\nc", "JOINED": "a  b",
		"PARTS": "abc", "EMPTY": "", "TWICE": "$BARE",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestSettings(t *testing.T) {
	const text = "[Unit]\nA = 1 \n\n[Service]\n# comment \\\nB=x \\\n; inside\n  y\nC=ends\\\\\nnoise\nD=\nE=open \\"
	want := []Setting{
		{"Unit", "A", "1", 2}, {"Service", "B", "x    y", 6}, {"Service", "C", `ends\\`, 9},
		{"Service", "D", "", 11}, {"Service", "E", "open", 12},
	}
	for name, text := range map[string]string{"clean": text, "Windows": "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n")} {
		if diff := cmp.Diff(want, Settings(text)); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestTimespan(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"90": 90 * time.Second, "1min 30s": 90 * time.Second, "1.5 m": 90 * time.Second,
		"500ms": time.Second / 2, "infinity": 0, "0": 0, "99999999w": 0,
	} {
		if got, ok := Timespan(text); !ok || got != want {
			t.Errorf("Timespan(%q) = %v, %v; want %v", text, got, ok, want)
		}
	}
	for _, text := range []string{"", "soon", "-1", "3 fortnights", "1..2"} {
		if _, ok := Timespan(text); ok {
			t.Errorf("Timespan(%q) was accepted", text)
		}
	}
}

func FuzzLiteralStaysText(f *testing.F) {
	for _, seed := range []string{"", "plain", "a b", ";", `\`, `"'`, "$A ${B} $$", "%n", "a\nExecStart=b", "\xff é"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Contains(text, "\x00") {
			t.Skip("no argument can hold a NUL")
		}
		settings := Settings("K=" + Literal(text) + "\nNext=1")
		if len(settings) != 2 {
			t.Fatalf("%q changed the unit's lines: %v", text, settings)
		}
		words, err := Words(settings[0].Value)
		if err != nil || len(words) != 1 {
			t.Fatalf("%q became %q, %v", text, words, err)
		}
		got := Expand(strings.ReplaceAll(words[0].Text, "%%", "%"), map[string]string{"A": "leak", "B": "leak"})
		if !slices.Equal(got, []string{text}) {
			t.Fatalf("%q became %q", text, got)
		}
	})
}

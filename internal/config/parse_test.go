package config

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf16"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"go.yaml.in/yaml/v3"

	"github.com/nodeinit/nodeinit/internal/api"
)

const head = "apiVersion: nodeinit/v1\nkind: Config\n"

const everyKey = head + `mode: observe
stableFor: 1.5s
deadline:
  optional: 90s
  required: 1h
  then: release
  run: [sleep, 010, "é x", ""]
taint:
  key: example.com/starting
  liftedBy: token
  passing: [warming-up]
maxPods:
  startup: 12
kubelet:
  unit: snap.kubelet@eks.service
  start: never
daemonSets:
  discover: no
  require: [kube-system/cilium]
  ignore: ["monitoring/*"]
images:
  pull: [busybox]
  concurrency: 8
`

func everyValue() Config {
	return Config{
		APIVersion: APIVersion, Kind: Kind, Mode: Observe, StableFor: 1500 * time.Millisecond,
		Deadline:   Deadline{Optional: 90 * time.Second, Required: time.Hour, Then: ThenRelease, Run: []string{"sleep", "010", "é x", ""}},
		Taint:      Taint{Key: "example.com/starting", LiftedBy: ByToken, Passing: []string{"warming-up"}},
		MaxPods:    MaxPods{Startup: 12, RampTimeout: 30 * time.Second},
		Kubelet:    Kubelet{Unit: "snap.kubelet@eks.service", Start: StartNever},
		DaemonSets: DaemonSets{Require: []string{"kube-system/cilium"}, Ignore: []string{"monitoring/*"}, Readiness: AutoReadiness, CordonWindow: AutoWindow},
		Images:     Images{Pull: ImagesOf("busybox"), Engine: AutoEngine, StartContainerd: StartAuto, Concurrency: 8, PendingPods: AutoPendingPods, PendingLimit: Default().Images.PendingLimit},
		Drain:      Default().Drain,
	}
}

func mustParse(t *testing.T, text string) Config {
	t.Helper()
	c, err := Parse("c.yaml", []byte(text))
	if err != nil {
		t.Fatalf("%v\nin:\n%s", err, text)
	}
	return c
}

func problemsOf(t *testing.T, text string) []Problem {
	t.Helper()
	_, err := Parse("c.yaml", []byte(text))
	e, ok := errors.AsType[*Error](err)
	if !ok {
		t.Fatalf("got %v, want an *Error", err)
	}
	return e.Problems
}

func toUTF16(s string, order binary.AppendByteOrder) string {
	var out []byte
	for _, unit := range utf16.Encode([]rune(s)) {
		out = order.AppendUint16(out, unit)
	}
	return string(out)
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	crlf := strings.ReplaceAll(everyKey, "\n", "\r\n")
	for name, text := range map[string]string{
		"clean":            everyKey,
		"BOM":              "\ufeff" + everyKey,
		"CRLF":             crlf,
		"no last newline":  strings.TrimSpace(everyKey),
		"UTF-16LE":         toUTF16("\ufeff"+crlf, binary.LittleEndian),
		"UTF-16BE":         toUTF16("\ufeff"+crlf, binary.BigEndian),
		"quoted values":    strings.NewReplacer("8", `"8"`, "12", "'12'", "discover: no", `discover: "false"`).Replace(everyKey),
		"Latin-1 comments": strings.ReplaceAll(everyKey, "\n", " # caf\xe9\n"),
		"empty documents":  "---\n# nothing\n---\n" + everyKey + "...\n---\n",
		"anchors and merges": strings.NewReplacer(
			"  optional: 90s\n", "  <<: [{optional: &t 90s, then: hold}, {optional: 1s, required: *t}]\n",
			head, "<<: {apiVersion: nodeinit/v1, kind: Config}\n").Replace(everyKey),
		"JSON": `{
	"apiVersion":"nodeinit\/v1", "kind": "Config", "mode": "observe", "stableFor": "1500ms",
	"deadline": {"optional": "1m30s", "required": "60m", "then": "release", "run": ["sleep", "010", "\u00e9 x", ""]},
	"taint": {"key": "example.com/starting", "passing": ["warming-up"]}, "maxPods": {"startup": 12},
	"kubelet": {"unit": "snap.kubelet@eks.service", "start": "never"},
	"daemonSets": {"discover": false, "require": ["kube-system/cilium"], "ignore": ["monitoring/*"]},
	"images": {"pull": ["busybox"], "concurrency": 8}
}`,
	} {
		t.Run(name, func(t *testing.T) {
			got := mustParse(t, text)
			if diff := cmp.Diff(everyValue(), got); diff != "" {
				t.Error(diff)
			}
			if got.Hash() != everyValue().Hash() {
				t.Error("the hash depends on the formatting")
			}
		})
	}
}

func TestTheKeyDecidesWhatAScalarMeans(t *testing.T) {
	words := []string{"yes", "no", "on", "True", "1.10", "0755", "0x10", "1e3", "1_000", "2001-01-01", "<<"}
	if diff := cmp.Diff(words, mustParse(t, head+"deadline: {run: ["+strings.Join(words, ", ")+"]}").Deadline.Run); diff != "" {
		t.Error(diff)
	}
	for word, want := range map[string]bool{"on": true, "Y": true, `"yes"`: true, "TRUE": true, "off": false, "n": false, `"false"`: false} {
		if got := mustParse(t, head+"daemonSets: {discover: "+word+"}").DaemonSets.Discover; got != want {
			t.Errorf("%s is read as %t", word, got)
		}
	}
}

// Nodes publish the hash, so it must stay the same for the same file from one release to the next.
func TestHashesOfReleasedConfigs(t *testing.T) {
	for text, want := range map[string]string{head: "d71495bba0fe", everyKey: "37ce6ebacb49", everyCheck: "52f205f66bee"} {
		if got := mustParse(t, text).Hash(); got != want {
			t.Errorf("got the hash %s, want %s, for:\n%s", got, want, text)
		}
	}
}

func TestJSONEscapes(t *testing.T) {
	c := mustParse(t, `{"apiVersion": "nodeinit/v1", "kind": "Config", "deadline": {"run": ["\/a", "\\/", "\ud83d\uDE00", "\\ud83d"]}}`)
	if diff := cmp.Diff([]string{"/a", `\/`, "\U0001F600", `\ud83d`}, c.Deadline.Run); diff != "" {
		t.Error(diff)
	}
}

func TestWhatIsLeftOutKeepsItsDefault(t *testing.T) {
	for _, text := range []string{"", "deadline:\n  # optional: 1m\n", "images: {pull: []}", "taint: {passing: null}", "maxPods: {startup: auto}", "stableFor: 0"} {
		if diff := cmp.Diff(Default(), mustParse(t, head+text), cmpopts.EquateEmpty()); diff != "" {
			t.Errorf("%q: %s", text, diff)
		}
	}
}

func TestMistakes(t *testing.T) {
	for _, tc := range []struct {
		text      string
		line      int
		key, says string
	}{
		{"", 1, "", `"apiVersion: nodeinit/v1" and "kind: Config"`},
		{"# soon\n---\n", 1, "", "is empty"},
		{"- a", 1, "", "holds a list"},
		{"kind: Config", 1, "apiVersion", "add the line"},
		{"apiVersion: nodeinit/v1", 1, "kind", "add the line"},
		{"future: 1\nkind: Config\napiVersion: nodeinit/v2", 3, "apiVersion", "upgrade nodeinit"},
		{"apiVersion: nodeinit/v1\nkind: Pod\nspec: {}", 2, "kind", "reads Config"},
		{"apiVersion: v1\nkind: Pod\n---\nkind: Pod", 1, "apiVersion", "reads nodeinit/v1"},
		{head + "deadline: {optional: 1m}\ndeadline.optional: 1m", 4, `"deadline.optional"`, "unknown key"},
		{head + "deadline:\n  <<:\n    required: 1h\n    than: hold", 6, "deadline.than", `did you mean "then"?`},
		{head + "deadline: &d\n  required: 1h\ndrain: *d", 5, "drain.required", "unknown key"},
		{head + "deadline:\n  <<: 1h", 4, "deadline.<<", "merge only a set of keys"},
		{head + "---\nmode: observe", 4, "", "second document"},
		{head + "taint:\n\tkey: a", 4, "", "not tabs"},
		{head + "daemonSets:\n  ignore: [*/x]", 4, "", "quote a value"},
		{"```yaml\n" + head + "```", 1, "", "remove the ```"},
		{head + "mode:\u00a0observe\ntaint: {}", 3, "", "no-break space"},
		{head + "mode: *m", 1, "", "define an anchor"},
		{head + "mode: \x1b[2J", 1, "", "control characters"},
		{head + "deadline: {run: [caf\xe9]}", 3, "deadline.run[0]", "UTF-8"},
		{head + "daemonsets: {}", 3, "daemonsets", `did you mean "daemonSets"?`},
		{head + "mdoe: observe", 3, "mdoe", `did you mean "mode"?`},
		{head + "images:\nconcurrency: 2", 4, "concurrency", "did you mean images.concurrency?"},
		{head + "kubelet: {flags: []}", 3, "kubelet.flags", "use unit or start"},
		{head + `"\e[2J": 1`, 3, `"\x1b[2J"`, "unknown key"},
		{head + "mode: observe\nmode: enforce", 4, "mode", "already set on line 3"},
		{head + "mode:", 3, "mode", "has no value"},
		{head + "mode: [observe]", 3, "mode", "not a list"},
		{head + "mode: Observe", 3, "mode", `did you mean "observe"?`},
		{head + "mode: !Ref Mode", 3, "mode", "tag"},
		{head + "taint: {{ taint }}", 3, "taint", "template"},
		{head + "taint: &t {<<: *t}", 1, "", "anchor"},
		{head + "maxPods: 10", 3, "maxPods", "must hold keys (startup, "},
		{head + "stableFor: 30", 3, "stableFor", "did you mean 30s or 30m?"},
		{head + "stableFor: 1d", 3, "stableFor", "not a duration"},
		{head + "stableFor: -1s", 3, "stableFor", "negative"},
		{head + "stableFor: 10m", 3, "stableFor", "shorter than deadline.required (10m)"},
		{head + "deadline: {optional: 0}", 3, "deadline.optional", "longer than zero"},
		{head + "deadline: {required: 0s}", 3, "deadline.required", "longer than zero"},
		{head + "deadline: {required: soon}", 3, "deadline.required", "not a duration"},
		{head + "deadline: {optional: 11m}", 3, "deadline.optional", "later than"},
		{head + "deadline: {then: stop}", 3, "deadline.then", "use hold or release"},
		{head + "deadline: {run: reboot}", 3, "deadline.run", "must be a list"},
		{head + "deadline: {run: [systemctl poweroff]}", 3, "deadline.run[0]", "each word"},
		{head + `deadline: {run: ["", a]}`, 3, "deadline.run[0]", "name a program"},
		{head + `deadline: {run: [a, "\0"]}`, 3, "deadline.run[1]", "NUL"},
		{head + "taint: {key: a/b/c}", 3, "taint.key", "not a taint key"},
		{head + "taint: {key: 'a.io/b=c:NoSchedule'}", 3, "taint.key", `did you mean "a.io/b"?`},
		{head + "taint: {key: " + api.StatusTaintKey + "}", 3, "taint.key", "released nodes"},
		{head + "taint: {key: node.kubernetes.io/not-ready}", 3, "taint.key", "belongs to Kubernetes"},
		{head + "taint:\n  key: a\n  passing:\n  - b\n  - a", 7, "taint.passing[1]", "own taint"},
		{head + "taint: {passing: [" + api.StatusTaintKey + "]}", 3, "taint.passing[0]", "own taint"},
		{head + "maxPods: {startup: 0}", 3, "maxPods.startup", "auto, none or a number"},
		{head + "maxPods: {startup: -1}", 3, "maxPods.startup", "auto, none or a number"},
		{head + "maxPods: {startup: 10001}", 3, "maxPods.startup", "1 to 10000"},
		{head + "kubelet: {unit: kubelet}", 3, "kubelet.unit", `did you mean "kubelet.service"?`},
		{head + "kubelet: {unit: ../kubelet.service}", 3, "kubelet.unit", "no path"},
		{head + "kubelet: {unit: kubelet.socket}", 3, "kubelet.unit", "not a service"},
		{head + `kubelet: {unit: "a\n.service"}`, 3, "kubelet.unit", "not a service"},
		{head + "kubelet: {unit: nodeinit.service}", 3, "kubelet.unit", "itself"},
		{head + "daemonSets: {discover: maybe}", 3, "daemonSets.discover", "true or false"},
		{head + "daemonSets: {require: [cilium]}", 3, "daemonSets.require[0]", "namespace/name"},
		{head + "daemonSets: {require: [a/*]}", 3, "daemonSets.require[0]", "pattern"},
		{head + "daemonSets: {ignore: ['a/[b']}", 3, "daemonSets.ignore[0]", "namespace/name"},
		{head + "daemonSets: {require: [a/b], ignore: [a/*]}", 3, "daemonSets.require[0]", `ignored, by "a/*"`},
		{head + "images: {pull: [a, Nginx]}", 3, "images.pull[1]", "lower case"},
		{head + "images: {pull: ['https://r.example/a:1']}", 3, "images.pull[0]", `did you mean "r.example/a:1"?`},
		{head + "images:\n  pull:\n  -\n", 5, "images.pull[0]", "has no value"},
		{head + "images: {concurrency: 0}", 3, "images.concurrency", "above zero"},
		{head + "images: {concurrency: 65}", 3, "images.concurrency", "1 to 64"},
		{head + "images: {concurrency: 010}", 3, "images.concurrency", "leading zero"},
		{head + "images: {concurrency: 2.5}", 3, "images.concurrency", "whole number"},
	} {
		t.Run(strings.TrimPrefix(tc.text, head), func(t *testing.T) {
			got := problemsOf(t, tc.text)
			if len(got) != 1 || got[0].Line != tc.line || got[0].Key != tc.key || !strings.Contains(got[0].Message, tc.says) {
				t.Errorf("got %+v, want only line %d, key %q, saying %q", got, tc.line, tc.key, tc.says)
			}
		})
	}
}

func TestEveryMistakeAtOnceInOrder(t *testing.T) {
	_, err := Parse("c.yaml", []byte(head+"images: {concurrency: 99}\nmode: loud\nmode: observe\nkubelte: {}\n"))
	want := `c.yaml:3: images.concurrency: 99 is out of range; use a number from 1 to 64
c.yaml:4: mode: "loud" is not a choice; use enforce or observe
c.yaml:5: mode: already set on line 4; keep one of the two
c.yaml:6: kubelte: unknown key; did you mean "kubelet"?`
	if diff := cmp.Diff(want, fmt.Sprint(err)); diff != "" {
		t.Error(diff)
	}
}

func TestAnUnreadableItemHidesNoMistakeOfTheOthers(t *testing.T) {
	for body, want := range map[string][]string{
		"checks: [haproxy, {name: a, file: {path: relative}}]":               {"checks[0]", "checks[1].file.path"},
		"checks: [[a], !Ref b, {name: a, file: {path: relative}}]":           {"checks[0]", "checks[1]", "checks[2].file.path"},
		"checks: [&a x, *a, {name: a, file: {path: relative}}]":              {"checks[0]", "checks[1]", "checks[2].file.path"},
		strings.Repeat("\n", 99) + "mode: observe\nmode: &a [x]\nimages: *a": {"images", "mode"},
		"images: {pull: [[a], null, !Ref b, 'not an image']}":                {"images.pull[0]", "images.pull[1]", "images.pull[2]", "images.pull[3]"},
	} {
		_, err := Parse("c.yaml", []byte(head+body))
		mistakes, ok := errors.AsType[*Error](err)
		if !ok {
			t.Fatalf("%s: got %v", body, err)
		}
		var keys []string
		for _, p := range mistakes.Problems {
			keys = append(keys, p.Key)
		}
		if slices.Sort(keys); !slices.Equal(keys, want) {
			t.Errorf("%s: want mistakes at %v, got\n%v", body, want, err)
		}
	}
}

func TestLimits(t *testing.T) {
	merges := "taint:\n  <<:\n  - &m0 {key: a}\n"
	for i := range 15 {
		merges += fmt.Sprintf("  - &m%d {<<: [%s]}\n", i+1, strings.Repeat(fmt.Sprintf("*m%d, ", i), 9))
	}
	for name, tc := range map[string]struct{ text, says string }{
		"size":       {strings.Repeat("#", maxSize), "larger than 1 MiB"},
		"merge bomb": {merges, "aliases"},

		"depth":    {"mode: " + strings.Repeat("[", 1<<14), "not valid YAML"},
		"problems": {"images: {pull: [" + strings.Repeat("A,", 150) + "]}", "stops at 100"},
		"names":    {"daemonSets: {require: [" + strings.Repeat("a/b,", 1001) + "]}", "at most 1000"},
	} {
		got := problemsOf(t, head+tc.text)
		if last := got[len(got)-1]; !strings.Contains(last.Message, tc.says) {
			t.Errorf("%s: got %+v, want %q", name, last, tc.says)
		}
	}
}

func TestHashFollowsEachValue(t *testing.T) {
	seen := map[string]string{}
	for _, text := range []string{
		"", "mode: observe", "maxPods: {startup: none}", "deadline: {run: [a, b]}", "deadline: {run: [ab]}",
		"deadline: {run: [b, a]}", "daemonSets: {require: [a/b]}", "daemonSets: {ignore: [a/b]}",
	} {
		hash := mustParse(t, head+text).Hash()
		if other, ok := seen[hash]; ok || len(hash) != 12 {
			t.Errorf("%q has the hash %s; so has %q", text, hash, other)
		}
		seen[hash] = text
	}
}

func TestRequiresAndIgnores(t *testing.T) {
	d := DaemonSets{Require: []string{"net/cni"}, Ignore: []string{"mon/*", "*/log-*", "a/b.c"}}
	for key, want := range map[string][2]bool{
		"net/cni": {true, false}, "net/cni2": {}, "mon/x": {false, true}, "mon2/x": {},
		"any/log-agent": {false, true}, "any/blog-agent": {}, "a/b.c": {false, true}, "a/bxc": {},
	} {
		if got := [2]bool{d.Requires(key), d.Ignores(key)}; got != want {
			t.Errorf("%s: required and ignored are %v, want %v", key, got, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(everyKey)
	f.Add(head)
	f.Add(everyCheck)
	f.Add(head + "maxPods: {startup: none}\ntaint: &t {<<: [*t, {key: a}]}")
	f.Add(head + `deadline: {run: [a, "null", "~", "yes", "- x", "#", "\t", "\e", "*a"]}`)
	f.Fuzz(func(t *testing.T, text string) {
		c, err := Parse("c.yaml", []byte(text))
		if err != nil {
			for _, p := range problemsOf(t, text) {
				if p.Message == "" || strings.ContainsFunc(p.Key+p.Message, unicode.IsControl) {
					t.Errorf("not fit for a terminal: %#v", p)
				}
			}
			return
		}
		out, err := yaml.Marshal(c)
		if err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(c, mustParse(t, string(out)), cmpopts.EquateEmpty()); diff != "" {
			t.Errorf("%s\nread back from:\n%s", diff, out)
		}
	})
}

func TestAShortRequiredDeadlineShortensTheOptionalDefault(t *testing.T) {
	c, err := Parse("config.yaml", []byte(head+"deadline: {required: 1m}"))
	if err != nil || c.Deadline.Optional != time.Minute {
		t.Errorf("got %+v, %v", c.Deadline, err)
	}
}

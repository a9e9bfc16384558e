package specs

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"unicode"

	kubeyaml "sigs.k8s.io/yaml"

	"github.com/nodeinit/nodeinit/internal/yamltext"
)

// Each complaint names a line and is fit for a terminal, and each DaemonSet that is read can be written and read again.
func FuzzRead(f *testing.F) {
	chart, err := os.ReadFile("testdata/chart.yaml")
	if err != nil {
		f.Fatal(err)
	}
	for _, seed := range []string{
		string(chart), yamlPod("p"), jsonSet("a") + "\n" + jsonSet("b") + "{", `{"kind": "DaemonSetList", "items": [{` + jsonItem("a") + "]}",
		"kind: List\nitems:\n- kind: ConfigMap\n  data: {i: &image k}\n" + item(yamlSet("a", "*image")),
		yamlSet("a", "i") + "        resources: {limits: {cpu: 1e3}}\n        typo: 1\n", yamlSet("a", "{{ .Image }}"),
		"NAME: a\nLAST DEPLOYED: b\n---\n%YAML 1.1\n...\nNOTES:\n", "\xff\xfea\x00:\x00", "a: &a [*a]",
		`a: !!int "\e[2J"`, // The library's error quotes the value.
	} {
		f.Add([]byte(seed))
	}
	placed := regexp.MustCompile(`^(?:cannot read )?standard input(?::(\d+)|: it is not text|: it holds no)`)
	f.Fuzz(func(t *testing.T, data []byte) {
		set, err := Read(bytes.NewReader(data), "-")
		complaints := set.Warnings
		if err != nil {
			complaints = append(complaints, strings.Split(err.Error(), "\n")...)
		}
		// YAML has line ends of its own, and meets the end of the file on a line after the last.
		lines := 2 + len(regexp.MustCompile("[\n\u0085\u2028\u2029]").FindAll(plainText(data), -1))
		for _, complaint := range complaints {
			match := placed.FindStringSubmatch(complaint)
			if match == nil || strings.ContainsFunc(complaint, unicode.IsControl) {
				t.Fatalf("not fit to show: %q", complaint)
			}
			if line, _ := strconv.Atoi(match[1]); line > lines {
				t.Fatalf("there are %d lines: %s", lines, complaint)
			}
		}
		for _, ds := range set.DaemonSets {
			ds.Kind = "DaemonSet"
			written, err := json.Marshal(ds)
			must(t, err)
			if bytes.Contains(written, []byte(yamltext.BOM)) {
				continue // It was escaped, and now would be taken for a file's mark.
			}
			again, err := Read(bytes.NewReader(written), "-")
			if want := summary(Set{DaemonSets: append(set.DaemonSets[:0:0], ds)}); err != nil || summary(again) != want {
				t.Fatalf("%s became %q, %v", written, summary(again), err)
			}
		}
	})
}

// Whatever text a DaemonSet or its neighbour holds, skimming and splitting by lines lose no object and find no false one.
func FuzzTextStaysText(f *testing.F) {
	for _, seed := range []string{"a", "\n---\nkind: Service\n", "x\n...\nitems:\n- kind: Pod\n", "NAME: a\nLAST DEPLOYED: b\nNOTES:\n", "# &a *a {{ }}", "a\u2028kind: X"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		quoted, err := json.Marshal(text)
		must(t, err)
		ds := strings.Replace(jsonSet("a"), `"a\/b"`, string(quoted), 1)
		other := fmt.Sprintf(`{"kind": "ConfigMap", "data": {"kind": %s}}`, quoted)
		for _, objects := range [][]string{{other, ds, other}, {fmt.Sprintf(`{"kind": "List", "items": [%s, %s, %[1]s]}`, other, ds)}} {
			var file, want string
			for _, object := range objects {
				doc, err := kubeyaml.JSONToYAML([]byte(object))
				var back []byte
				if err == nil {
					back, err = kubeyaml.YAMLToJSON(doc)
				}
				if err != nil || !bytes.Contains(back, quoted) {
					t.Skip("kubectl's library cannot write this text")
				}
				file += "---\n" + string(doc)
			}
			must(t, json.Unmarshal(quoted, &want))
			if set, err := Read(strings.NewReader(file), "-"); err != nil || summary(set) != "a="+want {
				t.Fatalf("got %q, %v from:\n%s", summary(set), err, file)
			}
		}
	})
}

package specs

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func yamlSet(name, image string) string {
	return fmt.Sprintf("apiVersion: apps/v1\nkind: DaemonSet\nmetadata:\n  name: %s\nspec:\n  template:\n    spec:\n      containers:\n      - name: c\n        image: %s\n", name, image)
}

func jsonItem(name string) string {
	return `"metadata": {"name": "` + name + `"}, "spec": {"template": {"spec": {"containers": [{"name": "c", "image": "a\/b"}]}}}}`
}

func jsonSet(name string) string { return `{"kind": "DaemonSet", ` + jsonItem(name) }

func yamlPod(name string) string {
	return "apiVersion: v1\nkind: Pod\nspec: {containers: [{name: c, image: i}]}\nmetadata:\n  name: " + name + "\n"
}

func item(doc string) string {
	return "- " + strings.ReplaceAll(strings.TrimSpace(doc), "\n", "\n  ") + "\n"
}

func summary(set Set) string {
	var words []string
	for _, ds := range set.DaemonSets {
		words = append(words, strings.TrimPrefix(ds.Namespace+"/", "default/")+ds.Name+"="+ds.Spec.Template.Spec.Containers[0].Image)
	}
	for _, pod := range set.Pods {
		words = append(words, "pod:"+pod.Name)
	}
	return strings.Join(words, " ")
}

func fixture(t *testing.T) string {
	t.Helper()
	data, err := os.ReadFile("testdata/chart.yaml")
	must(t, err)
	return string(data)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func tree(t *testing.T, files map[string]string) string {
	t.Helper()
	root := t.TempDir()
	for name, content := range files {
		path := filepath.Join(root, name)
		must(t, os.MkdirAll(filepath.Dir(path), 0o700))
		if target, ok := strings.CutPrefix(content, "-> "); ok {
			must(t, os.Symlink(target, path))
		} else {
			must(t, os.WriteFile(path, []byte(content), 0o600))
		}
	}
	return root
}

func TestFormats(t *testing.T) {
	chart, both := fixture(t), "kube-system/net=registry.example/net:v1 logs=logs:2"
	utf16 := func(order unicode.Endianness, mark unicode.BOMPolicy) string {
		text, err := unicode.UTF16(order, mark).NewEncoder().String(chart)
		must(t, err)
		return text
	}
	a, b := yamlSet("a", "i"), yamlSet("b", "j")
	for name, c := range map[string]struct{ text, want string }{
		"chart":         {chart, both},
		"BOM and CRLF":  {"\ufeff" + strings.ReplaceAll(chart, "\n", "\r\n"), both},
		"CR":            {strings.ReplaceAll(chart, "\n", "\r"), both},
		"UTF-16LE":      {utf16(unicode.LittleEndian, unicode.UseBOM), both},
		"UTF-16BE":      {utf16(unicode.BigEndian, unicode.UseBOM), both},
		"joined by cat": {"\ufeff" + a + "\ufeff---\n" + b, "a=i b=j"},
		"a label twice": {a + "      nodeSelector: {a: b, a: b}\n", "a=i"},
		"helm from OCI": {"Pulled: registry.example/net:1\nDigest: sha256:00\n" + chart, both},
		"helm test":     {yamlPod("p") + "---\n" + yamlPod("t") + "  annotations: {helm.sh/hook: test}\n", "pod:p"},
		"nothing":       {"# none\n---\n\n---\nnull\n...\n", ""},
		"markers":       {"--- # one\n" + a + "...\n---\n" + jsonSet("b"), "a=i b=a/b"},
		"Latin-1":       {a + "# caf\xe9\n", "a=i"},
		"later copy":    {a + "---\n" + b + "---\n" + yamlSet("a", "k"), "a=k b=j"},
		"JSON stream":   {jsonSet("a") + jsonSet("b") + "\n" + `{"kind": "Service", "spec": 1}`, "a=a/b b=a/b"},
		"JSON array":    {"[" + jsonSet("a") + ", null]", "a=a/b"},
		"API's list":    {`{"items": [{` + jsonItem("a") + `], "kind": "DaemonSetList"}`, "a=a/b"},
		"empty list":    {"kind: List\nitems:\n", ""},
		"nested lists":  {"kind: List\nitems:\n" + item("kind: List\nitems:\n"+item(a)) + item(yamlPod("p")), "a=i pod:p"},
		"flow YAML":     {`{kind: DaemonSet, metadata: {name: a}, spec: {template: {spec: {hostNetwork: yes, containers: [{image: i},]}}}}`, "a=i"},
		"shared anchor": {"kind: List\nitems:\n- kind: ConfigMap\n  data: {i: &image k}\n" + item(yamlSet("a", "*image")), "a=k"},
	} {
		set, err := Read(strings.NewReader(c.text), "-")
		if got := summary(set); got != c.want || err != nil || len(set.Warnings) > 0 {
			t.Errorf("%s: got %q, %v, %q; want %q", name, got, err, set.Warnings, c.want)
		}
	}
}

func TestMistakes(t *testing.T) {
	a := yamlSet("a", "i")
	bomb := "a0: &a0 [x, x]\n"
	for i := range 60 {
		bomb += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	// Each follows a good document of 11 lines.
	for _, c := range []struct{ text, want string }{
		{yamlSet("a", "{{ .Values.image }}"), ":21: this is a template"},
		{"{{- if .Values.on }}\n" + a + "{{- end }}\n", ":12: this is a template"},
		{yamlSet(`"{{ .Name }}"`, "i"), ":12: this is a template"},
		{a + "\tbad: 1\n", "indent with spaces"},
		{a + "```\n", "remove the ``` lines"},
		{a + a, "put a --- line between two objects"},
		{a + "        env:\n        - {name: A, value: a}\n        - {name: B, value: 1}\n", `:12: in "default/a", spec.template.spec.containers.env.value must be text`},
		{"kind: List\nitems:\n- kind: Service\n  a: b\n" + item(a+"      hostNetwork: $ON\n"), `"default/a", spec.template.spec.hostNetwork must be true or false`},
		{a + "        resources: {limits: {cpu: lots}}\n", `:12: a value of "default/a" is not valid`},
		{"kind: DaemonSet\nmetadata: {name: a}\n", `:12: "default/a" has no containers`},
		{yamlSet(`""`, "i"), ":12: the object has no name"},
		{"metadata: {name: a}\n", ":12: the object has no kind"},
		{"kind: Daemonset\n", "mind the capitals"},
		{"kind: List\nitems: {a: b}\n", "items is not a list"},
		{"{\"kind\": \"List\",\n\"items\": [\n{\"kind\": \"Pod\",\n\"spec\": 1}]}", "spec must be keys"},
		{"{\"kind\": \"List\",\n\"a\": \"b\"\n\"items\": []}", ":13: not valid YAML or JSON"},
		{"{}\n{\"kind\":\n\"Li", "not valid YAML or JSON"},
		{bomb, ":12: not valid YAML or JSON (document contains excessive aliasing)"},
		{"a: &a [*a]\n", "contains itself"},
		{strings.Repeat("metadata: {}\n---\n", 2*maxProblems), "stopped after 100 mistakes"},
	} {
		set, err := Read(strings.NewReader(yamlSet("good", "i")+"---\n"+c.text), "-")
		if err == nil || !strings.Contains(err.Error(), c.want) || summary(set) != "good=i" {
			t.Errorf("%.200q: got %q, %.300v; want %q", c.text, summary(set), err, c.want)
		}
	}
}

func TestWarnings(t *testing.T) {
	for text, want := range map[string]string{
		yamlSet("a", "i") + "      nodeselector: {a: b}\n":                       `unknown field "spec.template.spec.nodeselector"`,
		strings.Replace(yamlSet("a", "i"), "apps/v1", "example.com/v1alpha1", 1): "not Kubernetes' own",
	} {
		if set, err := Read(strings.NewReader(text), "-"); err != nil || len(set.Warnings) != 1 || !strings.Contains(set.Warnings[0], want) {
			t.Errorf("got %q, %v; want %q", set.Warnings, err, want)
		}
	}
}

func TestPaths(t *testing.T) {
	root := tree(t, map[string]string{
		"dir/a.yaml": yamlSet("a", "i"), "dir/deep/b.YML": yamlSet("b", "i"), "dir/deep/loop": "-> ..",
		"dir/.hidden.yaml": "[", "dir/.git/c.yaml": "[", "dir/README.md": "[", "dir/values.yaml": "replicas: 1\n",
		"map/..2026/c.json": jsonSet("c"), "map/..data": "-> ..2026", "map/c.json": "-> ..data/c.json",
		"odd/[x].txt": yamlSet("x", "i"), "bad/a.yaml": yamlSet("a", "i"), "bad/zero.yaml": "-> /dev/zero",
		"big.yaml": "", "packed.yaml": "\x1f\x8b\x08\x00",
	})
	t.Chdir(root)
	must(t, syscall.Mkfifo("bad/pipe.yaml", 0o600))
	must(t, os.Truncate("big.yaml", maxSize+1))
	for _, c := range []struct{ paths, want, err string }{
		{"dir", "a=i b=i", ""},
		{"map dir/*.yaml", "c=a/b a=i", ""},
		{"odd/[x].txt", "x=i", ""},
		{"dir/values.yaml", "", "holds no Kubernetes object"},
		{"gone.yaml map", "c=a/b", "gone.yaml: no such file"},
		{"*.gone", "", "no file matches"},
		{"bad", "a=i", "bad/pipe.yaml: it is a pipe"},
		{"bad", "a=i", "bad/zero.yaml: it is a pipe, socket or device"},
		{"bad/pipe.yaml", "", "nothing was written"},
		{"big.yaml", "", "more than 32 MiB"},
		{"packed.yaml", "", "it is not text"},
		{"-", "", "there is none here"},
	} {
		set, err := Read(nil, strings.Fields(c.paths)...)
		if summary(set) != c.want || (err == nil) != (c.err == "") || !strings.Contains(fmt.Sprint(err), c.err) {
			t.Errorf("%s: got %q, %v; want %q, %q", c.paths, summary(set), err, c.want, c.err)
		}
	}
}

func TestStaticPods(t *testing.T) {
	root := tree(t, map[string]string{
		"a.manifest": yamlPod("a") + "---\n" + yamlPod("second"), "b": yamlPod("b"),
		".swap": yamlPod("hidden"), "sub/c.yaml": yamlPod("c"), "set.yaml": yamlSet("d", "i"),
	})
	for path, want := range map[string]string{root: "pod:a pod:b", root + "/sub/c.yaml": "pod:c", root + "/gone": "", "": ""} {
		if pods, err := StaticPods(path); summary(Set{Pods: pods}) != want || err != nil {
			t.Errorf("%q: got %q, %v; want %q", path, summary(Set{Pods: pods}), err, want)
		}
	}
	must(t, os.WriteFile(root+"/0", []byte("kind: Pod\nspec: ["), 0o600))
	if pods, err := StaticPods(root); len(pods) != 2 || err == nil {
		t.Errorf("beside a broken file: got %d pods, %v", len(pods), err)
	}
}

func TestTooMuchIsRefusedUnread(t *testing.T) {
	root := tree(t, map[string]string{"1.yaml": "", "2.yaml": ""})
	must(t, errors.Join(os.Truncate(root+"/1.yaml", maxSize), os.Truncate(root+"/2.yaml", 1)))
	var err error
	if used := allocated(func() { _, err = Read(nil, root) }); !strings.Contains(fmt.Sprint(err), "2.yaml: the manifests come to more than 32 MiB") || used > 1<<20 {
		t.Errorf("got %v, with %d bytes allocated", err, used)
	}
	if _, err := Read(rand.NewChaCha8([32]byte{}), "-"); !errors.Is(err, errTooLarge) {
		t.Errorf("from an endless input: %v", err)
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

func TestDamageGivesAnErrorOrWholeObjects(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	samples := []string{fixture(t), `{"kind": "List", "items": [` + jsonSet("a") + "]}\n" + jsonSet("b")}
	bits := []string{"\n", "---", "- ", "{", "}", "[", "]", "\"", "*a", "&a ", ": ", "#", "\t", "\u00a0", "\xff", "!", "%", "null", "items:\n"}
	for range 1000 {
		text := samples[random.IntN(len(samples))]
		for range 3 {
			at := random.IntN(len(text))
			text = text[:at] + bits[random.IntN(len(bits))] + text[min(at+random.IntN(40), len(text)):]
		}
		set, err := Read(strings.NewReader(text), "-")
		if err != nil && !strings.HasPrefix(err.Error(), "cannot read standard input") {
			t.Fatalf("%q: %v", text, err)
		}
		for _, ds := range set.DaemonSets {
			if ds.Name == "" || ds.Namespace == "" || len(ds.Spec.Template.Spec.Containers) == 0 {
				t.Fatalf("%q: got %v", text, ds)
			}
		}
	}
}

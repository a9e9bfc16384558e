package specs

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

func TestMoreThan64MiBIsRefusedUnread(t *testing.T) {
	for name, c := range map[string]struct {
		sizes []int64
		want  string
	}{
		"one file":      {[]int64{64<<20 + 1}, "larger than 32 MiB"},
		"several files": {[]int64{32 << 20, 32 << 20, 1}, "2.yaml: the files come to more than 64 MiB"},
	} {
		root := t.TempDir()
		for i, size := range c.sizes {
			path := filepath.Join(root, fmt.Sprint(i, ".yaml"))
			must(t, os.WriteFile(path, nil, 0o600))
			must(t, os.Truncate(path, size))
		}
		var err error
		if used := allocated(func() { _, err = Read(nil, root) }); !strings.Contains(fmt.Sprint(err), c.want) || used > 1<<20 {
			t.Errorf("%s: got %v, with %d bytes allocated", name, err, used)
		}
	}
}

// endless is a comment that counts how much of it has been read.
type endless int

func (e *endless) Read(p []byte) (int, error) {
	for i := range p {
		p[i] = '#'
	}
	*e += endless(len(p))
	return len(p), nil
}

func TestAnEndlessInputIsReadOnlyToTheLimit(t *testing.T) {
	var stdin endless
	if _, err := Read(&stdin, "-"); !strings.Contains(fmt.Sprint(err), "larger than 32 MiB") || stdin > maxFile+1 {
		t.Errorf("got %v after %d bytes", err, stdin)
	}
}

func TestBombsAreRefusedInLittleMemory(t *testing.T) {
	a := yamlSet("a", "i")
	nested, merges := "a0: &a0 [x, x]\n", "m0: &m0 {k: v}\n"
	for i := range 60 {
		nested += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
		merges += fmt.Sprintf("m%d: &m%[1]d {<<: [*m%d, *m%[2]d]}\n", i+1, i)
	}
	long := "a: &a " + strings.Repeat("x", 1<<16) + "\nb: [" + strings.Repeat("*a,", 1<<10) + "]\n"
	pod := `{"kind": "Pod", "metadata": {"name": "p"}, "spec": {"containers": [%s]}}`
	for name, c := range map[string]struct{ text, want string }{
		"nested aliases":          {a + nested, "aliases expand"},
		"merges":                  {a + merges, "aliases expand"},
		"a long text, many times": {a + long, "aliases expand"},
		"in a list":               {"kind: List\nitems:\n" + item(a+long), "aliases expand"},
		"empty containers":        {fmt.Sprintf(pod, strings.Repeat("{},", 2*maxItems)+"{}"), "more than 50000 keys"},
		"a tiny quantity":         {a + `        resources: {limits: {cpu: "1e-999999999"}}`, `:1: the quantity "limits.cpu" is out of range`},
		"as a number":             {fmt.Sprintf(pod, `{"resources": {"requests": {"cpu": 1e-999999999, "cpu": 1}}}`), "out of range"},
		"a long quantity":         {a + "      volumes: [{emptyDir: {sizeLimit: " + strings.Repeat("9", 1<<16) + "Ki}}]", "out of range"},
	} {
		var err error
		if used := allocated(func() { _, err = Read(strings.NewReader(c.text), "-") }); !strings.Contains(fmt.Sprint(err), c.want) || used > 8<<20 {
			t.Errorf("%s: got %.200v, with %d bytes allocated", name, err, used)
		}
	}
}

func TestDenseTextIsRefusedUnparsed(t *testing.T) {
	a, dense := yamlSet("a", "i"), strings.Repeat("0,", 1<<20)
	for name, c := range map[string]struct{ text, want string }{
		"a flow list":     {a + "x: [" + dense + "]", ":1: the YAML here"},
		"a flow mapping":  {a + "x: {" + dense + "}", ":1: the YAML here"},
		"a block list":    {a + "x:\n" + strings.Repeat("-\n", 1<<20), ":1: the YAML here"},
		"a List's item":   {"kind: List\nitems:\n" + item(a) + item(a+"x: ["+dense+"]"), ":13: the YAML here"},
		"beside items":    {"kind: List\nitems:\n" + item(a) + "x: [" + dense + "]", ":1: the YAML here"},
		"two item lists":  {"kind: List\nitems:\n- [" + dense + "]\nitems: []", ":1: the YAML here"},
		"broken JSON":     {`{"a": [` + dense + "}", ":1: not valid JSON"},
		"a long JSON one": {"[" + dense + "0]", "more than 50000 items"},
	} {
		path := filepath.Join(tree(t, map[string]string{"all": c.text}), "all")
		var err error
		if used := allocated(func() { _, err = Read(nil, path) }); !strings.Contains(fmt.Sprint(err), c.want) || used > 20*len(c.text) { // Parsing takes ten times that.
			t.Errorf("%s: got %.200v, with %d bytes allocated", name, err, used)
		}
	}
}

func TestALongListIsReadItemByItem(t *testing.T) {
	// Any two of these are too much to parse at once.
	long := func(name string) string { return item(yamlSet(name, "i") + "#" + strings.Repeat(",", maxItems/2)) }
	items := long("a") + long("b") // 22 lines
	for name, c := range map[string]struct{ text, want, err string }{
		"kubectl's":     {"apiVersion: v1\nitems:\n" + items + "- kind: Service\n  a: [\nkind: List\nmetadata: {}\n", "a=i b=i", ""},
		"indented":      {"kind: List\nitems:\n  " + strings.ReplaceAll(items, "\n", "\n  "), "a=i b=i", ""},
		"bare dashes":   {"kind: List\nitems:\n" + strings.ReplaceAll(items, "- api", "-\n  api") + "-\n", "a=i b=i", ""},
		"implied kind":  {"kind: DaemonSetList\nitems:\n" + strings.ReplaceAll(items, "  kind: DaemonSet\n", ""), "a=i b=i", ""},
		"nested":        {"kind: List\nitems:\n" + items + item("kind: List\nitems:\n"+item(yamlPod("p"))), "a=i b=i pod:p", ""},
		"in a string":   {"kind: List\nx: '\nitems:\n" + items + "'\n", "", ""},
		"a mistake":     {"kind: List\nitems:\n" + items + item(yamlSet("c", "1")), "a=i b=i", ":34: spec.template.spec.containers.image must be text"},
		"shared anchor": {"kind: List\nitems:\n" + items + item(yamlSet("c", "&k k")) + long("a") + item(yamlSet("d", "*k")), "a=i b=i c=k", ":46: an alias from here on has no anchor"},
	} {
		set, err := Read(strings.NewReader(c.text), "-")
		if summary(set) != c.want || (err == nil) != (c.err == "") || !strings.Contains(fmt.Sprint(err), c.err) {
			t.Errorf("%s: got %q, %.200v; want %q, %q", name, summary(set), err, c.want, c.err)
		}
	}
}

func TestParsingIsBoundedInAll(t *testing.T) {
	doc := yamlSet("a", "i") + "#" + strings.Repeat(",", maxItems-100) + "\n---\n"
	if _, err := Read(strings.NewReader(strings.Repeat(doc, maxAllParsed/maxItems+1)), "-"); !strings.Contains(fmt.Sprint(err), "items in all") {
		t.Errorf("got %v", err)
	}
}

func TestLimitsCountAcrossDocuments(t *testing.T) {
	for want, doc := range map[string]string{
		"aliases expand": yamlSet("a", "&a "+strings.Repeat("x", 1<<16)) + "        args: [*a, *a, *a, *a]\n",
		"MiB of memory":  strings.Replace(jsonSet("a"), `"name": "c"`, `"args": [""`+strings.Repeat(`,""`, maxItems-20)+"]", 1) + "\n",
	} {
		set, err := Read(strings.NewReader(strings.Repeat(doc+"---\n", 21)), "-")
		if !strings.Contains(fmt.Sprint(err), want) || len(set.DaemonSets) != 1 {
			t.Errorf("got %d DaemonSets, %.200v; want %q", len(set.DaemonSets), err, want)
		}
	}
}

func TestOnlyQuantitiesAreOutOfRange(t *testing.T) {
	if _, err := Read(strings.NewReader(yamlSet("a", "'1e99999'")+"        resources: {limits: {cpu: 1e3, memory: 1Ei}}"), "-"); err != nil {
		t.Error(err)
	}
}

// A newer Kubernetes may add a field.
func TestEveryQuantityIsKnown(t *testing.T) {
	var walk func(of reflect.Type, parent, key string)
	walk = func(of reflect.Type, parent, key string) {
		switch kind := of.Kind(); {
		case of == reflect.TypeFor[resource.Quantity]():
			if !isQuantity(parent, key) {
				t.Errorf("isQuantity lacks %s.%s", parent, key)
			}
		case kind == reflect.Pointer, kind == reflect.Slice:
			walk(of.Elem(), parent, key)
		case kind == reflect.Map:
			walk(of.Elem(), key, "*")
		case kind == reflect.Struct:
			for field := range of.Fields() {
				if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" {
					walk(field.Type, key, name)
				} else if field.Anonymous {
					walk(field.Type, parent, key)
				}
			}
		}
	}
	walk(reflect.TypeFor[appsv1.DaemonSet](), "", "")
	walk(reflect.TypeFor[corev1.Pod](), "", "")
}

func TestEqualItemsHaveTheirOwnLines(t *testing.T) {
	_, err := Read(strings.NewReader("[\n{\"metadata\":\n{}},\n{\"metadata\":\n{}}]"), "-")
	if got := fmt.Sprint(err); !strings.Contains(got, "input:2: ") || !strings.Contains(got, "input:4: ") {
		t.Error(got)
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

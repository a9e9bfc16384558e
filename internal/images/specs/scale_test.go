package specs

import (
	"fmt"
	"strings"
	"testing"

	kubeyaml "sigs.k8s.io/yaml"

	"github.com/nodeinit/nodeinit/internal/decision/scheduling"
)

// fleet returns a function that reads n DaemonSets and plans a node. A quarter target other nodes, a quarter
// lack the toleration, and a quarter are required.
func fleet(tb testing.TB, format string, n int) func() {
	node := scheduling.Node("n1", nil, nil)
	var docs, items []string
	for i := range n {
		name := fmt.Sprint("agent-", i*7919%n) // Not in order.
		doc := yamlSet(name, "registry.example/"+name+":1") +
			"        resources: {requests: {cpu: 10m, memory: 64Mi}}\n        env: [{name: A, value: b}]\n"
		switch i % 4 {
		case 0:
			doc += "      nodeSelector: {pool: gpu}\n"
		case 1, 2:
			doc += "      tolerations: [{operator: Exists}]\n"
		}
		docs, items = append(docs, doc), append(items, item(doc))
	}
	text := "kind: List\nitems:\n" + strings.Join(items, "")
	switch format {
	case "documents":
		text = strings.Join(docs, "---\n")
	case "JSON":
		data, err := kubeyaml.YAMLToJSON([]byte(text))
		if err != nil {
			tb.Fatal(err)
		}
		text = string(data)
	}
	return func() {
		set, err := Read(strings.NewReader(text), "-")
		if targeting := scheduling.Targeting(set.DaemonSets, node, nil); err != nil || len(set.DaemonSets) != n || len(targeting) != n*3/4 {
			tb.Fatalf("got %d DaemonSets, of which %d target the node, and %v", len(set.DaemonSets), len(targeting), err)
		}
	}
}

var formats = []string{"documents", "List", "JSON"}

func BenchmarkDaemonSets(b *testing.B) {
	for _, format := range formats {
		for _, n := range []int{200, 2000} {
			b.Run(fmt.Sprint(format, "/", n), func(b *testing.B) {
				run := fleet(b, format, n)
				b.ReportAllocs()
				for b.Loop() {
					run()
				}
			})
		}
	}
}

func TestTenTimesTheDaemonSetsTakeTenTimesTheMemory(t *testing.T) {
	for _, format := range formats {
		if few, many := allocated(fleet(t, format, 60)), allocated(fleet(t, format, 600)); many > 13*few {
			t.Errorf("%s: %d bytes for 60, and %d for 600", format, few, many)
		}
	}
}

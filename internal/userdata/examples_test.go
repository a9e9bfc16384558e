package userdata

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/nodeinit/nodeinit/internal/config"
)

const examples = "../../cloud-init"

func TestExamples(t *testing.T) {
	entries, err := os.ReadDir(examples)
	must(t, err)
	generated := render(t, Options{Binary: &someBinary, MIME: true})
	for _, entry := range entries {
		if entry.Name() == "README.md" {
			continue
		}
		t.Run(entry.Name(), func(t *testing.T) {
			data, err := os.ReadFile(filepath.Join(examples, entry.Name()))
			must(t, err)
			example := parse(t, data)
			i := slices.IndexFunc(example.Files, func(f writtenFile) bool { return f.Path == config.DefaultPath })
			if i < 0 {
				t.Fatal("it writes no config")
			}
			_, err = config.Parse(entry.Name(), []byte(example.Files[i].onDisk(t)))
			must(t, err)
			for _, argv := range example.Commands {
				if argv[0] == "sh" && !slices.Equal(argv, generated.Commands[0]) {
					t.Errorf("it fetches the binary with\n%q, but nodeinit cloud-init with\n%q", argv, generated.Commands[0])
				}
			}
			if filepath.Ext(entry.Name()) == ".mime" && example.MergeHow != generated.MergeHow {
				t.Errorf("merge_how is %q, want %q", example.MergeHow, generated.MergeHow)
			}
		})
	}
}

func TestTheEKSExampleHasANodeConfig(t *testing.T) {
	data, err := os.ReadFile(filepath.Join(examples, "eks-al2023.mime"))
	must(t, err)
	var object struct{ Kind string }
	must(t, yaml.Unmarshal(parts(t, data)["application/node.eks.aws"], &object))
	if object.Kind != "NodeConfig" {
		t.Errorf("nodeadm's part is a %q", object.Kind)
	}
}

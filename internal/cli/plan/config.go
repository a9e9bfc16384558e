package plan

import (
	"bytes"
	"cmp"
	"errors"
	"maps"
	"slices"
	"strconv"

	"github.com/distribution/reference"
	"go.yaml.in/yaml/v3"

	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision/pods"
	"github.com/nodeinit/nodeinit/internal/input"
)

// PlannedConfig returns the config with the plan's images and maxPods, and with the workloads' images. It edits the original
// text, so that comments stay and no defaults are written out. It leaves out the references in unused.
func PlannedConfig(text []byte, cfg config.Config, f Forecast, workloads []config.Image, unused map[string]bool) (string, error) {
	doc := configTree(text)
	root := doc.Content[0]
	if planned := append(config.ImagesOf(f.Images...), workloads...); len(planned) > 0 {
		cfg.Images.Pull = addImages(valueAt(valueAt(root, "images"), "pull"), cfg.Images.Pull, planned, unused)
	}
	// MaxPods is 0 where maxPods must not be reduced. A number in maxPods.startup could override that, so none is written.
	if f.MaxPods > 0 {
		cfg.MaxPods.Startup = config.StartupMaxPods(f.MaxPods)
		n := valueAt(valueAt(root, "maxPods"), "startup")
		n.Kind, n.Tag, n.Style, n.Value = yaml.ScalarNode, "!!int", 0, strconv.Itoa(f.MaxPods)
	}

	const name = "the planned config"
	var edited bytes.Buffer
	encoder := yaml.NewEncoder(&edited)
	encoder.SetIndent(2)
	if encoder.Encode(doc) == nil && encoder.Close() == nil {
		if got, err := config.Parse(name, edited.Bytes()); err == nil && got.Hash() == cfg.Hash() {
			return edited.String(), nil
		}
	}
	// The edit has changed more than it should, as when a YAML alias refers to an edited value. Write the whole config out
	// instead.
	whole, _ := yaml.Marshal(cfg) // A failure makes the Parse below fail.
	if got, err := config.Parse(name, whole); err != nil || got.Hash() != cfg.Hash() {
		return "", cmp.Or(err, errors.New("cannot write the config without changing a value; write its aliases out"))
	}
	return string(whole), nil
}

// Unused returns the references in images.pull that are other versions of an image that a DaemonSet, a static pod or a
// workload uses, on any node. Images from other repositories are not returned, because the user may have listed them by
// hand.
func (in Input) Unused(workloads []config.Image) map[string]bool {
	used := config.References(workloads)
	for _, ds := range in.DaemonSets {
		used = append(used, pods.Images(&ds.Spec.Template.Spec)...)
	}
	for _, pod := range in.StaticPods {
		used = append(used, pods.Images(&pod.Spec)...)
	}
	repository := func(ref string) string {
		if named, err := reference.ParseDockerRef(ref); err == nil {
			return named.Name()
		}
		return ref
	}
	unused := map[string]bool{}
	for _, ref := range config.References(in.Config.Images.Pull) {
		unused[pods.CanonicalImage(ref)] = slices.ContainsFunc(used, func(other string) bool { return repository(other) == repository(ref) })
	}
	for _, ref := range used {
		delete(unused, pods.CanonicalImage(ref))
	}
	return unused
}

// addImages appends the planned images to the YAML list, and returns the resulting entries. An existing entry that is a
// mapping is left unchanged, because it may be for other nodes.
func addImages(list *yaml.Node, entries, planned []config.Image, unused map[string]bool) (all []config.Image) {
	written, listed := list.Content, map[string]bool{}
	list.Kind, list.Tag, list.Style, list.Value, list.Content = yaml.SequenceNode, "", 0, "", nil
	for i, entry := range slices.Concat(entries, planned) {
		name, _ := pods.NormalizeImage(entry.Image) // All have been checked.
		item := new(yaml.Node)
		if i < len(written) {
			item = written[i]
		}
		switch {
		case entry.Bare() && (listed[name] || unused[name]):
			continue
		case entry.Bare():
			entry.Image, item.Content = name, nil
			item.SetString(name)
		case i < len(written):
		case slices.ContainsFunc(all, func(other config.Image) bool {
			return pods.CanonicalImage(other.Image) == name && (other.Bare() || maps.Equal(other.NodeSelector, entry.NodeSelector))
		}):
			continue
		default:
			_ = item.Encode(entry) // PlannedConfig parses the result, and so notices a failure.
			item.Style = yaml.FlowStyle
		}
		listed[name] = true
		list.Content, all = append(list.Content, item), append(all, entry)
	}
	return all
}

// configTree returns the document of a config that has been loaded, or of an empty one.
func configTree(text []byte) *yaml.Node {
	// The library puts a blank line after each comment that ends in CRLF.
	stream := yaml.NewDecoder(bytes.NewReader(bytes.ReplaceAll(input.UTF8(text), []byte("\r\n"), []byte("\n"))))
	for doc := new(yaml.Node); stream.Decode(doc) == nil; doc = new(yaml.Node) {
		if len(doc.Content) > 0 && doc.Content[0].Kind == yaml.MappingNode {
			return doc
		}
	}
	root := new(yaml.Node)
	valueAt(root, "apiVersion").SetString(config.APIVersion)
	valueAt(root, "kind").SetString(config.Kind)
	return &yaml.Node{Kind: yaml.DocumentNode, Content: []*yaml.Node{root}}
}

// valueAt returns the value of a key in a mapping, and adds the key if necessary. If the node is empty, it becomes a
// mapping.
func valueAt(mapping *yaml.Node, key string) *yaml.Node {
	mapping.Kind, mapping.Tag, mapping.Style, mapping.Value = yaml.MappingNode, "", 0, ""
	for i := 0; i+1 < len(mapping.Content); i += 2 {
		if mapping.Content[i].Value == key {
			return mapping.Content[i+1]
		}
	}
	value := new(yaml.Node)
	mapping.Content = append(mapping.Content, &yaml.Node{Kind: yaml.ScalarNode, Value: key}, value)
	return value
}

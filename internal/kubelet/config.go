package kubelet

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	kubeyaml "sigs.k8s.io/yaml"

	"github.com/nodeinit/nodeinit/internal/yamltext"
)

const maxConfigSize = 1 << 20

// document is a config file's top level. Kubelet merges drop-ins as JSON merge
// patches: a later value replaces an earlier, except in a map.
type document map[string]json.RawMessage

// readConfig applies --config and --config-dir. Either may be empty.
func (s *Settings) readConfig(file, dir string) error {
	merged := document{}
	if file != "" {
		doc, err := readDocument(file)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			s.Missing = append(s.Missing, file)
		case err != nil:
			return err
		case len(doc) == 0:
			return fmt.Errorf("cannot read kubelet's config %s: it is empty", file)
		}
		maps.Copy(merged, doc)
		s.Eviction = doc.eviction()
	}
	dropIns, err := s.findDropIns(dir)
	if err != nil {
		return err
	}
	// Kubelet anchors a relative path at the main file before it merges, so one
	// from a drop-in is left relative to the working directory.
	anchor := filepath.Dir(file)
	for _, path := range dropIns {
		doc, err := readDocument(path)
		if err != nil {
			return err
		}
		if _, ok := doc["staticPodPath"]; ok {
			anchor = ""
		}
		maps.Copy(merged, doc)
		s.Eviction.merge(doc.eviction())
	}

	c, err := merged.decode()
	if err != nil {
		return fmt.Errorf("cannot merge kubelet's config files: %w", err)
	}
	s.Taints, s.ProviderID = c.taints, c.providerID
	s.MaxPods = cmp.Or(c.maxPods, s.MaxPods)
	s.PodsPerCore = c.podsPerCore
	s.StaticPodPath = absolute(anchor, c.staticPodPath)
	s.RuntimeEndpoint = cmp.Or(c.runtimeEndpoint, s.RuntimeEndpoint)
	s.ImageEndpoint = c.imageEndpoint
	for _, key := range []string{"serializeImagePulls", "maxParallelImagePulls", "registryPullQPS", "registryBurst"} {
		s.PullsTuned = s.PullsTuned || merged[key] != nil
	}
	if c.imageGCHigh != nil {
		s.ImageGCHighPercent = *c.imageGCHigh
	}
	return nil
}

// findDropIns lists the files of --config-dir in the order that kubelet applies them.
func (s *Settings) findDropIns(dir string) (paths []string, err error) {
	if dir == "" {
		return nil, nil
	}
	if _, err := os.Lstat(dir); errors.Is(err, fs.ErrNotExist) {
		s.Missing = append(s.Missing, dir)
		return nil, nil
	}
	err = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && filepath.Ext(path) == ".conf" {
			paths = append(paths, path)
		}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("cannot list kubelet's --config-dir: %w", err)
	}
	return paths, nil
}

type fileConfig struct {
	kind, providerID               string
	taints                         []corev1.Taint
	maxPods, podsPerCore           int
	imageGCHigh                    *int
	eviction                       Eviction
	staticPodPath                  string
	runtimeEndpoint, imageEndpoint string
}

// decode looks each key up by hand: encoding/json would take "maxpods" for
// "maxPods", and kubelet does not.
func (d document) decode() (c fileConfig, err error) {
	err = errors.Join(
		decodeKey(d, "kind", &c.kind),
		decodeKey(d, "registerWithTaints", &c.taints),
		decodeKey(d, "providerID", &c.providerID),
		decodeKey(d, "maxPods", &c.maxPods),
		decodeKey(d, "podsPerCore", &c.podsPerCore),
		decodeKey(d, "imageGCHighThresholdPercent", &c.imageGCHigh),
		decodeKey(d, "evictionHard", &c.eviction.Hard),
		decodeKey(d, "evictionSoft", &c.eviction.Soft),
		decodeKey(d, "mergeDefaultEvictionSettings", &c.eviction.MergeDefaults),
		decodeKey(d, "staticPodPath", &c.staticPodPath),
		decodeKey(d, "containerRuntimeEndpoint", &c.runtimeEndpoint),
		decodeKey(d, "imageServiceEndpoint", &c.imageEndpoint),
	)
	if err == nil && c.kind != "" && c.kind != "KubeletConfiguration" {
		err = fmt.Errorf("kind is %q, not KubeletConfiguration", c.kind)
	}
	return c, err
}

func (d document) eviction() Eviction {
	c, _ := d.decode() // readDocument has tried it.
	return c.eviction
}

func decodeKey[T any](d document, key string, into *T) error {
	if raw, ok := d[key]; ok && json.Unmarshal(raw, into) != nil {
		return fmt.Errorf("%s: %.80s is of the wrong type", key, raw)
	}
	return nil
}

func readDocument(path string) (doc document, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("cannot read kubelet's config %s: %w", path, err)
		}
	}()
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() || info.Size() > maxConfigSize {
		return nil, errors.New("it must be a regular file of at most 1 MiB")
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	if data, err = toJSON(bytes.TrimPrefix(data, []byte("\ufeff"))); err != nil {
		return nil, err
	}
	if json.Unmarshal(data, &doc) != nil {
		return nil, errors.New("it must be a mapping of keys to values")
	}
	_, err = doc.decode()
	return doc, err
}

// toJSON converts the first document that holds anything.
func toJSON(data []byte) ([]byte, error) {
	const null = "null"
	if json.Valid(data) {
		return data, nil
	}
	// The whole file goes first, so that an error has the file's line numbers.
	out, err := convert(data)
	reader := utilyaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(data)))
	for err == nil && string(out) == null {
		if data, err = reader.Read(); errors.Is(err, io.EOF) {
			return out, nil
		} else if err == nil {
			out, err = convert(data)
		}
	}
	return out, err
}

// convert turns the first document into JSON with kubelet's own library, once its aliases are known to be harmless.
func convert(data []byte) ([]byte, error) {
	if bytes.IndexByte(data, '&') >= 0 {
		var root yaml.Node
		if err := yaml.Unmarshal(data, &root); err != nil {
			return nil, err
		}
		if yamltext.AliasCost(&root, maxConfigSize) > maxConfigSize {
			return nil, errors.New("its aliases expand to more than 1 MiB; use fewer")
		}
	}
	return kubeyaml.YAMLToJSON(data)
}

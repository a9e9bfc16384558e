package kubelet

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"

	kubeletconfig "k8s.io/kubelet/config/v1beta1"
	kubejson "sigs.k8s.io/json"

	"github.com/nodeinit/nodeinit/internal/input"
)

// document is a config file's top level. Kubelet merges drop-ins as JSON merge
// patches: a later value replaces an earlier, except in a map.
type document map[string]json.RawMessage

// readConfig applies --config and --config-dir. Either may be empty.
func (s *Settings) readConfig(file, dir string) error {
	merged := document{}
	if file != "" {
		doc, c, err := readDocument(file)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			s.Missing = append(s.Missing, file)
		case err != nil:
			return err
		case len(doc) == 0:
			return fmt.Errorf("cannot read kubelet's config %s: it is empty", file)
		}
		maps.Copy(merged, doc)
		s.Eviction = evictionOf(c)
	}
	dropIns, err := s.findDropIns(dir)
	if err != nil {
		return err
	}
	// Kubelet resolves a relative path against the main file's directory before it merges the drop-ins. So a relative path
	// from a drop-in stays relative to the working directory.
	anchor := filepath.Dir(file)
	for _, path := range dropIns {
		doc, c, err := readDocument(path)
		if err != nil {
			return err
		}
		if _, ok := doc["staticPodPath"]; ok {
			anchor = ""
		}
		maps.Copy(merged, doc)
		s.Eviction.merge(evictionOf(c))
	}

	whole, _ := json.Marshal(merged) // Each value has just been read as JSON.
	c, err := decode(whole)
	if err != nil {
		return fmt.Errorf("cannot merge kubelet's config files: %w", err)
	}
	s.Taints, s.ProviderID = c.RegisterWithTaints, c.ProviderID
	s.MaxPods, s.PodsPerCore = cmp.Or(int(c.MaxPods), s.MaxPods), int(c.PodsPerCore)
	s.StaticPodPath = absolute(anchor, c.StaticPodPath)
	s.RuntimeEndpoint, s.ImageEndpoint = cmp.Or(c.ContainerRuntimeEndpoint, s.RuntimeEndpoint), c.ImageServiceEndpoint
	s.PullsTuned = c.SerializeImagePulls != nil || c.MaxParallelImagePulls != nil || c.RegistryPullQPS != nil || c.RegistryBurst != 0
	if percent := c.ImageGCHighThresholdPercent; percent != nil {
		s.ImageGCHighPercent = int(*percent)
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

func evictionOf(c kubeletconfig.KubeletConfiguration) Eviction {
	return Eviction{c.EvictionHard, c.EvictionSoft, c.MergeDefaultEvictionSettings != nil && *c.MergeDefaultEvictionSettings}
}

// decode decodes a config as kubelet does: keys are case-sensitive, and unknown keys are ignored.
func decode(data []byte) (c kubeletconfig.KubeletConfiguration, err error) {
	err = kubejson.UnmarshalCaseSensitivePreserveInts(data, &c)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return c, fmt.Errorf("%s: a %s is of the wrong type", wrong.Field, wrong.Value)
	}
	if err == nil && c.Kind != "" && c.Kind != "KubeletConfiguration" {
		err = fmt.Errorf("kind is %q, not KubeletConfiguration", c.Kind)
	}
	return c, err
}

func readDocument(path string) (doc document, c kubeletconfig.KubeletConfiguration, err error) {
	data, err := input.ReadFile(path)
	if err == nil {
		data, err = input.FirstDocument(data)
	}
	if err == nil && json.Unmarshal(data, &doc) != nil {
		err = errors.New("it must be a mapping of keys to values")
	}
	if err == nil {
		c, err = decode(data)
	}
	if err != nil {
		return nil, c, fmt.Errorf("cannot read kubelet's config %s: %w", path, err)
	}
	return doc, c, nil
}

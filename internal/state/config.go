package state

import (
	"errors"
	"path/filepath"

	"github.com/nodeinit/nodeinit/internal/config"
)

const keptConfigFile = "last-good-config.yaml"

// KeepConfig stores a copy of a good configuration, as it is written. Only root can read it, since it may hold credentials.
func (s Store) KeepConfig(cfg Loaded) (err error) {
	text := cfg.Text
	if text == nil {
		text = []byte("apiVersion: " + config.APIVersion + "\nkind: " + config.Kind + "\n")
	}
	for _, dir := range []string{s.RunDir, s.LibDir} {
		err = errors.Join(err, WriteFile(filepath.Join(dir, keptConfigFile), text, 0o600))
	}
	return err
}

const clusterConfigFile = "cluster-config.json"

// keptClusterConfig is a stored format.
type keptClusterConfig struct {
	ConfigMap string `json:"configMap"`
	Text      []byte `json:"text"`
}

// KeepClusterConfig stores the last good config that a ConfigMap has held.
func (s Store) KeepClusterConfig(configMap, text string) (err error) {
	for _, dir := range []string{s.RunDir, s.LibDir} {
		err = errors.Join(err, write(filepath.Join(dir, clusterConfigFile), file[keptClusterConfig]{1, s.MachineID, "", keptClusterConfig{configMap, []byte(text)}}))
	}
	return err
}

// WithClusterConfig merges the stored config from the cluster over the file's config, if there is one and it is still valid.
func (s Store) WithClusterConfig(file config.Config) (cfg config.Config, found bool) {
	for _, dir := range []string{s.RunDir, s.LibDir} {
		kept, _, _ := read[keptClusterConfig](filepath.Join(dir, clusterConfigFile), 1, s.MachineID, "") // The ConfigMap is read again anyway.
		if merged, err := file.WithCluster(kept.Text); err == nil && kept.ConfigMap == file.ConfigFrom.ConfigMap {
			return merged, true
		}
	}
	return file, false
}

// Loaded is the configuration to act on.
type Loaded struct {
	config.Config
	// Text is the file as it is written, or nil if there is none.
	Text []byte
	// Err is why the file could not be used. Config is then the last good one if Kept, else the defaults.
	Err  error
	Kept bool
}

// LoadConfig reads the configuration. If that fails, a released node gets its last good one.
func (s Store) LoadConfig(file config.File) Loaded {
	cfg, text, err := file.Load()
	if err == nil {
		return Loaded{Config: cfg, Text: text}
	}
	// State that cannot be read is not a released node's.
	if saved, _ := s.Load(); saved.Startup.Machine.UsedBefore() {
		for _, dir := range []string{s.RunDir, s.LibDir} {
			if kept, _, keptErr := config.FileAt(filepath.Join(dir, keptConfigFile), true).Load(); keptErr == nil {
				return Loaded{Config: kept, Err: err, Kept: true}
			}
		}
	}
	return Loaded{Config: config.Default(), Err: err}
}

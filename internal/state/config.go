package state

import (
	"path/filepath"
	"slices"

	"github.com/nodeinit/nodeinit/internal/config"
)

func (s Store) keptConfigPath() string { return filepath.Join(s.LibDir, "last-good-config.yaml") }

// KeepConfig stores a copy of a good configuration, less the checks that may hold a credential.
func (s Store) KeepConfig(cfg config.Config) error {
	cfg.Checks = slices.DeleteFunc(slices.Clone(cfg.Checks), config.Check.MayHoldCredential)
	data, err := cfg.Marshal()
	if err != nil {
		return err
	}
	return WriteFile(s.keptConfigPath(), data, 0o600)
}

// Loaded is the configuration to act on.
type Loaded struct {
	config.Config
	// Err is why the file could not be used. Config is then the last good one if Kept, else the defaults.
	Err  error
	Kept bool
}

// LoadConfig reads the configuration. If that fails, a released node gets its last good one.
func (s Store) LoadConfig(path string, required bool) Loaded {
	cfg, err := config.Load(path, required)
	if err == nil {
		return Loaded{Config: cfg}
	}
	// State that cannot be read is not a released node's.
	if saved, _ := s.Load(); saved.Released {
		if kept, keptErr := config.Load(s.keptConfigPath(), true); keptErr == nil {
			return Loaded{Config: kept, Err: err, Kept: true}
		}
	}
	return Loaded{Config: config.Default(), Err: err}
}

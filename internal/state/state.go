// Package state keeps what nodeinit must remember on disk.
//
// What holds for one boot is under /run, where a full disk cannot lose it.
// The little that outlasts a boot is under /var/lib as well.
package state

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"

	"github.com/nodeinit/nodeinit/internal/gate"
)

const (
	// RunDir and LibDir are the folders on a real node.
	RunDir = "/run/nodeinit"
	LibDir = "/var/lib/nodeinit"

	// version changes when a build could misread an older one's files.
	version = 1

	stateFile  = "state.json"
	recordFile = "kubelet.json"
)

// Store is one machine's state in one boot. It ignores files from any other.
type Store struct {
	RunDir, LibDir    string
	MachineID, BootID string
}

// file wraps what is stored with what it is valid for.
type file[T any] struct {
	Version   int    `json:"version"`
	MachineID string `json:"machineID"`
	BootID    string `json:"bootID,omitempty"`
	State     T      `json:"state"`
}

// Load returns the saved state. With an error, it returns as much as could be read.
func (s Store) Load() (gate.Saved, error) {
	saved, found, bootErr := read[gate.Saved](filepath.Join(s.RunDir, stateFile), s.MachineID, s.BootID)
	if found {
		return saved, nil
	}
	saved, _, err := read[gate.Saved](filepath.Join(s.LibDir, stateFile), s.MachineID, "")
	return saved, errors.Join(bootErr, err)
}

// Save writes the state, leaving alone a file that would not change.
func (s Store) Save(saved gate.Saved) error {
	bootErr := write(filepath.Join(s.RunDir, stateFile), file[gate.Saved]{version, s.MachineID, s.BootID, saved})
	if bootErr != nil {
		// The hook would not hear that the cap has ended. With no record, and pods on disk, it caps nothing.
		bootErr = errors.Join(bootErr, remove(filepath.Join(s.RunDir, recordFile)))
	}
	saved.Boot = gate.Boot{}
	return errors.Join(bootErr, write(filepath.Join(s.LibDir, stateFile), file[gate.Saved]{version, s.MachineID, "", saved}))
}

// Record returns what the hook has recorded in this boot.
func (s Store) Record() (gate.Record, error) {
	record, _, err := read[gate.Record](filepath.Join(s.RunDir, recordFile), s.MachineID, s.BootID)
	return record, err
}

// SaveRecord is for the hook alone, so that it and the loop never write the same file.
func (s Store) SaveRecord(record gate.Record) error {
	return write(filepath.Join(s.RunDir, recordFile), file[gate.Record]{version, s.MachineID, s.BootID, record})
}

// LockPath is the lock that the running loop holds.
func (s Store) LockPath() string { return filepath.Join(s.RunDir, "lock") }

// StatusPath is where the loop keeps its report.
func (s Store) StatusPath() string { return filepath.Join(s.RunDir, "status.json") }

// Clear removes all state. The lock stays, as the caller holds it.
func (s Store) Clear() error {
	entries, err := os.ReadDir(s.RunDir)
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	for _, entry := range entries {
		if path := filepath.Join(s.RunDir, entry.Name()); path != s.LockPath() {
			err = errors.Join(err, os.RemoveAll(path))
		}
	}
	return errors.Join(err, os.RemoveAll(s.LibDir))
}

func read[T any](path, machineID, bootID string) (state T, found bool, err error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return state, false, nil
	}
	var f file[T]
	if err == nil {
		err = json.Unmarshal(data, &f)
	}
	switch {
	case err != nil:
		return state, false, fmt.Errorf("cannot read %s: %w", path, err)
	case f.Version != version:
		return state, false, fmt.Errorf("cannot read %s: it has version %d, and this build reads %d", path, f.Version, version)
	case f.MachineID != machineID || f.BootID != bootID:
		return state, false, nil
	}
	return f.State, true, nil
}

func write[T any](path string, f file[T]) error {
	data, err := json.Marshal(f)
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", path, err)
	}
	return WriteFile(path, append(data, '\n'), 0o600)
}

// WriteFile replaces a file atomically and durably, unless it already holds data.
func WriteFile(path string, data []byte, mode fs.FileMode) error {
	if old, err := os.ReadFile(path); err == nil && bytes.Equal(old, data) {
		return nil
	}
	dir := filepath.Dir(path)
	err := os.MkdirAll(dir, 0o755)
	if err == nil {
		err = renameio.WriteFile(path, data, mode, renameio.WithTempDir(dir))
	}
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", path, err)
	}
	return nil
}

func remove(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Package state keeps what nodeinit must remember on disk.
//
// What holds for one boot is under /run, where a full disk cannot lose it.
// The little that outlasts a boot is under /var/lib as well.
package state

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"

	"github.com/nodeinit/nodeinit/internal/decision"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/decision/report"
)

const (
	// RunDir and LibDir are the directories on a real node.
	RunDir = "/run/nodeinit"
	LibDir = "/var/lib/nodeinit"

	// A file's version changes when an older build could misread it.
	stateVersion, recordVersion = 2, 1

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

// Saved is all that nodeinit remembers.
type Saved struct {
	decision.State
	Report report.State `json:"report,omitzero"`
}

// Load returns the saved state. With an error, it returns as much as could be read, marked as incomplete.
func (s Store) Load() (Saved, error) {
	saved, found, err := s.readState(s.RunDir, s.BootID)
	if !found {
		var libErr error
		saved, _, libErr = s.readState(s.LibDir, "")
		err = errors.Join(err, libErr)
	}
	// Before 0.3.0, only the report saved the phase.
	saved.Phase = cmp.Or(saved.Phase, saved.Report.Phase)
	if err != nil {
		saved.Startup = saved.Startup.AfterLoss()
	}
	return saved, err
}

func (s Store) readState(dir, bootID string) (Saved, bool, error) {
	path := filepath.Join(dir, stateFile)
	saved, found, err := read[Saved](path, stateVersion, s.MachineID, bootID)
	if err != nil {
		if old, found, oldErr := read[version1](path, 1, s.MachineID, bootID); oldErr == nil {
			return old.migrate(), found, nil
		}
	}
	return saved, found, err
}

// Save writes the state, leaving alone a file that would not change.
func (s Store) Save(saved Saved) error {
	bootErr := write(filepath.Join(s.RunDir, stateFile), file[Saved]{stateVersion, s.MachineID, s.BootID, saved})
	if bootErr != nil {
		// Without the saved state, the hook would not know that maxPods has been restored. So its record is removed:
		// with no record and with pods on disk, the hook does not reduce maxPods.
		bootErr = errors.Join(bootErr, remove(filepath.Join(s.RunDir, recordFile)))
	}
	return errors.Join(bootErr, write(filepath.Join(s.LibDir, stateFile), file[Saved]{stateVersion, s.MachineID, "", Saved{State: saved.AfterReboot()}}))
}

// Record returns what the hook has recorded in this boot.
func (s Store) Record() (observed.HookRecord, error) {
	record, _, err := read[observed.HookRecord](filepath.Join(s.RunDir, recordFile), recordVersion, s.MachineID, s.BootID)
	return record, err
}

// SaveRecord is for the hook alone, so that it and the loop never write the same file.
func (s Store) SaveRecord(record observed.HookRecord) error {
	return write(filepath.Join(s.RunDir, recordFile), file[observed.HookRecord]{recordVersion, s.MachineID, s.BootID, record})
}

// LockPath is the lock that the running loop holds.
func (s Store) LockPath() string { return filepath.Join(s.RunDir, "lock") }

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

func read[T any](path string, version int, machineID, bootID string) (state T, found bool, err error) {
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

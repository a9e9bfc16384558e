package state

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"github.com/nodeinit/nodeinit/internal/api"
)

const statusFile = "status.json"

// WriteStatus replaces what nodeinit status prints. Anyone on the node may read it.
func (s Store) WriteStatus(status api.Status) error {
	status.PID = os.Getpid()
	data, err := json.Marshal(status)
	if err != nil {
		return err
	}
	return WriteFile(filepath.Join(s.RunDir, statusFile), data, 0o644)
}

// ReadStatus returns the last that was written.
func (s Store) ReadStatus() (api.Status, error) {
	var status api.Status
	data, err := os.ReadFile(filepath.Join(s.RunDir, statusFile))
	if err == nil {
		err = json.Unmarshal(data, &status)
	}
	if err != nil {
		return status, fmt.Errorf("cannot read nodeinit's report: %w", err)
	}
	// Testing the lock would be exact, but needs root, and could make a service that is starting fail to take it.
	status.Running = status.PID > 0 && !errors.Is(syscall.Kill(status.PID, 0), syscall.ESRCH)
	return status, nil
}

package main

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/nodeinit/nodeinit/internal/kube/manifests"
)

// writeChart writes the Helm chart's files, for GoReleaser to archive.
func writeChart(version, dir string) error {
	files, err := manifests.Chart(version, os.DirFS("docs/reference"))
	if err != nil {
		return err
	}
	for name, content := range files {
		path := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, content, 0o644)); err != nil {
			return err
		}
	}
	return nil
}

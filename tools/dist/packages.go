package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// nfpm is pinned, since another version may write other bytes. It stays out of go.mod, which is for what the binary needs.
const nfpm = "github.com/goreleaser/nfpm/v2/cmd/nfpm@v2.48.0"

// pack writes packages of the kinds that their names end in.
func (r release) pack(files []file, arch string, packages ...string) error {
	dir := filepath.Join(r.work, arch)
	if err := os.CopyFS(dir, os.DirFS("packaging")); err != nil {
		return fmt.Errorf("cannot read the directory packaging: %w", err)
	}
	for _, f := range files {
		path := filepath.Join(dir, f.name)
		// Chmod undoes the umask.
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, f.content, f.mode), os.Chmod(path, f.mode)); err != nil {
			return err
		}
	}
	for _, to := range packages {
		cmd := exec.Command("go", "run", nfpm, "package", "--target", to)
		cmd.Dir = dir
		cmd.Env = append(cmd.Environ(), "ARCH="+arch, "VERSION="+r.version, fmt.Sprint("SOURCE_DATE_EPOCH=", r.date.Unix()), "TZ=UTC")
		if _, err := output(cmd); err != nil {
			return err
		}
	}
	return nil
}

package kubelet

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// PodsOnDisk counts the pods that kubelet has a directory for.
func (s Settings) PodsOnDisk() (int, error) {
	entries, err := os.ReadDir(filepath.Join(cmp.Or(s.RootDir, defaultRootDir), "pods"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return 0, fmt.Errorf("cannot count kubelet's pods: %w", err)
	}
	n := 0
	for _, entry := range entries {
		// If the pods directory is a mount point, it contains lost+found.
		if entry.IsDir() && entry.Name() != "lost+found" {
			n++
		}
	}
	return n, nil
}

// StaticPods counts the manifests at StaticPodPath, a file or a directory.
// Kubelet reads every file there that is not hidden, whatever its extension.
func (s Settings) StaticPods() int {
	if isManifest(s.StaticPodPath) {
		return 1
	}
	entries, _ := os.ReadDir(s.StaticPodPath) // Kubelet starts no pod from a directory that cannot be listed.
	n := 0
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), ".") && isManifest(filepath.Join(s.StaticPodPath, entry.Name())) {
			n++
		}
	}
	return n
}

func isManifest(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular() && info.Size() > 0
}

package main

import (
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/nodeinit/nodeinit/internal/kube/manifests"
)

// chart writes the Helm chart, as helm package would.
func (r release) chart(out string) (string, error) {
	contents, err := manifests.Chart(r.semver(), os.DirFS("docs/reference"))
	if err != nil {
		return "", err
	}
	var files []file
	for _, name := range slices.Sorted(maps.Keys(contents)) {
		files = append(files, file{"nodeinit/" + name, 0o644, contents[name]})
	}
	path := filepath.Join(out, "nodeinit-"+r.semver()+".tgz")
	return path, r.writeTarball(files, path)
}

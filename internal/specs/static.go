package specs

import (
	"errors"
	"io/fs"
	"os"

	corev1 "k8s.io/api/core/v1"
)

// StaticPods reads kubelet's staticPodPath as kubelet does: a file, or the files in a folder that are not
// hidden, whatever their extension, with one Pod to a file. An empty or missing path has none. With an error
// it still returns all that could be read.
func StaticPods(path string) ([]*corev1.Pod, error) {
	info, err := os.Stat(path)
	if path == "" || errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	r := newReader()
	r.static = true
	files := []string{path}
	if err == nil && info.IsDir() {
		files = r.list(path)
	}
	for _, file := range files {
		if info, err := os.Stat(file); r.stopped || (err == nil && info.IsDir()) {
			continue
		}
		if data, ok := r.file(file, false); ok {
			r.content(place{file: file}, data, false)
		}
	}
	return r.set.Pods, errors.Join(r.errs...)
}

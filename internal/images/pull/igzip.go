package pull

import (
	"context"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// LacksIgzip reports whether containerd could unpack faster with igzip, but has no igzip on its PATH. containerd 1.7 never
// uses igzip.
func (r *Runtime) LacksIgzip(ctx context.Context) (bool, error) {
	v, err := r.version(ctx)
	if err != nil || v.Major() < 2 {
		return false, err
	}
	daemon, err := r.daemonEnv(ctx)
	for _, entry := range daemon.Env {
		if dirs, isPath := strings.CutPrefix(entry, "PATH="); isPath {
			return !slices.ContainsFunc(filepath.SplitList(dirs), func(dir string) bool {
				_, err := exec.LookPath(filepath.Join(dir, "igzip"))
				return err == nil
			}), nil
		}
	}
	return false, err
}

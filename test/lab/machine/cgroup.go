package machine

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const cgroupRoot = "/sys/fs/cgroup"

// Cgroup is a node's place in one hierarchy.
type Cgroup struct {
	// Controllers is spelt as in /proc/self/cgroup, so it is empty for v2.
	Controllers string
	Dir         string
}

// CgroupV2 reports whether this machine has only the unified hierarchy.
func CgroupV2() bool {
	var stat unix.Statfs_t
	return unix.Statfs(cgroupRoot, &stat) == nil && stat.Type == unix.CGROUP2_SUPER_MAGIC
}

// Cgroups says where the groups of a node called name go. It makes nothing.
func Cgroups(name string) ([]Cgroup, error) {
	if CgroupV2() {
		// Only the root may both hold processes and hand controllers to its children.
		enabled, err := os.ReadFile(cgroupRoot + "/cgroup.subtree_control")
		if err != nil {
			return nil, err
		}
		for _, needed := range []string{"cpu", "memory", "pids"} {
			if !slices.Contains(strings.Fields(string(enabled)), needed) {
				return nil, fmt.Errorf("cannot run kubelet without the %s controller: write +%[1]s to %s/cgroup.subtree_control", needed, cgroupRoot)
			}
		}
		return []Cgroup{{Dir: filepath.Join(cgroupRoot, name)}}, nil
	}
	own, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return nil, err
	}
	var groups []Cgroup
	for line := range strings.Lines(string(own)) {
		_, rest, _ := strings.Cut(strings.TrimSpace(line), ":")
		controllers, path, _ := strings.Cut(rest, ":")
		// Under the caller's own groups, whose limits so apply to the lab.
		parent := filepath.Join(cgroupRoot, mountName(controllers), path)
		if _, err := os.Stat(parent); err == nil {
			groups = append(groups, Cgroup{Controllers: controllers, Dir: filepath.Join(parent, name)})
		}
	}
	return groups, nil
}

func mountName(controllers string) string {
	if controllers == "" {
		return "unified"
	}
	return strings.TrimPrefix(controllers, "name=")
}

// Create makes the group.
func (c Cgroup) Create() error {
	if err := os.Mkdir(c.Dir, 0o755); err != nil {
		return err
	}
	if !slices.Contains(strings.Split(c.Controllers, ","), "cpuset") {
		return nil
	}
	// A new v1 cpuset is empty, and takes no process.
	for _, file := range []string{"cpuset.cpus", "cpuset.mems"} {
		inherited, err := os.ReadFile(filepath.Join(c.Dir, "..", file))
		if err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(c.Dir, file), inherited, 0); err != nil {
			return err
		}
	}
	return nil
}

// Remove removes the group and those under it. It fails while any of them has a process.
func (c Cgroup) Remove() error {
	entries, err := os.ReadDir(c.Dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		if entry.IsDir() {
			err = errors.Join(err, Cgroup{Dir: filepath.Join(c.Dir, entry.Name())}.Remove())
		}
	}
	return errors.Join(err, os.Remove(c.Dir))
}

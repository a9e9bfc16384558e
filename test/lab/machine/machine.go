// Package machine turns a process with fresh namespaces into a node's systemd.
package machine

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// Spec describes one boot.
type Spec struct {
	Hostname string
	BootID   string
	// Disk is a folder that lasts across boots. See DiskPath.
	Disk string
	// Layers are the read-only folders under the disk, topmost first.
	Layers []string
	// Kubernetes is a folder of binaries, which the node sees as /opt/kubernetes.
	Kubernetes string
	Cgroups    []Cgroup
}

// volumes are kept out of the root's overlay, which cannot be the upper half of containerd's overlays.
var volumes = []string{"/var/lib/containerd", "/var/lib/kubelet"}

// DiskPath says where on disk a node's file is stored.
func DiskPath(disk, path string) string {
	for _, volume := range volumes {
		if strings.HasPrefix(path+"/", volume+"/") {
			return filepath.Join(disk, "volumes", path)
		}
	}
	// A folder here would hide Debian's link into /usr.
	for _, link := range []string{"/bin/", "/sbin/", "/lib/"} {
		if strings.HasPrefix(path, link) {
			path = "/usr" + path
		}
	}
	return filepath.Join(disk, "upper", path)
}

// Boot replaces this process with systemd. It must be called on the main thread of PID 1 in new PID, mount, UTS and IPC namespaces.
func Boot(spec Spec) error {
	if os.Getpid() != 1 {
		return fmt.Errorf("cannot boot as PID %d: only the lab starts this program", os.Getpid())
	}
	unix.Umask(0o022)
	var s steps
	for _, group := range spec.Cgroups {
		s.write(filepath.Join(group.Dir, "cgroup.procs"), "0")
	}
	s.do("make a cgroup namespace", func() error { return unix.Unshare(unix.CLONE_NEWCGROUP) })
	s.do("set the host name", func() error { return unix.Sethostname([]byte(spec.Hostname)) })
	s.mountRoot(spec)
	s.mountDevices()
	s.mountKernel(spec.BootID)
	s.mountCgroups(spec.Cgroups)
	s.do("change the root", func() error { return unix.PivotRoot(".", ".") })
	s.do("drop the old root", func() error { return unix.Unmount(".", unix.MNT_DETACH) })
	s.do("enter the root", func() error { return os.Chdir("/") })
	s.mount("", "/", "", unix.MS_REC|unix.MS_SHARED, "")
	s.do("reset the clocks", resetClocks)
	s.do("start systemd", func() error {
		const systemd = "/usr/lib/systemd/systemd"
		return unix.Exec(systemd, []string{systemd}, []string{"container=nodeinit-lab"})
	})
	return s.err
}

// steps stops at the first failure.
type steps struct{ err error }

func (s *steps) do(what string, f func() error) {
	if s.err != nil {
		return
	}
	if err := f(); err != nil {
		s.err = fmt.Errorf("cannot %s: %w", what, err)
	}
}

func (s *steps) mkdir(path string) {
	s.do("make "+path, func() error { return os.MkdirAll(path, 0o755) })
}

func (s *steps) write(path, content string) {
	s.do("write "+path, func() error { return os.WriteFile(path, []byte(content), 0o644) })
}

func (s *steps) link(target, path string) {
	s.do("link "+path, func() error { return os.Symlink(target, path) })
}

func (s *steps) mount(source, target, kind string, flags uintptr, options string) {
	if _, err := os.Stat(target); err != nil {
		s.mkdir(target)
	}
	s.do("mount "+target, func() error { return unix.Mount(source, target, kind, flags, options) })
}

func (s *steps) bindReadOnly(source, target string) {
	s.mount(source, target, "", unix.MS_BIND|unix.MS_REC, "")
	s.mount("", target, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, "")
}

// mountRoot leaves the process in the new root. The later steps name paths relative to it.
func (s *steps) mountRoot(spec Spec) {
	root, work := filepath.Join(spec.Disk, "root"), filepath.Join(spec.Disk, "work")
	s.mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "")
	s.mkdir(work)
	s.mount("overlay", root, "overlay", 0,
		fmt.Sprintf("lowerdir=%s,upperdir=%s,workdir=%s", strings.Join(spec.Layers, ":"), DiskPath(spec.Disk, "/"), work))
	s.do("enter "+root, func() error { return os.Chdir(root) })
	for _, volume := range volumes {
		s.mkdir(DiskPath(spec.Disk, volume))
		s.mount(DiskPath(spec.Disk, volume), "."+volume, "", unix.MS_BIND, "")
	}
	s.bindReadOnly(spec.Kubernetes, "opt/kubernetes")
	s.mount("tmpfs", "run", "tmpfs", 0, "mode=755")
}

func (s *steps) mountDevices() {
	s.mount("tmpfs", "dev", "tmpfs", 0, "mode=755")
	for _, name := range []string{"full", "kmsg", "null", "random", "tty", "urandom", "zero"} {
		s.write("dev/"+name, "")
		s.mount("/dev/"+name, "dev/"+name, "", unix.MS_BIND, "")
	}
	s.mount("tmpfs", "dev/shm", "tmpfs", 0, "mode=1777")
	s.mount("devpts", "dev/pts", "devpts", 0, "newinstance,ptmxmode=666")
	s.link("pts/ptmx", "dev/ptmx")
}

// mountKernel keeps the node from changing the kernel that it shares with this machine.
func (s *steps) mountKernel(bootID string) {
	s.mount("sysfs", "sys", "sysfs", unix.MS_RDONLY, "")
	// A node must not take itself for the cloud instance that this machine may be.
	for _, dir := range []string{"sys/class/dmi", "sys/hypervisor"} {
		if _, err := os.Stat(dir); err == nil {
			s.mount("tmpfs", dir, "tmpfs", unix.MS_RDONLY, "")
		}
	}
	s.mount("proc", "proc", "proc", 0, "")
	s.mount("proc/sys/net", "proc/sys/net", "", unix.MS_BIND, "") // These belong to the node's network namespace.
	s.bindReadOnly("proc/sys", "proc/sys")
	s.mkdir("run/lab")
	// Kubelet does not start unless it finds, or can set, the last six.
	for key, value := range map[string]string{
		"kernel/random/boot_id":     bootID,
		"kernel/keys/root_maxbytes": "25000000",
		"kernel/keys/root_maxkeys":  "1000000",
		"kernel/panic":              "10",
		"kernel/panic_on_oops":      "1",
		"vm/overcommit_memory":      "1",
		"vm/panic_on_oom":           "0",
	} {
		standIn := "run/lab/" + filepath.Base(key)
		s.write(standIn, value+"\n")
		s.mount(standIn, "proc/sys/"+key, "", unix.MS_BIND, "")
	}
}

func (s *steps) mountCgroups(groups []Cgroup) {
	const top = "." + cgroupRoot
	if len(groups) == 1 && groups[0].Controllers == "" {
		s.mount("cgroup2", top, "cgroup2", 0, "")
		return
	}
	s.mount("tmpfs", top, "tmpfs", 0, "mode=755")
	for _, group := range groups {
		target := filepath.Join(top, mountName(group.Controllers))
		switch {
		case group.Controllers == "":
			s.mount("cgroup2", target, "cgroup2", 0, "")
		case strings.HasPrefix(group.Controllers, "name="):
			s.mount("cgroup", target, "cgroup", 0, "none,"+group.Controllers)
		default:
			s.mount("cgroup", target, "cgroup", 0, group.Controllers)
		}
		if names := strings.Split(group.Controllers, ","); len(names) > 1 {
			for _, name := range names {
				s.link(group.Controllers, filepath.Join(top, name))
			}
		}
	}
}

// HasOwnClock reports whether a node's clocks start at its power-on. Before Linux 6.2, exec does not enter a time namespace.
func HasOwnClock() bool {
	var major, minor int
	release, _ := os.ReadFile("/proc/sys/kernel/osrelease")
	if _, err := fmt.Sscanf(string(release), "%d.%d", &major, &minor); err != nil {
		return false
	}
	_, err := os.Stat("/proc/self/ns/time")
	return err == nil && (major > 6 || major == 6 && minor >= 2)
}

func resetClocks() error {
	if !HasOwnClock() {
		return nil
	}
	if err := unix.Unshare(unix.CLONE_NEWTIME); err != nil {
		return err
	}
	var offsets strings.Builder
	for _, clock := range []int32{unix.CLOCK_MONOTONIC, unix.CLOCK_BOOTTIME} {
		var now unix.Timespec
		if err := unix.ClockGettime(clock, &now); err != nil {
			return err
		}
		back := unix.NsecToTimespec(-now.Nano())
		fmt.Fprintf(&offsets, "%d %d %d\n", clock, back.Sec, back.Nsec)
	}
	return os.WriteFile("/proc/self/timens_offsets", []byte(offsets.String()), 0)
}

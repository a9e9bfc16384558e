package lab

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/nodeinit/nodeinit/test/lab/release"
)

const (
	module            = "github.com/nodeinit/nodeinit"
	defaultKubernetes = "1.34.3"
	// etcd and the registry run on this machine, out of the same folder.
	nodePackages = "systemd,systemd-sysv,dbus,cloud-init,containerd,runc,containernetworking-plugins,iptables,iproute2," +
		"haproxy,curl,procps,pigz,zstd,e2fsprogs,etcd-server,docker-registry"
)

var kubernetesPrograms = []string{"kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubeadm", "kubectl", "kubelet"}

func cacheDir() (string, error) {
	dir := os.Getenv("NODEINIT_LAB_CACHE")
	if dir == "" {
		base, err := os.UserCacheDir()
		if err != nil {
			return "", fmt.Errorf("cannot place the lab's cache: %w; set NODEINIT_LAB_CACHE", err)
		}
		dir = filepath.Join(base, "nodeinit-lab")
	}
	dir, err := filepath.Abs(dir)
	if strings.ContainsAny(dir, `,:*?[\`) {
		return "", fmt.Errorf(`cannot mount overlays from %q: set NODEINIT_LAB_CACHE to a path with none of , : * ? [ \`, dir)
	}
	return dir, err
}

func (l *Lab) setUp(ctx context.Context) error {
	for program, pkg := range map[string]string{"ip": "iproute2", "nsenter": "util-linux"} {
		if err := need(program, pkg); err != nil {
			return err
		}
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() (err error) { l.root, err = l.debianRoot(ctx); return err })
	group.Go(func() (err error) { l.containerd, err = l.containerdLayer(ctx); return err })
	group.Go(func() (err error) { l.igzip, err = l.igzipLayer(ctx); return err })
	group.Go(func() (err error) { l.kubernetes, err = l.findKubernetes(ctx); return err })
	group.Go(func() (err error) {
		if prebuilt := os.Getenv("NODEINIT_LAB_TOOLS"); prebuilt != "" {
			l.tools, err = filepath.Abs(prebuilt)
			return err
		}
		l.tools = filepath.Join(l.dir, "tools")
		return goBuild(ctx, l.tools+"/", module+"/test/lab/cmd/machine", module+"/test/lab/cmd/workload")
	})
	if err := group.Wait(); err != nil {
		return err
	}
	return l.writeSettingsLayer()
}

func need(program, pkg string) error {
	if _, err := exec.LookPath(program); err != nil {
		return fmt.Errorf("cannot find %s: install the package %s", program, pkg)
	}
	return nil
}

// cached returns a folder of the cache, which fill makes if no run has finished doing so.
func (l *Lab) cached(name string, fill func(dir string) error) (string, error) {
	dir := filepath.Join(l.cache, name)
	stamp := dir + ".stamp"
	file, err := os.OpenFile(stamp, os.O_CREATE|os.O_RDONLY, 0o644)
	if err != nil {
		return "", err
	}
	file.Close()
	// No deadline: whoever holds the lock is doing the same download.
	lock, err := lockFile(stamp, unix.LOCK_EX)
	if err != nil {
		return "", err
	}
	defer lock.Close()
	done, _ := os.ReadFile(stamp)
	if _, err := os.Stat(dir); err == nil && len(done) > 0 {
		return dir, nil
	}
	slog.Info("filling the lab's cache", "dir", dir)
	if err := errors.Join(os.Truncate(stamp, 0), os.RemoveAll(dir)); err != nil {
		return "", err
	}
	if err := fill(dir); err != nil {
		return "", err
	}
	return dir, os.WriteFile(stamp, []byte(time.Now().Format(time.RFC3339)+"\n"), 0o644)
}

func (l *Lab) debianRoot(ctx context.Context) (string, error) {
	sum := sha256.Sum256([]byte(nodePackages))
	return l.cached(fmt.Sprintf("trixie-%x", sum[:4]), func(dir string) error {
		return mmdebstrap(ctx, "minbase", nodePackages, "trixie", dir)
	})
}

// containerdLayer holds a containerd to use in place of trixie's, which is 1.7. It is "" if that is asked for.
func (l *Lab) containerdLayer(ctx context.Context) (string, error) {
	from := os.Getenv("NODEINIT_LAB_CONTAINERD")
	switch from {
	case "1.7":
		return "", nil
	case "", "2":
		from = filepath.Join(cmp.Or(os.Getenv("NODEINIT_LAB_TOOLS"), l.dir), "containerd-2")
		if os.Getenv("NODEINIT_LAB_TOOLS") == "" {
			if err := buildContainerd(ctx, from); err != nil {
				return "", err
			}
		}
	}
	layer := filepath.Join(l.dir, "containerd")
	for _, name := range []string{"containerd", "containerd-shim-runc-v2", "ctr"} {
		program, err := os.ReadFile(filepath.Join(from, name))
		if err != nil {
			return "", fmt.Errorf("cannot use NODEINIT_LAB_CONTAINERD, which must be 1.7, 2, or a folder of containerd's programs: %w", err)
		}
		if err := writeFile(filepath.Join(layer, "usr/bin", name), program, 0o755); err != nil {
			return "", err
		}
	}
	return layer, nil
}

// buildContainerd does what make lab does.
func buildContainerd(ctx context.Context, to string) error {
	root, err := output(exec.CommandContext(ctx, "go", "list", "-m", "-f", "{{.Dir}}", module))
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, "go", "build", "-trimpath", "-buildvcs=false", "-tags=no_btrfs,no_devmapper,no_zfs", "-ldflags=-s -w", "-o", to+"/", "tool")
	cmd.Dir, cmd.Env = filepath.Join(strings.TrimSpace(root), "test/lab/containerd"), append(os.Environ(), "CGO_ENABLED=0")
	_, err = output(cmd)
	return err
}

// igzipLayer is apart from the root, of which the heavy images are made.
func (l *Lab) igzipLayer(ctx context.Context) (string, error) {
	return l.cached("igzip", func(dir string) error {
		all := dir + ".packages"
		defer os.RemoveAll(all)
		if err := errors.Join(os.RemoveAll(all), mmdebstrap(ctx, "extract", "isal", "trixie", all), os.Mkdir(dir, 0o755)); err != nil {
			return err
		}
		copyOwn := exec.CommandContext(ctx, "sh", "-c", `cp --archive --parents usr/bin/igzip usr/lib/*/libisal* "$0"`, dir)
		copyOwn.Dir = all
		_, err := output(copyOwn)
		return err
	})
}

func mmdebstrap(ctx context.Context, variant, packages, suite, dir string) error {
	if err := need("mmdebstrap", "mmdebstrap (and, on Ubuntu, debian-archive-keyring)"); err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, "mmdebstrap", "--variant="+variant, "--include="+packages, suite, dir)
	// In namespaces of its own, a killed mmdebstrap leaves no process, and no /dev or /proc mounted under dir.
	cmd.SysProcAttr = &unix.SysProcAttr{Cloneflags: unix.CLONE_NEWPID, Unshareflags: unix.CLONE_NEWNS, Pdeathsig: unix.SIGKILL}
	runtime.LockOSThread() // The death signal follows this thread.
	defer runtime.UnlockOSThread()
	_, err := output(cmd)
	return err
}

func (l *Lab) findKubernetes(ctx context.Context) (string, error) {
	if dir := os.Getenv("NODEINIT_LAB_KUBE_DIR"); dir != "" {
		for _, program := range kubernetesPrograms {
			if _, err := os.Stat(filepath.Join(dir, program)); err != nil {
				return "", fmt.Errorf("cannot use NODEINIT_LAB_KUBE_DIR, which must hold %s: %w", strings.Join(kubernetesPrograms, ", "), err)
			}
		}
		return filepath.Abs(dir)
	}
	version := strings.TrimPrefix(cmp.Or(os.Getenv("NODEINIT_LAB_KUBERNETES"), defaultKubernetes), "v")
	if strings.Count(version, ".") != 2 || strings.Trim(version, "0123456789.") != "" {
		return "", fmt.Errorf("cannot use NODEINIT_LAB_KUBERNETES=%q: give a version such as %s", version, defaultKubernetes)
	}
	dir, err := l.cached("kubernetes-"+version, func(dir string) error {
		if _, err := exec.LookPath("micromamba"); err != nil {
			return release.Download(ctx, release.OfficialURL(version, runtime.GOARCH), filepath.Join(dir, "bin"), kubernetesPrograms)
		}
		_, err := output(exec.CommandContext(ctx, "micromamba", "create", "--quiet", "--yes", "--prefix", dir,
			"--override-channels", "--channel", "conda-forge", "kubernetes-server="+version, "kubernetes-client="+version))
		return err
	})
	return filepath.Join(dir, "bin"), err
}

// productLayer puts nodeinit in a layer that all nodes share, and that each can still write over.
func (l *Lab) productLayer(ctx context.Context) (string, error) {
	layer := filepath.Join(l.dir, "product")
	path := filepath.Join(layer, BinaryPath)
	prebuilt := os.Getenv("NODEINIT_BINARY")
	if prebuilt == "" {
		return layer, goBuild(ctx, path, module+"/cmd/nodeinit")
	}
	content, err := os.ReadFile(prebuilt)
	if err != nil {
		return "", fmt.Errorf("cannot use NODEINIT_BINARY: %w", err)
	}
	return layer, writeFile(path, content, 0o755)
}

// Binary returns the path, on this machine, of the nodeinit that nodes get.
func (l *Lab) Binary() (string, error) {
	layer, err := l.product()
	return filepath.Join(layer, BinaryPath), err
}

// Releases returns the path of each released nodeinit, from which every later one must be able to upgrade. make builds them from git.
func Releases() ([]string, error) {
	if paths := strings.Fields(os.Getenv("NODEINIT_RELEASED")); len(paths) > 0 {
		return paths, nil
	}
	return nil, errors.New("NODEINIT_RELEASED names no build of an earlier release; run the tests with make test-e2e")
}

func goBuild(ctx context.Context, to string, packages ...string) error {
	cmd := exec.CommandContext(ctx, "go", append([]string{"build", "-trimpath", "-buildvcs=false", "-ldflags=-s -w", "-o", to}, packages...)...)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	_, err := output(cmd)
	return err
}

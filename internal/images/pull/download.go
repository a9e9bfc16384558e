package pull

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/nodeinit/nodeinit/internal/images/download"
)

// localSnapshotters unpack layers from the content store. Any other snapshotter may mount layers straight from the registry,
// which would make a download useless.
var localSnapshotters = []string{"overlayfs", "fuse-overlayfs", "native", "erofs", "btrfs", "zfs", "devmapper", "blockfile"}

// openDownload prepares nodeinit's own download of the image. It fails unless nodeinit would request the same blobs from the
// same hosts as containerd would.
func (p *imagePull) openDownload(ctx context.Context, settings daemonSettings) (*download.Download, error) {
	if p.downloader == nil {
		return nil, errors.New("images.engine is cri")
	}
	if p.imageSocket != p.runtimeSocket {
		return nil, errors.New("kubelet has a separate image service")
	}
	if err := settings.allowDownload(p.name); err != nil {
		return nil, err
	}
	daemon, err := p.daemonEnv(ctx)
	if err != nil {
		return nil, err
	}
	return p.downloader.Open(daemon, download.Request{
		Image: p.name, Auths: p.auths, Lease: leaseFor(p.name).ID, First: p.first, ForPod: p.forPod,
		Settings: download.Settings{
			Socket: p.runtimeSocket, Snapshotter: settings.snapshotter, Major: settings.version.Major(), Minor: settings.version.Minor(), ImageDir: p.imageDir,
			HostDirs: filepath.SplitList(settings.registry.ConfigPath), UnsureHostDirs: settings.unsureHostDirs, Headers: settings.registry.Headers,
		},
	})
}

func (s daemonSettings) allowDownload(image string) error {
	host, _, _ := strings.Cut(image, "/")
	_, mirrored := s.registry.Mirrors[host]
	_, allMirrored := s.registry.Mirrors["*"]
	verifiers, _ := os.ReadDir(s.verifiers) // The directory usually does not exist.
	switch {
	case s.unknown != nil:
		return s.unknown
	case len(verifiers) > 0:
		return fmt.Errorf("containerd has image verifiers in %s", s.verifiers)
	case !slices.Contains(localSnapshotters, s.snapshotter):
		return fmt.Errorf("containerd's snapshotter is %s, which may not need the layers", s.snapshotter)
	case mirrored || allMirrored:
		return errors.New("containerd's config has registry.mirrors for it, where nodeinit reads only hosts.toml")
	case len(s.registry.Configs)+len(s.registry.Auths) > 0:
		return errors.New("containerd's config has registry.configs or registry.auths, where nodeinit reads only hosts.toml")
	}
	return nil
}

// daemonEnv returns containerd's process ID and environment, which holds its proxy, CA certificates and PATH. It fails if
// containerd runs in another mount, network or user namespace than nodeinit.
func (r *Runtime) daemonEnv(ctx context.Context) (daemon download.Daemon, err error) {
	if daemon.PID, _, err = r.daemon(ctx); err != nil {
		return daemon, err
	}
	for _, kind := range []string{"mnt", "net", "user"} {
		own, _ := os.Readlink("/proc/self/ns/" + kind) // If the kernel lacks this kind of namespace, both links read as "".
		if theirs, _ := os.Readlink(fmt.Sprintf("/proc/%d/ns/%s", daemon.PID, kind)); theirs != own {
			return daemon, fmt.Errorf("containerd runs in another %s namespace", kind)
		}
	}
	daemon.Env, err = procStrings(daemon.PID, "environ")
	return daemon, err
}

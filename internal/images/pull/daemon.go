package pull

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/spf13/pflag"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"k8s.io/apimachinery/pkg/util/version"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// imageDir returns the directory of CRI's snapshotter. Kubelet watches that directory's disk as imagefs.
func imageDir(ctx context.Context, conn *grpc.ClientConn) (string, error) {
	info, err := cri.NewImageServiceClient(conn).ImageFsInfo(ctx, &cri.ImageFsInfoRequest{})
	if len(info.GetImageFilesystems()) == 0 {
		return "", err
	}
	return info.GetImageFilesystems()[0].GetFsId().GetMountpoint(), nil
}

// daemonSettings are the settings of containerd's CRI plugin that affect a pull.
type daemonSettings struct {
	// unknown is the reason why the settings could not be read. If it is set, the other fields are empty.
	unknown                   error
	version                   *version.Version
	sandboxImage, snapshotter string
	registry                  registrySettings
	// unsureHostDirs are directories of hosts.toml files that only some versions of containerd read with these settings.
	unsureHostDirs []string
	// verifiers is the directory of the programs that may refuse an image before it is downloaded.
	verifiers string
}

// registrySettings have the same form in containerd 1.7's JSON status and in containerd 2's TOML config. Only the keys of
// the three maps are used.
type registrySettings struct {
	ConfigPath              string `toml:"config_path"`
	Mirrors, Configs, Auths map[string]struct{}
	Headers                 http.Header
}

func (r *Runtime) sandboxImage(ctx context.Context) (string, error) {
	settings := r.settings(ctx)
	return settings.sandboxImage, settings.unknown
}

// snapshotter returns the name of CRI's snapshotter. If containerd's settings cannot be read, the name is taken from the
// snapshotter's directory.
func (r *Runtime) snapshotter(ctx context.Context) (name string, err error) {
	if settings := r.settings(ctx); settings.unknown == nil {
		return settings.snapshotter, nil
	}
	err = r.call(ctx, r.runtimeSocket, queryTimeout, func(ctx context.Context, conn *grpc.ClientConn) error {
		dir, err := imageDir(ctx, conn)
		name = strings.TrimPrefix(filepath.Base(dir), "io.containerd.snapshotter.v1.")
		return err
	})
	return name, err
}

// criConfig is the part of the CRI plugin's config that the CRI Status call returns. containerd 2 returns only Runtimes.
type criConfig struct {
	SandboxImage string
	Registry     registrySettings
	Containerd   struct {
		Snapshotter string
		Runtimes    map[string]struct{ Snapshotter string }
	}
}

func (r *Runtime) criConfig(ctx context.Context) (config criConfig, err error) {
	err = r.call(ctx, r.runtimeSocket, queryTimeout, func(ctx context.Context, conn *grpc.ClientConn) error {
		status, err := cri.NewRuntimeServiceClient(conn).Status(ctx, &cri.StatusRequest{Verbose: true})
		_ = json.Unmarshal([]byte(status.GetInfo()["config"]), &config) // Callers handle empty fields.
		return err
	})
	return config, err
}

func (r *Runtime) settings(ctx context.Context) daemonSettings {
	settings, err := r.readSettings(ctx)
	if err != nil {
		return daemonSettings{unknown: err}
	}
	return settings
}

func (r *Runtime) readSettings(ctx context.Context) (daemonSettings, error) {
	config, err := r.criConfig(ctx)
	if err != nil {
		return daemonSettings{}, err
	}
	v, err := r.version(ctx)
	if err != nil || config.SandboxImage != "" {
		return daemonSettings{version: v, sandboxImage: config.SandboxImage, snapshotter: config.Containerd.Snapshotter, registry: config.Registry}, err
	}
	// containerd 2 leaves these settings out of its CRI status, and their defaults change with each release.
	dump, err := r.dumpConfig(ctx, v)
	if err != nil {
		return daemonSettings{}, fmt.Errorf("cannot read containerd's settings: %w", err)
	}
	settings, err := parseDump(dump)
	settings.version = v
	return settings, err
}

func (r *Runtime) version(ctx context.Context) (v *version.Version, err error) {
	err = r.call(ctx, r.runtimeSocket, queryTimeout, func(ctx context.Context, conn *grpc.ClientConn) error {
		answer, err := cri.NewRuntimeServiceClient(conn).Version(ctx, &cri.VersionRequest{})
		if err == nil {
			v, err = version.ParseGeneric(answer.GetRuntimeVersion())
		}
		return err
	})
	return v, err
}

// checkDumpIsReliable fails for containerd 2.0.0 to 2.0.5 with a config older than version 3. In that case "containerd
// config dump" prints the CRI plugin's defaults instead of its real settings.
func checkDumpIsReliable(v *version.Version, dir string, argv []string) error {
	if v.AtLeast(version.MustParseGeneric("2.0.6")) {
		return nil
	}
	flags := pflag.NewFlagSet("containerd", pflag.ContinueOnError)
	flags.ParseErrorsAllowlist.UnknownFlags = true
	path := flags.StringP("config", "c", "/etc/containerd/config.toml", "")
	_ = flags.Parse(argv[1:]) // containerd is running with these arguments, so they are valid.
	if !filepath.IsAbs(*path) {
		*path = filepath.Join(dir, *path)
	}
	var file struct{ Version int }
	text, err := os.ReadFile(*path)
	if errors.Is(err, os.ErrNotExist) || toml.Unmarshal(text, &file) == nil && file.Version >= 3 {
		return nil
	}
	return fmt.Errorf("version %s does not show the settings in %s; convert that file with containerd config migrate, or upgrade to 2.0.6", v, *path)
}

// dumpConfig returns the output of "containerd config dump", run with the daemon's own binary and arguments. The output is
// cached until containerd restarts.
func (r *Runtime) dumpConfig(ctx context.Context, v *version.Version) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*queryTimeout)
	defer cancel()
	pid, argv, err := r.daemon(ctx)
	if err != nil {
		return nil, err
	}
	r.dump.Lock()
	defer r.dump.Unlock()
	if r.dump.pid != pid {
		command := exec.CommandContext(ctx, fmt.Sprintf("/proc/%d/exe", pid), append(argv[1:], "config", "dump")...)
		command.Dir = fmt.Sprintf("/proc/%d/cwd", pid)
		if err := checkDumpIsReliable(v, command.Dir, argv); err != nil {
			return nil, err
		}
		text, err := command.Output()
		if err != nil {
			return nil, err
		}
		r.dump.pid, r.dump.text = pid, text
	}
	return r.dump.text, nil
}

// daemon returns containerd's process ID and command line.
func (r *Runtime) daemon(ctx context.Context) (pid int32, argv []string, err error) {
	if pid, err = peer(ctx, r.runtimeSocket); err != nil {
		return 0, nil, err
	}
	if argv, err = procStrings(pid, "cmdline"); err == nil && filepath.Base(argv[0]) != "containerd" {
		err = fmt.Errorf("%s is served by %q", r.runtimeSocket, argv[0])
	}
	return pid, argv, err
}

func procStrings(pid int32, file string) ([]string, error) {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file))
	return strings.Split(strings.TrimSuffix(string(text), "\x00"), "\x00"), err
}

// peer returns the ID of the process that listens on a socket. It fails unless that process runs as root.
func peer(ctx context.Context, socket string) (pid int32, err error) {
	conn, err := new(net.Dialer).DialUnix(ctx, "unix", nil, &net.UnixAddr{Name: socket, Net: "unix"})
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	var owner *unix.Ucred
	controlErr := raw.Control(func(fd uintptr) { owner, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	if err := errors.Join(controlErr, err); err != nil {
		return 0, err
	}
	if owner.Uid != 0 {
		return 0, fmt.Errorf("%s is not served by root", socket)
	}
	return owner.Pid, nil
}

func parseDump(dump []byte) (daemonSettings, error) {
	var config struct {
		Plugins struct {
			Images struct {
				Snapshotter string
				Registry    registrySettings
				Pinned      struct{ Sandbox string } `toml:"pinned_images"`
				Local       bool                     `toml:"use_local_image_pull"`
				Discard     bool                     `toml:"discard_unpacked_layers"`
			} `toml:"io.containerd.cri.v1.images"`
			Transfer registrySettings `toml:"io.containerd.transfer.v1.local"`
			Verifier struct {
				Dir string `toml:"bin_dir"`
			} `toml:"io.containerd.image-verifier.v1.bindir"`
		}
	}
	if err := toml.Unmarshal(dump, &config); err != nil {
		return daemonSettings{}, fmt.Errorf("cannot read containerd config dump: %w", err)
	}
	images := config.Plugins.Images
	settings := daemonSettings{sandboxImage: images.Pinned.Sandbox, snapshotter: images.Snapshotter, registry: images.Registry}
	settings.verifiers = config.Plugins.Verifier.Dir
	// With no config_path, later versions of containerd use default directories that the dump does not show. With several,
	// the transfer service of some versions reads the whole list as a single path.
	switch dirs := filepath.SplitList(images.Registry.ConfigPath); {
	case len(dirs) == 0:
		settings.unsureHostDirs = append(filepath.SplitList(config.Plugins.Transfer.ConfigPath), "/etc/containerd/certs.d", "/etc/docker/certs.d")
	case len(dirs) > 1 && !images.Local && !images.Discard:
		settings.unsureHostDirs = dirs
	}
	if settings.sandboxImage == "" {
		return settings, errors.New("cannot find the sandbox image in containerd config dump")
	}
	return settings, nil
}

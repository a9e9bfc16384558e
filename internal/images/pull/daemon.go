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

// imageDir returns the directory of CRI's snapshotter, whose disk is the one that kubelet watches.
func imageDir(ctx context.Context, conn *grpc.ClientConn) (string, error) {
	info, err := cri.NewImageServiceClient(conn).ImageFsInfo(ctx, &cri.ImageFsInfoRequest{})
	if len(info.GetImageFilesystems()) == 0 {
		return "", err
	}
	return info.GetImageFilesystems()[0].GetFsId().GetMountpoint(), nil
}

// daemonSettings are those of containerd's CRI plugin.
type daemonSettings struct {
	// unknown says why the others could not be read.
	unknown                   error
	version                   *version.Version
	sandboxImage, snapshotter string
	registry                  registrySettings
	// unsureHostDirs hold hosts.toml files that some versions of containerd would read with these settings, and some not.
	unsureHostDirs []string
	// verifiers is the directory of the programs that may refuse an image before it is downloaded.
	verifiers string
}

// registrySettings have the same form in the JSON of containerd 1.7 and the TOML of 2. Only the keys of the three maps matter here.
type registrySettings struct {
	ConfigPath              string `toml:"config_path"`
	Mirrors, Configs, Auths map[string]struct{}
	Headers                 http.Header
}

func (r *Runtime) sandboxImage(ctx context.Context) (string, error) {
	settings := r.settings(ctx)
	return settings.sandboxImage, settings.unknown
}

// snapshotter goes by the name of its directory where containerd's settings cannot be known.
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

// criConfig is the part of the CRI plugin's config that its status shows. containerd 2 has only the runtimes there.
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
		_ = json.Unmarshal([]byte(status.GetInfo()["config"]), &config) // Callers go by what it lacks.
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
	// containerd 2 no longer shows these, and its defaults change with each release.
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

// dumpIsTrue fails for containerd 2.0.0 to 2.0.5 with a config of an older format, for which they dump the CRI plugin's defaults.
func dumpIsTrue(v *version.Version, dir string, argv []string) error {
	if v.AtLeast(version.MustParseGeneric("2.0.6")) {
		return nil
	}
	flags := pflag.NewFlagSet("containerd", pflag.ContinueOnError)
	flags.ParseErrorsAllowlist.UnknownFlags = true
	path := flags.StringP("config", "c", "/etc/containerd/config.toml", "")
	_ = flags.Parse(argv[1:]) // containerd has accepted them.
	if !filepath.IsAbs(*path) {
		*path = filepath.Join(dir, *path)
	}
	var file struct{ Version int }
	text, err := os.ReadFile(*path)
	if errors.Is(err, os.ErrNotExist) || toml.Unmarshal(text, &file) == nil && file.Version >= 3 {
		return nil
	}
	return fmt.Errorf("version %s does not show those of %s; convert that with containerd config migrate, or upgrade to 2.0.6", v, *path)
}

// dumpConfig asks the daemon's own program what the daemon's own files say, once for each start of it.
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
		if err := dumpIsTrue(v, command.Dir, argv); err != nil {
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

// daemon returns containerd's process and its command line.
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

// peer returns the process that listens on a socket, if that is root's.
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
	// Later versions have a default that the dump does not show. The transfer service of some takes a list for one path.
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

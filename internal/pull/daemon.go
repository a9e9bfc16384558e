package pull

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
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
type daemonSettings struct{ sandboxImage, snapshotter string }

func (r *Runtime) sandboxImage(ctx context.Context) (string, error) {
	settings, err := r.settings(ctx)
	return settings.sandboxImage, err
}

// criConfig is the part of the CRI plugin's config that its status shows. containerd 2 has only the runtimes there.
type criConfig struct {
	SandboxImage string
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

func (r *Runtime) settings(ctx context.Context) (daemonSettings, error) {
	config, err := r.criConfig(ctx)
	if err != nil || config.SandboxImage != "" {
		return daemonSettings{config.SandboxImage, config.Containerd.Snapshotter}, err
	}
	// containerd 2 no longer shows these, and its defaults change with each release.
	dump, err := r.dumpConfig(ctx)
	if err != nil {
		return daemonSettings{}, fmt.Errorf("cannot read containerd's settings: %w", err)
	}
	return parseDump(dump)
}

// dumpConfig asks the daemon's own program what the daemon's own files say.
func (r *Runtime) dumpConfig(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*queryTimeout)
	defer cancel()
	pid, err := peer(ctx, r.imageSocket)
	if err != nil {
		return "", err
	}
	cmdline, err := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
	if err != nil {
		return "", err
	}
	argv := strings.Split(strings.TrimSuffix(string(cmdline), "\x00"), "\x00")
	if filepath.Base(argv[0]) != "containerd" {
		return "", fmt.Errorf("%s is served by %q", r.imageSocket, argv[0])
	}
	command := exec.CommandContext(ctx, fmt.Sprintf("/proc/%d/exe", pid), append(argv[1:], "config", "dump")...)
	command.Dir = fmt.Sprintf("/proc/%d/cwd", pid)
	dump, err := command.Output()
	return string(dump), err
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

// parseDump needs no TOML parser: a dump has one spelling, with each key on a line of its own under its table.
func parseDump(dump string) (daemonSettings, error) {
	value := func(table, key string) string {
		pattern := `\[plugins\.'io\.containerd\.cri\.v1\.images'` + table + `\]\n(?: *\w.*\n)*? *` + key + ` = ['"](.*)['"]`
		if match := regexp.MustCompile(pattern).FindStringSubmatch(dump); match != nil {
			return match[1]
		}
		return ""
	}
	settings := daemonSettings{value(`\.pinned_images`, "sandbox"), value("", "snapshotter")}
	if settings.sandboxImage == "" {
		return settings, errors.New("cannot find the sandbox image in containerd config dump")
	}
	return settings, nil
}

package main

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/nodeinit/nodeinit/test/lab"
	"github.com/nodeinit/nodeinit/test/lab/registry"
)

// Under emulation, a boot may come near the default deadlines.
const nodeinitConfig = `apiVersion: nodeinit/v1
kind: Config
deadline: {optional: 14m, required: 14m}
images:
  pull: [` + lab.AppImage + `]
`

// buildDisk runs the recipe as a user would, against a registry that demands a password.
func buildDisk(ctx context.Context, l *lab.Lab, cluster *lab.Cluster, services []lab.Service) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, *patience)
	defer cancel()
	base, err := debianBase(ctx, l)
	if err != nil {
		return "", err
	}
	binary, err := l.Binary()
	if err != nil {
		return "", err
	}
	login := registry.Rule{Username: "builder", Password: rand.Text()}
	defer cluster.Registry.Add(login)()
	dir := filepath.Join(cluster.Dir(), "build")
	if err := writeInputs(dir, services, login); err != nil {
		return "", err
	}
	log, err := os.Create(filepath.Join(*logs, "build.log"))
	if err != nil {
		return "", err
	}
	defer log.Close()

	cmd := exec.CommandContext(ctx, filepath.Join(*recipe, "build.sh"),
		"--nodeinit", binary, "--kubernetes", l.KubernetesDir(), "--base", base, "--pause-image", lab.PauseImage,
		"--config", dir+"/config.yaml", "--manifests", dir+"/daemonsets", "--files", dir+"/files", "--registry-auth", dir+"/auth.json",
		"--output", dir+"/disk.raw")
	cmd.Env = []string{"PATH=" + os.Getenv("PATH")} // No proxy.
	cmd.Stdout, cmd.Stderr = log, log
	build, err := cluster.Start(cmd)
	if err != nil {
		return "", err
	}
	<-build.Done
	if !cmd.ProcessState.Success() {
		return "", fmt.Errorf("cannot build the disk: %s\n%s", cmd.ProcessState, lastLines(log.Name(), ""))
	}
	return dir + "/disk.raw", nil
}

// debianBase is the one step that needs the real network. It is cached until its script changes.
func debianBase(ctx context.Context, l *lab.Lab) (string, error) {
	path := filepath.Join(*recipe, "base.sh")
	script, err := os.ReadFile(path)
	if err != nil {
		return "", fmt.Errorf("cannot read the recipe: %w; run from the top of the checkout, or give -recipe", err)
	}
	sum := sha256.Sum256(script)
	return l.Cached(ctx, fmt.Sprintf("vm-base-%x", sum[:4]), path)
}

func writeInputs(dir string, services []lab.Service, login registry.Rule) (err error) {
	files := map[string][]byte{
		"config.yaml": []byte(nodeinitConfig),
		"auth.json":   fmt.Appendf(nil, `{"auths": {%q: {"username": %q, "password": %q}}}`, lab.RegistryHost, login.Username, login.Password),
		// Keep this list to one entry and one line. Otherwise cloud-init goes looking for a cloud.
		"files/etc/cloud/cloud.cfg.d/zz-lab.cfg": []byte("datasource_list: [ NoCloud ]\n"),
		// An empty unit is a masked one. The lab has no time server.
		"files/etc/systemd/system/systemd-timesyncd.service": nil,
	}
	for _, path := range []string{"/etc/containerd/certs.d/" + lab.RegistryHost + "/hosts.toml", "/etc/cni/net.d/lab.conflist"} {
		if files["files"+path], err = lab.NodeFile(path); err != nil {
			return err
		}
	}
	for _, service := range services {
		if files["daemonsets/"+service.Name+".json"], err = json.Marshal(service.DaemonSet()); err != nil {
			return err
		}
	}
	return writeFiles(dir, files)
}

func writeFiles(dir string, files map[string][]byte) error {
	var errs []error
	for name, content := range files {
		path := filepath.Join(dir, name)
		errs = append(errs, os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, content, 0o644))
	}
	return errors.Join(errs...)
}

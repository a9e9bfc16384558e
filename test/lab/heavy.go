package lab

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nodeinit/nodeinit/test/lab/registry"
)

// RemoteRegistry makes the heavy images come as if from a nearby cloud registry: 100 ms a request, 100 Mbit/s a stream.
func RemoteRegistry() registry.Rule {
	return registry.Rule{Repository: "heavy/", Delay: 100 * time.Millisecond, BytesPerSecond: 100e6 / 8}
}

// HeavyServices pushes the images of seven services that weigh what a real cluster's do, and returns the services with no
// namespace or selector. Their layers are real programs and trees of small files, so that unpacking costs what it should.
func (c *Cluster) HeavyServices(ctx context.Context) ([]Service, error) {
	usr := func(path string) string { return filepath.Join(c.lab.root, "usr", path) }
	images := []struct {
		name  string
		burn  time.Duration
		paths []string
	}{
		{"cni", time.Second, []string{c.program("kube-apiserver"), c.program("kube-controller-manager"), usr("lib/cni")}},
		{"proxy", 300 * time.Millisecond, []string{usr("bin/containerd"), usr("sbin")}},
		{"logs", 3 * time.Second, []string{usr("bin"), usr("share")}},
		{"metrics", 300 * time.Millisecond, []string{c.program("kube-scheduler")}},
		{"csi", 500 * time.Millisecond, []string{c.program("kubelet"), c.program("kubectl")}},
		{"dns", 300 * time.Millisecond, []string{usr("bin/etcd"), usr("bin/docker-registry")}},
		{"agent", time.Second, []string{usr("lib")}},
		{"cni-install", 0, []string{c.program("kubeadm")}},
	}
	services := make([]Service, len(images))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(2)
	for i, image := range images {
		group.Go(func() error {
			layers, err := c.lab.heavyLayers(ctx, image.name, image.paths)
			if err != nil {
				return fmt.Errorf("cannot build the image %s: %w", image.name, err)
			}
			services[i] = Service{Name: image.name, Port: 9000 + i, Burn: image.burn, ProbePeriod: 10 * time.Second}
			services[i].Image, err = c.push(ctx, "heavy/"+image.name, layers...)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	last := len(services) - 1
	services[0].InitImage = services[last].Image
	return services[:last], nil
}

// heavyLayers makes a layer of each path, once.
func (l *Lab) heavyLayers(ctx context.Context, name string, paths []string) (layers []registry.Layer, err error) {
	path, err := l.cached("image-"+name, func(path string) error {
		var built []registry.Layer
		for _, source := range paths {
			// Under a folder, so that no file of a layer is taken for part of the container's system.
			archive, err := exec.CommandContext(ctx, "tar", "--create", "--hard-dereference", "--transform=s,^,payload/,S",
				"--directory", filepath.Dir(source), filepath.Base(source)).Output()
			if err != nil {
				return fmt.Errorf("cannot archive %s: %w", source, err)
			}
			layer, err := registry.NewLayer(archive)
			if err != nil {
				return err
			}
			built = append(built, layer)
		}
		file, err := os.Create(path)
		if err != nil {
			return err
		}
		return errors.Join(gob.NewEncoder(file).Encode(built), file.Close())
	})
	if err != nil {
		return nil, err
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	err = gob.NewDecoder(file).Decode(&layers)
	return layers, err
}

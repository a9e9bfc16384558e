package lab

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/klauspost/compress/gzip"
	"github.com/opencontainers/go-digest"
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

// LargeImage pushes an image whose layers each hold the programs of a control plane, and returns its name and its compressed size.
func (c *Cluster) LargeImage(ctx context.Context, layers int) (image string, size int, err error) {
	name := fmt.Sprint("large-", layers)
	all, err := c.largeLayers(ctx, name, layers)
	if err != nil {
		return "", 0, err
	}
	return RegistryHost + "/heavy/" + name + ":1", sizeOf(all), c.pusher.Push(ctx, "heavy/"+name, "1", "/kubelet", all...)
}

// WorkloadImage pushes an image of cmd/workload with so many of those layers, and one with a tree of libraries. With 3, it has about 520 MB.
func (c *Cluster) WorkloadImage(ctx context.Context, name string, layers int) (image string, size int, err error) {
	large, err := c.largeLayers(ctx, name, layers)
	if err != nil {
		return "", 0, err
	}
	libraries, err := c.lab.heavyLayers(ctx, "agent", []string{filepath.Join(c.lab.root, "usr/lib")})
	if err != nil {
		return "", 0, err
	}
	own, err := ownCopies(libraries[0], name+"-libraries", 1)
	if err != nil {
		return "", 0, err
	}
	all := append(own, large...)
	image, err = c.push(ctx, "heavy/"+name, all...)
	return image, sizeOf(all), err
}

func sizeOf(layers []registry.Layer) (size int) {
	for _, layer := range layers {
		size += len(layer.Data)
	}
	return size
}

func (c *Cluster) largeLayers(ctx context.Context, name string, count int) ([]registry.Layer, error) {
	shared, err := c.lab.cachedLayers("programs", func() ([]registry.Layer, error) {
		programs, err := exec.CommandContext(ctx, "tar", slices.Concat([]string{"--create", "--dereference", "--directory", c.lab.kubernetes}, kubernetesPrograms)...).Output()
		if err != nil {
			return nil, fmt.Errorf("cannot archive the programs: %w", err)
		}
		layer, err := registry.NewLayer(programs)
		return []registry.Layer{layer}, err
	})
	if err != nil {
		return nil, err
	}
	return ownCopies(shared[0], name, count)
}

// ownCopies makes layers that no other image has. A gzip file may have several members, so a header of its own makes each another, with no compressing.
func ownCopies(shared registry.Layer, name string, count int) ([]registry.Layer, error) {
	decompressed, err := gzip.NewReader(bytes.NewReader(shared.Data))
	if err != nil {
		return nil, err
	}
	archive, err := io.ReadAll(decompressed)
	if err != nil {
		return nil, err
	}
	all := make([]registry.Layer, count)
	for i := range all {
		var own bytes.Buffer
		w := tar.NewWriter(&own)
		if err := errors.Join(w.WriteHeader(&tar.Header{Name: fmt.Sprint(name, "-", i)}), w.Flush()); err != nil {
			return nil, err
		}
		if all[i], err = registry.NewLayer(own.Bytes()); err != nil {
			return nil, err
		}
		if all[i].DiffID, err = digest.FromReader(io.MultiReader(&own, bytes.NewReader(archive))); err != nil {
			return nil, err
		}
		all[i].Data = append(all[i].Data, shared.Data...)
	}
	return all, nil
}

// SmallImages pushes images whose layers each hold another 4 MB of a real program, and returns their names and their compressed size.
func (c *Cluster) SmallImages(ctx context.Context, count, layers int) (images []string, size int, err error) {
	const piece = 4 << 20
	program, err := os.ReadFile(c.program("kube-apiserver"))
	if err != nil {
		return nil, 0, err
	}
	for i := range count {
		all := make([]registry.Layer, layers)
		for j := range all {
			from := (i*layers + j) * (len(program) - piece) / (count * layers)
			if all[j], err = registry.FileLayer(fmt.Sprint("piece-", i, "-", j), program[from:from+piece]); err != nil {
				return nil, 0, err
			}
			size += len(all[j].Data)
		}
		repository := fmt.Sprint("heavy/small-", layers, "-", i)
		if err := c.pusher.Push(ctx, repository, "1", "/piece", all...); err != nil {
			return nil, 0, err
		}
		images = append(images, RegistryHost+"/"+repository+":1")
	}
	return images, size, nil
}

// heavyLayers makes a layer of each path, once.
func (l *Lab) heavyLayers(ctx context.Context, name string, paths []string) ([]registry.Layer, error) {
	return l.cachedLayers(name, func() (built []registry.Layer, err error) {
		for _, source := range paths {
			// Under a folder, so that no file of a layer is taken for part of the container's system.
			archive, err := exec.CommandContext(ctx, "tar", "--create", "--hard-dereference", "--transform=s,^,payload/,S",
				"--directory", filepath.Dir(source), filepath.Base(source)).Output()
			if err != nil {
				return nil, fmt.Errorf("cannot archive %s: %w", source, err)
			}
			layer, err := registry.NewLayer(archive)
			if err != nil {
				return nil, err
			}
			built = append(built, layer)
		}
		return built, nil
	})
}

func (l *Lab) cachedLayers(name string, build func() ([]registry.Layer, error)) (layers []registry.Layer, err error) {
	path, err := l.cached("layers-"+name, func(path string) error {
		built, err := build()
		if err != nil {
			return err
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

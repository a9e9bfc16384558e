package pull

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/pkg/archive/compression"
	"github.com/containerd/errdefs"
	"github.com/distribution/reference"
	"google.golang.org/grpc"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/background"
)

// archiveLabel identifies the archive that an image was imported from, so that a later boot need not read the archive again.
const archiveLabel = "nodeinit/archive"

func (r *Runtime) importArchive(ctx context.Context, t task) (names []string, present bool, err error) {
	info, err := os.Stat(t.name)
	if err == nil && !info.Mode().IsRegular() {
		err = errors.New("it is not a file; name the archives themselves, as in /var/cache/nodeinit/*.tar")
	}
	if err != nil {
		return nil, false, err
	}
	mark := fmt.Sprintf("%.12x", sha256.Sum256(fmt.Append(nil, t.name, info.Size(), info.ModTime().Unix())))
	err = r.withBoth(ctx, pullTimeout, func(ctx context.Context, c *client.Client, conn *grpc.ClientConn) (err error) {
		if names, err = imported(ctx, c, mark); err != nil || len(names) > 0 {
			present = true
			return err
		}
		file, err := os.Open(t.name)
		if err != nil {
			return err
		}
		defer file.Close()
		counted := &countingReader{Reader: file}
		read := func(context.Context) usage {
			done := min(counted.count.Load(), info.Size())
			return usage{api.Progress{Downloaded: done, Size: info.Size()}, info.Size(), diskGrowth * (info.Size() - done)}
		}
		dir, err := imageDir(ctx, conn)
		if err != nil {
			return err
		}
		// Import under nodeinit's lease. The containerd client would otherwise create a lease, and could not delete it once
		// ctx had ended.
		return r.metered(withLease(ctx, c, t), dir, t, read, func(ctx context.Context) (err error) {
			if names, err = r.load(ctx, c, counted); err != nil {
				return err
			}
			return markImported(ctx, c, names, mark)
		})
	})
	return names, present, err
}

// imported returns the names of the archive's images, if the archive has been imported and all of those images still exist.
func imported(ctx context.Context, c *client.Client, mark string) (names []string, err error) {
	records, err := c.ImageService().List(ctx, `labels."`+archiveLabel+`"~="^`+mark+`"`)
	for _, record := range records {
		if record.Labels[archiveLabel] == fmt.Sprint(mark, "/", len(records)) {
			names = append(names, record.Name)
		}
	}
	return names, err
}

func markImported(ctx context.Context, c *client.Client, names []string, mark string) error {
	for _, name := range names {
		image := images.Image{Name: name, Labels: map[string]string{archiveLabel: fmt.Sprint(mark, "/", len(names))}}
		if _, err := c.ImageService().Update(ctx, image, "labels."+archiveLabel); err != nil {
			return err
		}
	}
	return nil
}

// load imports and unpacks an archive's images, and waits until kubelet can see them.
func (r *Runtime) load(ctx context.Context, c *client.Client, archive io.Reader) (names []string, err error) {
	snapshotter, err := r.snapshotter(ctx)
	if err != nil {
		return nil, err
	}
	tar, err := compression.DecompressStream(archive)
	if err != nil {
		return nil, err
	}
	defer tar.Close()
	records, err := c.Import(ctx, tar, client.WithImageRefTranslator(fullName))
	switch {
	case err != nil:
		return nil, fmt.Errorf("cannot import it as an OCI or Docker archive: %w", err)
	case len(records) == 0:
		return nil, errors.New("it names no image; save it under a full name, such as registry.example/app:1")
	}
	for _, record := range records {
		// Unpack now. Otherwise containerd unpacks the image when the first container starts, which delays that container.
		if err := client.NewImage(c, record).Unpack(ctx, snapshotter); err != nil {
			return nil, fmt.Errorf("cannot unpack %s: %w", record.Name, err)
		}
		more, err := addNames(ctx, c, record)
		if err != nil {
			return nil, err
		}
		names = append(names, more...)
	}
	slices.Sort(names)
	names = slices.Compact(names)
	return names, r.awaitVisible(ctx, names)
}

// fullName normalizes an image name from an archive. It returns "" for a bare tag, which an OCI archive may give as the
// name: "latest" does not mean docker.io/library/latest.
func fullName(ref string) string {
	named, err := reference.ParseDockerRef(ref)
	if err != nil || !strings.ContainsAny(ref, "/:") {
		return ""
	}
	return named.String()
}

// addNames records an image by tag and by digest, as a pull would, because kubelet looks an image up by its exact name.
func addNames(ctx context.Context, c *client.Client, record images.Image) (names []string, err error) {
	named, err := reference.ParseDockerRef(record.Name)
	if err != nil {
		return nil, fmt.Errorf("cannot use the image name %q: %w", record.Name, err)
	}
	names = []string{named.String(), named.Name() + "@" + record.Target.Digest.String()}
	for _, name := range names {
		image := images.Image{Name: name, Target: record.Target}
		if _, err = c.ImageService().Create(ctx, image); errdefs.IsAlreadyExists(err) {
			_, err = c.ImageService().Update(ctx, image, "target")
		}
		if err != nil {
			return nil, err
		}
	}
	return names, nil
}

// awaitVisible waits until CRI reports the images as present. CRI learns of an import from an event, so it lags behind.
func (r *Runtime) awaitVisible(ctx context.Context, names []string) error {
	deadline := time.Now().Add(6 * queryTimeout)
	for len(names) > 0 {
		switch visible, err := r.visible(ctx, names[0]); {
		case err != nil:
			return err
		case visible:
			names = names[1:]
		case time.Now().After(deadline) || !background.Sleep(ctx, 10*time.Millisecond):
			return fmt.Errorf("containerd has imported %s, but does not show it to kubelet; see journalctl -u containerd", names[0])
		}
	}
	return nil
}

type countingReader struct {
	io.Reader
	count atomic.Int64
}

func (r *countingReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	r.count.Add(int64(n))
	return n, err
}

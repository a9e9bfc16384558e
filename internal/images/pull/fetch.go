package pull

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/containerd/containerd/v2/client"
	"google.golang.org/grpc"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/images/credentials"
	"github.com/nodeinit/nodeinit/internal/images/download"
)

// pullTimeout frees the slot of a pull that hangs. It matters only if containerd's image_pull_progress_timeout is turned
// off.
const pullTimeout = 2 * time.Hour

func (r *Runtime) has(ctx context.Context, image string) (bool, error) {
	visible, err := r.visible(ctx, image)
	return visible && !r.unfinished(ctx, image), err
}

// visible reports whether CRI, and therefore kubelet, considers the image present.
func (r *Runtime) visible(ctx context.Context, image string) (present bool, err error) {
	err = r.call(ctx, r.imageSocket, queryTimeout, func(ctx context.Context, conn *grpc.ClientConn) error {
		status, err := cri.NewImageServiceClient(conn).ImageStatus(ctx, &cri.ImageStatusRequest{Image: &cri.ImageSpec{Image: image}})
		present = status.GetImage() != nil
		return err
	})
	return present, err
}

// An imagePull is a task with its connections to containerd.
type imagePull struct {
	*Runtime
	task
	client   *client.Client
	conn     *grpc.ClientConn
	imageDir string
	meter    *pullMeter
	// overlap lets containerd unpack the first layers while the last are still downloading. It is false on containerd 1.7,
	// where each attempt to take a locked layer blocks all of containerd's writes.
	overlap bool
}

// pull pulls one image under a lease. The last step is always a CRI pull. Without a lease, CRI discards everything that a
// failed pull has downloaded; with a lease in the request's headers, the data stays for the next attempt.
func (r *Runtime) pull(ctx context.Context, t task) error {
	handlers, err := r.otherRuntimes(ctx)
	if err != nil {
		return err
	}
	return r.withBoth(ctx, pullTimeout, func(ctx context.Context, c *client.Client, conn *grpc.ClientConn) (err error) {
		p := &imagePull{Runtime: r, task: t, client: c, conn: conn}
		if p.imageDir, err = imageDir(ctx, conn); err != nil {
			return err
		}
		if err := p.run(withLease(ctx, c, t)); err != nil || len(handlers) == 0 || t.layersOnly {
			return err
		}
		return r.serveOtherRuntimes(withLease(ctx, c, t), conn, t, handlers)
	})
}

func (p *imagePull) run(ctx context.Context) error {
	settings := p.settings(ctx)
	p.meter = &pullMeter{client: p.client, lease: leaseFor(p.name), snapshotter: settings.snapshotter}
	d, err := p.openDownload(ctx, settings)
	if err == nil {
		defer d.Close()
		p.pulledBy(api.OwnEngine, "")
		var layers []download.Layer
		if layers, err = d.Resolve(ctx); err == nil {
			p.meter.follow(layers)
			p.meter.download.Store(d)
			p.overlap = settings.version.Major() > 1 && !p.layersOnly
		}
	}
	if err := p.leaveToCRI(ctx, err); err != nil {
		return err
	}
	err = p.metered(ctx, p.imageDir, p.task, p.meter.read, func(ctx context.Context) error {
		return p.inTurn(ctx, func(turn context.Context) error { return p.downloadAndUnpack(ctx, turn) })
	})
	// Drop partial layers that may be corrupt. Every later pull, kubelet's too, would resume from them and fail.
	if err != nil && ctx.Err() == nil && !mayResume(err) {
		abortIngests(ctx, p.client, leaseFor(p.name))
	}
	return err
}

// leaveToCRI records why nodeinit leaves the rest of the download to containerd, and returns nil. If no CRI pull should
// follow, as after a 429, leaveToCRI returns why instead.
func (p *imagePull) leaveToCRI(ctx context.Context, why error) error {
	if _, throttled := errors.AsType[*download.Throttled](why); why == nil || throttled || p.layersOnly || ctx.Err() != nil {
		return why
	}
	p.meter.download.Store(nil)
	p.pulledBy(api.CRIEngine, describe(why))
	return nil
}

// downloadAndUnpack downloads the layers and has containerd create the image. It stops when the turn ends, unless only the
// unpacking is left, because an interrupted unpacking would have to start again.
func (p *imagePull) downloadAndUnpack(ctx, turn context.Context) error {
	d := p.meter.download.Load()
	if d == nil {
		return pullWithEach(turn, p.conn, p.task, "")
	}
	var pulling sync.WaitGroup
	var pullErr error
	defer pulling.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	pull := sync.OnceFunc(func() { pulling.Go(func() { pullErr = pullWithEach(ctx, p.conn, p.task, "") }) })

	stop := d.Start()
	if p.overlap && d.AwaitFirst(turn) == nil {
		pull()
	}
	complete, err := d.Await(turn)
	if err = p.leaveToCRI(turn, err); err != nil {
		// Cancel the CRI pull first. Otherwise containerd would take over the layers as soon as their locks are released.
		cancel()
		stop()
		return err
	}
	if stop(); p.layersOnly {
		return nil
	}
	if !complete {
		defer context.AfterFunc(turn, cancel)()
	}
	pull()
	pulling.Wait()
	return pullErr
}

// pullWithEach pulls through CRI, and tries each credential in order. An empty handler means the default runtime.
func pullWithEach(ctx context.Context, conn *grpc.ClientConn, t task, handler string) (err error) {
	request := &cri.PullImageRequest{Image: &cri.ImageSpec{Image: t.name, RuntimeHandler: handler}}
	if handler != "" {
		// Older versions of containerd read only the annotation.
		request.SandboxConfig = &cri.PodSandboxConfig{Annotations: map[string]string{"io.containerd.cri.runtime-handler": handler}}
	}
	for i := range max(len(t.auths), 1) {
		if len(t.auths) > 0 {
			request.Auth = authConfig(t.auths[i])
		}
		if _, err = cri.NewImageServiceClient(conn).PullImage(ctx, request); err == nil {
			return nil
		}
		// Some registries answer "not found" to a client that may not read the repository.
		if kind := classify(err); kind != denied && kind != notFound {
			break
		}
	}
	return err
}

func removeImage(ctx context.Context, conn *grpc.ClientConn, name string) error {
	_, err := cri.NewImageServiceClient(conn).RemoveImage(ctx, &cri.RemoveImageRequest{Image: &cri.ImageSpec{Image: name}})
	return err
}

// authConfig converts a credential for CRI. It leaves ServerAddress empty, as kubelet does, so that a mirror gets the
// credential too.
func authConfig(auth credentials.Auth) *cri.AuthConfig {
	return &cri.AuthConfig{Username: auth.Username, Password: auth.Password, IdentityToken: auth.IdentityToken, RegistryToken: auth.RegistryToken}
}

// Package pull speaks to containerd over CRI: it pre-pulls images and lists running containers.
// Going through CRI means that containerd's mirrors and snapshotter apply, and that kubelet's own
// pulls share the work.
package pull

import (
	"cmp"
	"context"
	_ "crypto/sha256" // The reference parser accepts only digests whose hash is linked in.
	_ "crypto/sha512"
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"time"

	"github.com/distribution/reference"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// DefaultEndpoint is where kubelet looks for containerd unless told otherwise.
const DefaultEndpoint = "unix:///run/containerd/containerd.sock"

const (
	// queryTimeout bounds the calls that containerd answers from memory.
	queryTimeout = 5 * time.Second
	// pullTimeout is long because a cancelled pull loses its progress. It only frees the slot of a
	// pull that hangs, which containerd 1.6 never ends by itself.
	pullTimeout = 2 * time.Hour
	// maxAnswer is kubelet's limit too. gRPC's own is too small for a full node's containers.
	maxAnswer = 16 << 20
)

// Normalize returns the name under which containerd records ref.
func Normalize(ref string) (string, error) {
	named, err := reference.ParseDockerRef(ref)
	if err != nil {
		return "", fmt.Errorf("cannot read the image reference %.300q: %s", ref, printable(err.Error()))
	}
	return named.String(), nil
}

// Runtime is a client of containerd's CRI services. It is safe for concurrent use.
//
// Each call has a connection of its own, which on a local socket costs next to nothing. A shared gRPC
// channel would either redial an absent containerd without end, or back off and fail calls for seconds
// after its return.
type Runtime struct {
	runtimeSocket, imageSocket string

	open  context.Context // ends at Close
	close context.CancelFunc
}

// Dial returns a client for kubelet's endpoints, each a unix:// URL or a path, without connecting.
// An empty runtimeEndpoint means containerd's default socket, and an empty imageEndpoint the runtime's.
func Dial(runtimeEndpoint, imageEndpoint string) (*Runtime, error) {
	runtimeEndpoint = cmp.Or(runtimeEndpoint, DefaultEndpoint)
	runtimeSocket, err := socketPath(runtimeEndpoint)
	if err != nil {
		return nil, err
	}
	imageSocket, err := socketPath(cmp.Or(imageEndpoint, runtimeEndpoint))
	if err != nil {
		return nil, err
	}
	r := &Runtime{runtimeSocket: runtimeSocket, imageSocket: imageSocket}
	r.open, r.close = context.WithCancel(context.Background())
	return r, nil
}

func socketPath(endpoint string) (string, error) {
	path := strings.TrimPrefix(strings.TrimPrefix(endpoint, "unix://"), "unix:")
	if !filepath.IsAbs(path) {
		return "", fmt.Errorf("cannot use the CRI endpoint %q: name a local socket, such as %s", endpoint, DefaultEndpoint)
	}
	return path, nil
}

// Close ends the calls in progress and fails later ones.
func (r *Runtime) Close() error {
	r.close()
	return nil
}

// Running returns the ids of the running containers, with no "containerd://" prefix.
// It fails at once when containerd is down, and after a few seconds when it hangs.
func (r *Runtime) Running(ctx context.Context) (map[string]bool, error) {
	ids := map[string]bool{}
	err := r.call(ctx, r.runtimeSocket, queryTimeout, func(ctx context.Context, conn *grpc.ClientConn) error {
		list, err := cri.NewRuntimeServiceClient(conn).ListContainers(ctx, &cri.ListContainersRequest{
			Filter: &cri.ContainerFilter{State: &cri.ContainerStateValue{State: cri.ContainerState_CONTAINER_RUNNING}},
		})
		for _, c := range list.GetContainers() {
			ids[c.GetId()] = true
		}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("cannot list the containers at %s: %w", r.runtimeSocket, err)
	}
	return ids, nil
}

func (r *Runtime) has(ctx context.Context, image string) (present bool, err error) {
	err = r.call(ctx, r.imageSocket, queryTimeout, func(ctx context.Context, conn *grpc.ClientConn) error {
		status, err := cri.NewImageServiceClient(conn).ImageStatus(ctx, &cri.ImageStatusRequest{Image: &cri.ImageSpec{Image: image}})
		present = status.GetImage() != nil
		return err
	})
	return present, err
}

func (r *Runtime) pull(ctx context.Context, image string) error {
	return r.call(ctx, r.imageSocket, pullTimeout, func(ctx context.Context, conn *grpc.ClientConn) error {
		_, err := cri.NewImageServiceClient(conn).PullImage(ctx, &cri.PullImageRequest{Image: &cri.ImageSpec{Image: image}})
		return err
	})
}

func (r *Runtime) call(ctx context.Context, socket string, timeout time.Duration, do func(context.Context, *grpc.ClientConn) error) error {
	if r.open.Err() != nil {
		return net.ErrClosed
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	defer context.AfterFunc(r.open, cancel)()

	// The dialer keeps the path out of gRPC's target, which is a URL, and away from any HTTPS_PROXY.
	conn, err := grpc.NewClient("passthrough:///localhost",
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socket)
		}),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxAnswer)),
	)
	if err != nil {
		return err
	}
	defer conn.Close()
	return do(ctx, conn)
}

// Package pull is nodeinit's client of containerd: it pre-pulls images, imports archives and lists running containers.
//
// The last step of every pull is a CRI pull, so the image is the same as if kubelet had pulled it. Where possible, package
// download has fetched the layers before that step. The containerd client does what CRI cannot: archives, leases, pins and
// progress.
package pull

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
)

// DefaultEndpoint is where kubelet looks for containerd unless told otherwise.
const DefaultEndpoint = "unix:///run/containerd/containerd.sock"

const (
	// queryTimeout bounds the calls that containerd answers from memory.
	queryTimeout = 5 * time.Second
	// maxAnswer is the largest gRPC response, and equals kubelet's limit. gRPC's default is too small for a full node's
	// containers.
	maxAnswer = 16 << 20
)

// Runtime is a client of containerd. It is safe for concurrent use.
//
// Each call has its own connection. While containerd is down, a shared gRPC channel would either redial without end, or back
// off and keep failing calls for seconds after containerd is back. Only poll reuses a connection, until that connection
// fails.
type Runtime struct {
	runtimeSocket, imageSocket string

	open  context.Context // ends at Close
	close context.CancelFunc

	polling atomic.Pointer[grpc.ClientConn]
	disk    diskBudget
	// dump caches the output of "containerd config dump" for the containerd 2 process with this ID.
	dump struct {
		sync.Mutex
		pid  int32
		text []byte
	}
	// starts caches the start time of each running container, because each time takes a CRI call to learn.
	starts atomic.Pointer[map[string]time.Time]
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
	if conn := r.polling.Swap(nil); conn != nil {
		return conn.Close()
	}
	return nil
}

// withClient calls do with a containerd client. It uses the runtime's socket, because a separate image service, such as
// SOCI's, serves only CRI.
func (r *Runtime) withClient(ctx context.Context, timeout time.Duration, do func(context.Context, *client.Client) error) error {
	return r.call(ctx, r.runtimeSocket, timeout, func(ctx context.Context, conn *grpc.ClientConn) error {
		c, ctx, err := newClient(ctx, conn)
		if err != nil {
			return err
		}
		return do(ctx, c)
	})
}

// withBoth is withClient, with a connection to the image service too.
func (r *Runtime) withBoth(ctx context.Context, timeout time.Duration, do func(context.Context, *client.Client, *grpc.ClientConn) error) error {
	return r.withClient(ctx, timeout, func(ctx context.Context, c *client.Client) error {
		return r.call(ctx, r.imageSocket, timeout, func(ctx context.Context, conn *grpc.ClientConn) error { return do(ctx, c, conn) })
	})
}

// newClient returns containerd's own client, and a context for the namespace that CRI uses.
func newClient(ctx context.Context, conn *grpc.ClientConn) (*client.Client, context.Context, error) {
	c, err := client.NewWithConn(conn)
	return c, namespaces.WithNamespace(ctx, "k8s.io"), err
}

func (r *Runtime) call(ctx context.Context, socket string, timeout time.Duration, do func(context.Context, *grpc.ClientConn) error) error {
	if r.open.Err() != nil {
		return net.ErrClosed
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	defer context.AfterFunc(r.open, cancel)()

	conn, err := dial(socket)
	if err != nil {
		return err
	}
	defer conn.Close()
	return do(ctx, conn)
}

// poll is like call, but reuses one connection. It is for the container queries, which run ten times a second while a node
// boots.
func (r *Runtime) poll(ctx context.Context, do func(context.Context, *grpc.ClientConn) error) (err error) {
	if r.open.Err() != nil {
		return net.ErrClosed
	}
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	conn := r.polling.Swap(nil)
	if conn == nil {
		if conn, err = dial(r.runtimeSocket); err != nil {
			return err
		}
	}
	if err = do(ctx, conn); err != nil || !r.polling.CompareAndSwap(nil, conn) {
		conn.Close()
	}
	return err
}

func dial(socket string) (*grpc.ClientConn, error) {
	// The dialer keeps the path out of gRPC's target, which is a URL, and away from any HTTPS_PROXY.
	return grpc.NewClient("passthrough:///localhost",
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socket)
		}),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxAnswer)),
	)
}

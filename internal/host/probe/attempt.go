package probe

import (
	"context"
	"fmt"
	"net"
	"strconv"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	health "google.golang.org/grpc/health/grpc_health_v1"
	corev1 "k8s.io/api/core/v1"
)

// userAgent is kubelet's, because servers use it to tell probes from real traffic. The version is that of the Kubernetes API
// whose probes this package implements.
const userAgent = "kube-probe/1.37"

// A target is a runnable probe with its host and port worked out.
type target struct {
	probe *corev1.Probe
	host  string
	port  int
}

// attempt runs a probe once, and closes its connections before it returns.
func attempt(ctx context.Context, t target) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	address := net.JoinHostPort(t.host, strconv.Itoa(t.port))
	switch {
	case t.probe.HTTPGet != nil:
		return getHTTP(ctx, address, t.probe.HTTPGet)
	case t.probe.TCPSocket != nil:
		_, err := dial(ctx, address)
		return err
	}
	return checkGRPC(ctx, address, t.probe.GRPC)
}

// dial returns a connection that closes when ctx ends.
func dial(ctx context.Context, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err == nil {
		context.AfterFunc(ctx, func() { _ = conn.Close() })
	}
	return conn, err
}

func checkGRPC(ctx context.Context, address string, action *corev1.GRPCAction) error {
	client, err := grpc.NewClient("passthrough:///"+address,
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) { return dial(ctx, address) }),
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithUserAgent(userAgent),
		grpc.WithReadBufferSize(0), grpc.WithWriteBufferSize(1024))
	if err != nil {
		return fmt.Errorf("cannot make a gRPC client for %s: %w", address, err)
	}
	defer client.Close()
	var request health.HealthCheckRequest
	if action.Service != nil {
		request.Service = *action.Service
	}
	answer, err := health.NewHealthClient(client).Check(ctx, &request)
	if err == nil && answer.GetStatus() != health.HealthCheckResponse_SERVING {
		return fmt.Errorf("%s says that it is %s", address, answer.GetStatus())
	}
	return err
}

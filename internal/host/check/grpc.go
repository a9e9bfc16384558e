package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	health "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/nodeinit/nodeinit/internal/config"
)

type grpcCheck struct {
	config.GRPCCheck
	server endpoint
	output quoter
}

func newGRPC(c config.GRPCCheck) *grpcCheck {
	return &grpcCheck{GRPCCheck: c, server: endpointOf(c.Address, c.Socket)}
}

func (c *grpcCheck) attempt(ctx context.Context) error {
	var trust *config.Trust
	if c.TLS {
		trust = new(c.Trust())
	}
	var answer health.HealthCheckResponse
	refusal, err := c.server.call(ctx, trust, health.Health_Check_FullMethodName, &health.HealthCheckRequest{Service: c.Service}, &answer)
	switch name := c.server.address; {
	case err != nil:
		return err
	case refusal.Code() == codes.Unimplemented:
		return fmt.Errorf("%s does not serve grpc.health.v1.Health; use a tcp check", name)
	case refusal.Code() == codes.NotFound:
		return fmt.Errorf("%s does not know the service %q", name, c.Service)
	case refusal != nil:
		return fmt.Errorf("%s answered %s%s", name, refusal.Code(), c.output.quote(refusal.Message()))
	case answer.GetStatus() == health.HealthCheckResponse_SERVING:
		c.output.forget()
		return nil
	case c.Service != "":
		return fmt.Errorf("%s says that %q is %s", name, c.Service, answer.GetStatus())
	default:
		return fmt.Errorf("%s says that it is %s", name, answer.GetStatus())
	}
}

func (c *grpcCheck) late(timeout time.Duration) error { return noAnswer(c.server.address, timeout) }

// call makes one gRPC call, over TLS if trust is not nil. It returns a status if the server refused the call, and an error
// if the server did not answer. call dials the connection itself, because gRPC reduces connection errors to text and backs
// off between tries.
func (e endpoint) call(ctx context.Context, trust *config.Trust, method string, request, answer any) (*status.Status, error) {
	var (
		conn     net.Conn
		err      error
		security = insecure.NewCredentials()
	)
	authority := "localhost"
	if e.network == "tcp" {
		authority = e.address
	}
	if trust == nil {
		conn, err = e.dial(ctx)
	} else {
		host, _, _ := net.SplitHostPort(authority)
		conn, err = e.dialTLS(ctx, cmp.Or(host, authority), *trust, "h2")
		authority, security = cmp.Or(trust.ServerName, authority), alreadyTLS{security}
	}
	if err != nil {
		return nil, err
	}
	defer conn.Close()

	var used atomic.Bool
	client, err := grpc.NewClient("passthrough:///check",
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) {
			if used.Swap(true) {
				return nil, errors.New("the connection has ended")
			}
			return conn, nil
		}),
		grpc.WithTransportCredentials(security), grpc.WithAuthority(authority), grpc.WithUserAgent(userAgent),
		grpc.WithReadBufferSize(0), grpc.WithWriteBufferSize(1024))
	if err != nil {
		return nil, unknownf("cannot make a gRPC client for %s: %w", e.address, err)
	}
	defer client.Close()

	var header, trailer metadata.MD
	err = client.Invoke(ctx, method, request, answer, grpc.Header(&header), grpc.Trailer(&trailer), grpc.MaxCallRecvMsgSize(maxBody))
	if err != nil && len(header)+len(trailer) == 0 {
		return nil, fmt.Errorf("%s gave no gRPC answer: it is restarting, or expects another protocol or TLS setting", e.address)
	}
	return status.Convert(err), nil
}

// alreadyTLS is for a connection on which TLS is already set up. It adds nothing, but makes gRPC send https as the scheme.
type alreadyTLS struct {
	credentials.TransportCredentials
}

func (alreadyTLS) Info() credentials.ProtocolInfo {
	return credentials.ProtocolInfo{SecurityProtocol: "tls"}
}

func (a alreadyTLS) Clone() credentials.TransportCredentials { return a }

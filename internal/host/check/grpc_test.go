package check

import (
	"net"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
)

// serveGRPC serves impl, or with a nil one nothing.
func serveGRPC(t *testing.T, l net.Listener, service *grpc.ServiceDesc, impl any, options ...grpc.ServerOption) *grpc.Server {
	server := grpc.NewServer(options...)
	if impl != nil {
		server.RegisterService(service, impl)
	}
	go server.Serve(l) //nolint:errcheck // It ends at Stop.
	t.Cleanup(server.Stop)
	return server
}

func TestGRPC(t *testing.T) {
	state := health.NewServer()
	state.SetServingStatus("db", healthpb.HealthCheckResponse_NOT_SERVING)
	web := site(t)
	web.StartTLS()
	plain, secure, bare, silent := listen(t, "tcp", "127.0.0.1:0"), listen(t, "tcp", "127.0.0.1:0"), listen(t, "tcp", "127.0.0.1:0"), listen(t, "tcp", "127.0.0.1:0")
	socket := socketPath(t)
	serveGRPC(t, plain, &healthpb.Health_ServiceDesc, state)
	serveGRPC(t, listen(t, "unix", socket), &healthpb.Health_ServiceDesc, state)
	serveGRPC(t, secure, &healthpb.Health_ServiceDesc, state, grpc.Creds(credentials.NewServerTLSFromCert(&web.TLS.Certificates[0])))
	serveGRPC(t, bare, nil, nil)

	for _, tc := range []struct {
		server     net.Listener
		keys, want string
	}{
		{plain, "", "pass"},
		{plain, "service: db", `fail: says that "db" is NOT_SERVING`},
		{plain, "service: other", `fail: does not know the service "other"`},
		{plain, "tls: true", "fail: cannot start TLS"},
		{secure, "tls: true, caFile: " + writeCA(t, web), "pass"},
		{secure, "tls: true, serverName: example.com, caFile: " + writeCA(t, web), "pass"},
		{secure, "tls: true", "fail: unknown authority"},
		{secure, "", "fail: gave no gRPC answer"},
		{bare, "", "fail: does not serve grpc.health.v1.Health"},
	} {
		expect(t, build(t, Env{}, "grpc: {address: '%s', %s}", tc.server.Addr(), tc.keys), tc.want)
	}
	expect(t, build(t, Env{}, "timeout: 50ms, grpc: {address: '%s'}", silent.Addr()), "fail: did not answer within 50ms")

	c := build(t, Env{}, "grpc: {socket: %s}", socket)
	expect(t, c, "pass")
	state.Shutdown()
	expect(t, c, "fail: says that it is NOT_SERVING")
}

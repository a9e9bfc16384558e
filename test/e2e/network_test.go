package e2e

import (
	"fmt"
	"net"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/cert"

	"github.com/nodeinit/nodeinit/test/lab"
)

// serveHealth serves gRPC's health service to the nodes. It starts as not serving.
func (s *scenario) serveHealth() (address string, startServing func()) {
	s.t.Helper()
	listener, err := s.cluster.Listen(net.JoinHostPort(lab.ControlPlaneIP, "0"))
	must(s.t, err)
	server, verdicts := grpc.NewServer(), health.NewServer()
	verdicts.Shutdown()
	healthv1.RegisterHealthServer(server, verdicts)
	go func() { _ = server.Serve(listener) }() // It ends at Stop.
	s.t.Cleanup(server.Stop)
	return listener.Addr().String(), verdicts.Resume
}

func TestChecksOverTheNetwork(t *testing.T) {
	s := newScenario(t)
	address, startServing := s.serveHealth()
	certificate, key, err := cert.GenerateSelfSignedCertKey("proxy.lab", nil, nil)
	must(t, err)
	n := s.boot(failingCheck, withFile("/etc/haproxy/ca.pem", string(certificate)), withFile("/etc/haproxy/proxy.pem", string(certificate)+string(key)),
		withHAProxy(`
  bind 127.0.0.1:8443 ssl crt /etc/haproxy/proxy.pem
  bind /run/health.sock
  http-request return status 200 content-type text/plain string "all well" if { hdr(x-probe) nodeinit }`),
		withFile("/etc/systemd/system/nodeinit.service.d/proxy.conf", "[Service]\nEnvironment=https_proxy=http://127.0.0.1:1 http_proxy=http://127.0.0.1:1\n"),
		withConfig(`
metrics: {listen: "127.0.0.1:9477"}
checks:
  - {name: tcp, tcp: {address: "127.0.0.1:8404"}}
  - {name: tls, http: {url: "https://proxy.lab:8443/", caFile: /etc/haproxy/ca.pem, headers: {X-Probe: nodeinit}, body: ^all well$}}
  - {name: socket, http: {url: "http://localhost/healthz", socket: /run/health.sock}}
  - {name: dns, dns: {name: proxy.lab}}
  - {name: grpc, grpc: {address: "`+address+`"}}`))
	wantMetrics := func(lines ...string) {
		s.eventually("the metrics", func() error { return contains(n.exec("curl", "--silent", "127.0.0.1:9477/metrics").Stdout, lines...) })
	}
	healthy := func(check string, value int) string {
		return fmt.Sprintf("nodeinit_check_healthy{check=%q} %d", check, value)
	}

	n.wantStatus("check tcp", "connection refused", "check tls", "check socket", "check dns", "NOT_SERVING")
	n.run("systemctl", "start", "haproxy")
	wantMetrics(healthy("tcp", 1), healthy("socket", 1), healthy("tls", 0), healthy("dns", 0))
	n.run("sh", "-c", "echo 127.0.0.1 proxy.lab >>/etc/hosts")
	wantMetrics(healthy("tls", 1), healthy("dns", 1), healthy("grpc", 0))
	n.wantHeld("check grpc")
	n.recorder.NoteFix(aCheck)
	startServing()
	n.wantReleased("services are healthy")
	wantMetrics(`nodeinit_phase{phase="Released"} 1`)
}

func TestAPodsGRPCProbe(t *testing.T) {
	s := newScenario(t)
	address, startServing := s.serveHealth()
	// The pod is on the host's network, where haproxy passes its probe on.
	svc := s.service("cni", notAwaited, probedEvery(time.Hour), edited(func(ds *appsv1.DaemonSet) {
		ds.Spec.Template.Spec.Containers[0].ReadinessProbe.ProbeHandler = corev1.ProbeHandler{GRPC: &corev1.GRPCAction{Port: 9500}}
	}))
	n := s.boot(withConfig("daemonSets: {readiness: probe}"), withHAProxy("listen grpc\n  mode tcp\n  bind :9500\n  server test "+address))
	n.awaitBoot()
	n.run("systemctl", "start", "haproxy")
	svc.wantReady(n, false)
	n.wantStillHeld(2 * time.Second)
	startServing()
	n.wantReleased("services are healthy")
}

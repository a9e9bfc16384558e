package check

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/nodeinit/nodeinit/internal/decision/health"
)

type driver struct {
	csi.UnimplementedIdentityServer
	answer atomic.Pointer[probeAnswer]
}

type probeAnswer struct {
	ready *wrapperspb.BoolValue
	err   error
}

func (d *driver) Probe(context.Context, *csi.ProbeRequest) (*csi.ProbeResponse, error) {
	answer := d.answer.Load()
	return &csi.ProbeResponse{Ready: answer.ready}, answer.err
}

func serveDriver(t *testing.T, socket string) (*driver, *grpc.Server) {
	d := new(driver)
	d.answer.Store(&probeAnswer{})
	return d, serveGRPC(t, listen(t, "unix", socket), &csi.Identity_ServiceDesc, d)
}

func TestCSIProbe(t *testing.T) {
	socket := socketPath(t)
	c := build(t, Env{}, "csi: {socket: %s}", socket)
	expect(t, c, "fail: does not exist")

	d, server := serveDriver(t, socket)
	for want, answer := range map[string]probeAnswer{
		"pass":                         {ready: wrapperspb.Bool(true)},
		"fail: is still starting":      {ready: wrapperspb.Bool(false)},
		"fail: is unhealthy: no iscsi": {err: status.Error(codes.FailedPrecondition, "no\niscsi")},
		"fail: with Unavailable: busy": {err: status.Error(codes.Unavailable, "busy")},
	} {
		d.answer.Store(&answer)
		expect(t, c, want)
	}
	server.Stop()
	expect(t, c, "fail: does not exist")

	registrar := serveGRPC(t, listen(t, "unix", socket), nil, nil)
	expect(t, c, "fail: not its registrar's")
	registrar.Stop()

	serveDriver(t, socket)
	expect(t, c, "pass") // with ready unset
	expect(t, build(t, Env{}, "csi: {socket: %s, driver: d.example}", socket), "unknown: credentials")

	silent := listen(t, "unix", socketPath(t))
	expect(t, build(t, Env{}, "timeout: 50ms, csi: {socket: %s}", silent.Addr()), "fail: did not answer within 50ms")
}

func TestCSIRegistration(t *testing.T) {
	socket := socketPath(t)
	d, _ := serveDriver(t, socket)
	const keys = "csi: {socket: %s, driver: d.example, volumeLimit: %t}"
	listed := []storagev1.CSINodeDriver{{Name: "other"}, {Name: "d.example"}}
	limited := []storagev1.CSINodeDriver{{Name: "d.example", Allocatable: &storagev1.VolumeNodeResources{Count: new(int32(25))}}}
	for _, tc := range []struct {
		drivers []storagev1.CSINodeDriver
		limit   bool
		want    string
	}{
		{listed[:1], false, "fail: has not registered the driver d.example"},
		{listed, false, "pass"},
		{listed, true, "fail: no volume limit"},
		{limited, true, "pass"},
	} {
		expect(t, build(t, Env{Cluster: &fakeCluster{node: &corev1.Node{}, drivers: tc.drivers}}, keys, socket, tc.limit), tc.want)
	}
	expect(t, build(t, Env{Cluster: &fakeCluster{err: errors.New("refused")}}, keys, socket, false), "unknown: refused")

	cluster := &fakeCluster{node: &corev1.Node{}, drivers: listed}
	c := build(t, Env{Cluster: cluster}, keys, socket, false)
	for i, step := range []struct {
		ready    bool
		want     string
		requests int
	}{{false, "fail", 0}, {true, "pass", 1}, {true, "pass", 1}, {false, "fail", 1}, {true, "pass", 2}} {
		d.answer.Store(&probeAnswer{ready: wrapperspb.Bool(step.ready)})
		expect(t, c, step.want)
		if cluster.requests != step.requests {
			t.Errorf("step %d: the CSINode was read %d times, want %d", i, cluster.requests, step.requests)
		}
	}
}

func TestTheCSINodeIsPolledWithBackoff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := &fakeCluster{node: &corev1.Node{}}
		r := registration{cluster: cluster, driver: "d.example"}
		for range 10 * time.Minute / health.HeldInterval {
			if err := r.check(t.Context()); err == nil || !strings.Contains(err.Error(), "not registered") {
				t.Fatalf("got %v", err)
			}
			time.Sleep(health.HeldInterval)
		}
		if cluster.requests < 20 || cluster.requests > 50 {
			t.Errorf("%d requests in 10 minutes, want 20 to 50", cluster.requests)
		}

		// Kubelet's annotation cuts the pause short.
		cluster.drivers = []storagev1.CSINodeDriver{{Name: "d.example"}}
		cluster.node.Annotations = map[string]string{nodeIDs: `{"d.example":"n"}`}
		must(t, r.check(t.Context()))

		cluster.drivers = nil
		time.Sleep(registeredFor + registeredFor/10)
		if r.check(t.Context()) == nil {
			t.Error("a driver that left the CSINode still passes")
		}
	})
}

type fakeCluster struct {
	node     *corev1.Node
	drivers  []storagev1.CSINodeDriver
	err      error
	requests int // for the CSINode
}

func (f *fakeCluster) Node(context.Context) (*corev1.Node, error) { return f.node, f.err }

func (f *fakeCluster) CSINode(context.Context) (*storagev1.CSINode, error) {
	f.requests++
	return &storagev1.CSINode{Spec: storagev1.CSINodeSpec{Drivers: f.drivers}}, f.err
}

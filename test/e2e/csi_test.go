package e2e

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"
	corev1 "k8s.io/api/core/v1"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"
)

const (
	driverName   = "disk.csi.example.com"
	driverSocket = "/run/csi/csi.sock"
)

// driver is a CSI node plugin and its registrar, as far as nodeinit and kubelet speak to them.
type driver struct {
	csi.UnimplementedIdentityServer
	csi.UnimplementedNodeServer
	registration.UnimplementedRegistrationServer
	ready, broken atomic.Bool
}

func (d *driver) Probe(context.Context, *csi.ProbeRequest) (*csi.ProbeResponse, error) {
	if d.broken.Load() {
		return nil, status.Error(codes.FailedPrecondition, "no iSCSI daemon")
	}
	return &csi.ProbeResponse{Ready: wrapperspb.Bool(d.ready.Load())}, nil
}

func (*driver) NodeGetInfo(context.Context, *csi.NodeGetInfoRequest) (*csi.NodeGetInfoResponse, error) {
	return &csi.NodeGetInfoResponse{NodeId: "i-1", MaxVolumesPerNode: 25}, nil
}

func (*driver) GetInfo(context.Context, *registration.InfoRequest) (*registration.PluginInfo, error) {
	return &registration.PluginInfo{Type: registration.CSIPlugin, Name: driverName, Endpoint: driverSocket, SupportedVersions: []string{"1.0.0"}}, nil
}

func (*driver) NotifyRegistrationStatus(context.Context, *registration.RegistrationStatus) (*registration.RegistrationStatusResponse, error) {
	return &registration.RegistrationStatusResponse{}, nil
}

// serve listens on a socket on the node.
func (d *driver) serve(n *node, socket string) (stop func()) {
	n.s.t.Helper()
	must(n.s.t, os.MkdirAll(filepath.Dir(n.Path(socket)), 0o755))
	listener, err := new(net.ListenConfig).Listen(n.s.ctx, "unix", n.Path(socket))
	must(n.s.t, err)
	server := grpc.NewServer()
	csi.RegisterIdentityServer(server, d)
	csi.RegisterNodeServer(server, d)
	registration.RegisterRegistrationServer(server, d)
	go server.Serve(listener) //nolint:errcheck // It ends with Stop.
	n.s.t.Cleanup(server.Stop)
	return server.Stop
}

func TestACSIDriverHoldsTheNodeUntilKubeletHasIt(t *testing.T) {
	s := newScenario(t)
	n := s.boot(failingCheck, withConfig(`
checks:
  - name: csi
    csi: {socket: `+driverSocket+`, driver: `+driverName+`, volumeLimit: true}
    condition: CSIHealthy
    interval: 1s
    timeout: 30s`))
	n.wantHeld("check csi", driverSocket)

	d := new(driver)
	stop := d.serve(n, driverSocket)
	n.wantHeld("is still starting")
	d.ready.Store(true)
	n.wantHeld("kubelet has not registered the driver " + driverName)
	n.recorder.NoteFix(aCheck)
	d.serve(n, "/var/lib/kubelet/plugins_registry/reg.sock")
	n.wantReleased()
	must(t, contains(s.kubectl("get", "csinode", n.Name, "-o", "jsonpath={.spec.drivers}"), driverName, `"count":25`))

	d.broken.Store(true)
	n.wantCondition("CSIHealthy", corev1.ConditionFalse, "is unhealthy", "no iSCSI daemon")
	stop()
	d.broken.Store(false)
	d.serve(n, driverSocket)
	n.wantCondition("CSIHealthy", corev1.ConditionTrue)
}

package pull

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/grpc"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/nodeinit/nodeinit/internal/probe"
)

// Running returns the ids of the running containers, with no "containerd://" prefix.
// It fails at once when containerd is down, and after a few seconds when it hangs.
func (r *Runtime) Running(ctx context.Context) (map[string]bool, error) {
	ids := map[string]bool{}
	err := r.eachRunning(ctx, func(_ context.Context, _ cri.RuntimeServiceClient, c *cri.Container) error {
		ids[c.GetId()] = true
		return nil
	})
	return ids, err
}

// Containers is Running, with what it takes to probe them.
func (r *Runtime) Containers(ctx context.Context) (containers []probe.Container, err error) {
	r.starts.Lock()
	defer r.starts.Unlock()
	starts := map[string]time.Time{}
	err = r.eachRunning(ctx, func(ctx context.Context, service cri.RuntimeServiceClient, c *cri.Container) error {
		started, known := r.starts.byID[c.GetId()]
		if !known {
			status, err := service.ContainerStatus(ctx, &cri.ContainerStatusRequest{ContainerId: c.GetId()})
			if err != nil {
				return err
			}
			started = time.Unix(0, status.GetStatus().GetStartedAt())
		}
		starts[c.GetId()] = started
		containers = append(containers, probe.Container{
			ID: c.GetId(), PodUID: c.GetLabels()["io.kubernetes.pod.uid"], Name: c.GetMetadata().GetName(),
			SandboxID: c.GetPodSandboxId(), StartedAt: started,
		})
		return nil
	})
	r.starts.byID = starts
	return containers, err
}

func (r *Runtime) eachRunning(ctx context.Context, visit func(context.Context, cri.RuntimeServiceClient, *cri.Container) error) error {
	err := r.poll(ctx, func(ctx context.Context, conn *grpc.ClientConn) error {
		service := cri.NewRuntimeServiceClient(conn)
		list, err := service.ListContainers(ctx, &cri.ListContainersRequest{
			Filter: &cri.ContainerFilter{State: &cri.ContainerStateValue{State: cri.ContainerState_CONTAINER_RUNNING}},
		})
		for _, c := range list.GetContainers() {
			if err := visit(ctx, service, c); err != nil {
				return err
			}
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("cannot list the containers at %s: %w", r.runtimeSocket, err)
	}
	return nil
}

// SandboxIP returns a pod's address, or "" for one on the host's network.
func (r *Runtime) SandboxIP(ctx context.Context, id string) (ip string, err error) {
	err = r.poll(ctx, func(ctx context.Context, conn *grpc.ClientConn) error {
		status, err := cri.NewRuntimeServiceClient(conn).PodSandboxStatus(ctx, &cri.PodSandboxStatusRequest{PodSandboxId: id})
		ip = status.GetStatus().GetNetwork().GetIp()
		return err
	})
	return ip, err
}

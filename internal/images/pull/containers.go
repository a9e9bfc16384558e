package pull

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"google.golang.org/grpc"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/nodeinit/nodeinit/internal/host/probe"
)

// Containers returns the running containers. It fails at once when containerd is down, and after a few seconds when it hangs.
func (r *Runtime) Containers(ctx context.Context) (containers []probe.Container, err error) {
	known, starts := *cmp.Or(r.starts.Load(), new(map[string]time.Time)), map[string]time.Time{}
	err = r.poll(ctx, func(ctx context.Context, conn *grpc.ClientConn) error {
		service := cri.NewRuntimeServiceClient(conn)
		list, err := service.ListContainers(ctx, &cri.ListContainersRequest{
			Filter: &cri.ContainerFilter{State: &cri.ContainerStateValue{State: cri.ContainerState_CONTAINER_RUNNING}},
		})
		for _, c := range list.GetContainers() {
			id := c.GetId()
			if starts[id] = known[id]; starts[id].IsZero() {
				status, err := service.ContainerStatus(ctx, &cri.ContainerStatusRequest{ContainerId: id})
				if err != nil {
					return err
				}
				// Deriving the start time from time.Now gives it a monotonic clock reading. A new node's wall clock is often
				// stepped.
				starts[id] = time.Now().Add(-max(time.Since(time.Unix(0, status.GetStatus().GetStartedAt())), 0))
			}
			containers = append(containers, probe.Container{
				ID: id, PodUID: c.GetLabels()["io.kubernetes.pod.uid"], Name: c.GetMetadata().GetName(),
				SandboxID: c.GetPodSandboxId(), StartedAt: starts[id],
			})
		}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("cannot list the containers at %s: %w", r.runtimeSocket, err)
	}
	r.starts.Store(&starts)
	return containers, nil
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

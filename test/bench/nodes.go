package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/test/lab"
)

// listNodes times nodeinit nodes against kubectl, on five times the fleet's number of Nodes. Each lists 50 images, as a working kubelet's does.
func listNodes(ctx context.Context, cluster *lab.Cluster, o options) error {
	cluster.StopControllers()
	boot := api.Boot{Cause: api.CauseHealthy, Stages: map[string]float64{"Holding": 20}, Waits: []api.Step{{Name: "DaemonSet kube-system/cni", End: 20}}}
	node := corev1.Node{ObjectMeta: metav1.ObjectMeta{
		Labels:      map[string]string{api.PhaseLabel: string(api.Released)},
		Annotations: map[string]string{api.BootAnnotation: boot.JSON(), api.StatusAnnotation: api.Summary{Since: time.Now()}.JSON()},
	}}
	node.Status.Conditions = []corev1.NodeCondition{{Type: api.ReadyCondition, Status: corev1.ConditionTrue, LastHeartbeatTime: metav1.Now()}}
	for i := range 50 {
		name := fmt.Sprint("registry.example/team/image-", i)
		node.Status.Images = append(node.Status.Images, corev1.ContainerImage{Names: []string{name + ":v1", name + "@sha256:" + strings.Repeat("0", 64)}})
	}
	var creating errgroup.Group
	creating.SetLimit(8)
	for i := range 5 * o.nodes {
		creating.Go(func() error {
			own := node.DeepCopy()
			own.Name = fmt.Sprint("node-", i)
			_, err := cluster.Client.CoreV1().Nodes().Create(ctx, own, metav1.CreateOptions{})
			return err
		})
	}
	kubeconfig, err := cluster.AuditeeKubeconfig(ctx)
	if err := errors.Join(err, creating.Wait()); err != nil {
		return err
	}

	fmt.Printf("| With %d Nodes | Time | Requests |\n| --- | --- | --- |\n", 5*o.nodes)
	for _, line := range []string{"kubectl get nodes", "nodeinit nodes", "nodeinit nodes --boot-times"} {
		words, run := strings.Fields(line), cluster.Nodeinit
		if words[0] == "kubectl" {
			run = cluster.Kubectl
		}
		start := time.Now()
		if _, err := run(ctx, append(words[1:], "--kubeconfig", kubeconfig)...); err != nil {
			return err
		}
		took := time.Since(start)
		events, err := cluster.Audit(lab.AuditFilter{UserAgent: words[0] + "/"})
		if err != nil {
			return err
		}
		requests, _ := countSince(events, start)
		fmt.Printf("| `%s` | %.1f s | %d |\n", line, took.Seconds(), requests)
	}
	return nil
}

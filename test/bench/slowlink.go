package main

import (
	"context"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeinit/nodeinit/test/lab"
)

// slowLink boots a node whose connections share 20 Mbit/s, under one DaemonSet, with and without a large image that nothing waits for.
func slowLink(ctx context.Context, cluster *lab.Cluster, o options) error {
	service := lab.Service{Name: "cni", Namespace: metav1.NamespaceSystem, Port: 9000, ProbePeriod: 10 * time.Second}
	optional, err := cluster.NewImage(ctx, "heavy/optional", 200<<20)
	if err != nil {
		return err
	}
	if service.Image, err = cluster.NewImage(ctx, "heavy/cni", 20<<20); err != nil {
		return err
	}
	if _, err := cluster.Client.AppsV1().DaemonSets(service.Namespace).Create(ctx, service.DaemonSet(), metav1.CreateOptions{}); err != nil {
		return err
	}
	rig := &bootRig{cluster: cluster, services: []lab.Service{service}, linkRate: 20e6}
	var times [2][]time.Duration
	for range o.rounds {
		for i, images := range []string{"", "pull: [" + optional + "]"} {
			rig.images = images
			b, err := rig.boot(ctx, setUp{})
			if err != nil {
				return err
			}
			times[i] = append(times[i], b.released)
		}
	}
	fmt.Printf("Released after %s without the image, and %s with it: %.2f.\n", spread(times[0]), spread(times[1]), median(times[1]).Seconds()/median(times[0]).Seconds())
	return nil
}

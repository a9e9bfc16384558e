package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeinit/nodeinit/test/lab"
)

// tenChecks are at their default interval.
const tenChecks = `
metrics: {textfile: /run/nodeinit.prom}
checks:
  - {name: containerd, systemd: {unit: containerd.service}, condition: Containerd}
  - {name: journal, systemd: {unit: systemd-journald.service}}
  - {name: kubelet, http: {url: "http://127.0.0.1:10248/healthz"}, whenFailing: taint}
  - {name: service, tcp: {address: "127.0.0.1:9000"}}
  - {name: grpc, grpc: {socket: /run/containerd/containerd.sock}}
  - {name: cni, file: {path: "/etc/cni/net.d/*.conflist"}}
  - {name: disk, disk: {path: /var/lib/containerd, mounted: true}, condition: Disk}
  - {name: memory, nodeCondition: {type: MemoryPressure, status: "False"}}
  - {name: pod, daemonSet: {name: kube-system/service}, whenFailing: drain}
  - {name: program, exec: {command: [/usr/bin/true]}}`

// idle watches a released node on which nothing happens.
func idle(ctx context.Context, cluster *lab.Cluster, o options) error {
	service := lab.Service{Namespace: metav1.NamespaceSystem, Name: "service", Image: lab.AppImage, Port: 9000, ProbePeriod: 10 * time.Second}
	crowd := lab.Crowd{Namespace: metav1.NamespaceDefault, Name: "app", Size: 30}
	apps := cluster.Client.AppsV1()
	_, serviceErr := apps.DaemonSets(service.Namespace).Create(ctx, service.DaemonSet(), metav1.CreateOptions{})
	_, crowdErr := apps.ReplicaSets(crowd.Namespace).Create(ctx, crowd.ReplicaSet(), metav1.CreateOptions{})
	node, err := cluster.NewNode(lab.NodeOptions{Name: "idle", Files: map[string]lab.File{lab.ConfigPath: configFile(tenChecks)}})
	if err := errors.Join(serviceErr, crowdErr, err); err != nil {
		return err
	}
	if err := node.PowerOn(ctx); err != nil {
		return err
	}
	if err := await(ctx, "the workloads", func() bool {
		set, err := apps.ReplicaSets(crowd.Namespace).Get(ctx, crowd.Name, metav1.GetOptions{})
		return err == nil && int(set.Status.ReadyReplicas) == crowd.Size
	}); err != nil {
		return err
	}

	units := []string{"nodeinit", "kubelet"}
	before := make([]usage, len(units))
	for i, unit := range units {
		if before[i], err = usageOf(ctx, node, unit); err != nil {
			return err
		}
	}
	start := time.Now()
	if err := sleep(ctx, o.idleFor); err != nil {
		return err
	}
	fmt.Printf("| Over %s, with 10 checks and %d pods | Share of a core | Memory | API requests | Of those, writes |\n| --- | --- | --- | --- | --- |\n", o.idleFor, crowd.Size)
	for i, unit := range units {
		after, usageErr := usageOf(ctx, node, unit)
		events, auditErr := cluster.Audit(lab.AuditFilter{UserAgent: unit + "/", Node: node})
		if err := errors.Join(usageErr, auditErr); err != nil {
			return err
		}
		requests, writes := countSince(events, start)
		share := 100 * (after.cpu - before[i].cpu).Seconds() / time.Since(start).Seconds()
		fmt.Printf("| %s | %.3f%% | %.1f MB | %d | %d |\n", unit, share, float64(after.memory)/1e6, requests, writes)
	}
	// A nodeinit whose checks had stopped passing would not have been idle.
	_, err = node.Output(ctx, lab.BinaryPath, "status")
	return err
}

func countSince(events []lab.AuditEvent, start time.Time) (requests, writes int) {
	for _, event := range events {
		if event.At.After(start) {
			requests++
			if event.Verb != "get" && event.Verb != "list" && event.Verb != "watch" {
				writes++
			}
		}
	}
	return requests, writes
}

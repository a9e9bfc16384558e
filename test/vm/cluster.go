package main

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeinit/nodeinit/test/lab"
)

const crowdSize = 5

// kubeletAccess lets the API server pass on requests for kubelet's metrics.
const kubeletAccess = `apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: vm-kubelet-access}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:kubelet-api-admin"}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: User, name: kube-apiserver-kubelet-client}]
`

// populate gives the cluster nodeinit's manifests, node services with images of their own, and a pending crowd.
func populate(ctx context.Context, cluster *lab.Cluster) ([]lab.Service, error) {
	if err := cluster.ApplyManifests(ctx); err != nil {
		return nil, err
	}
	if err := cluster.Apply(ctx, kubeletAccess); err != nil {
		return nil, err
	}
	var services []lab.Service
	for i, name := range []string{"cni", "csi", "logs"} {
		service := lab.Service{Namespace: metav1.NamespaceSystem, Name: name, Port: 9000 + i}
		var err error
		if service.Image, err = cluster.NewImage(ctx, name, 5<<20); err != nil {
			return nil, err
		}
		if name == "cni" {
			if service.InitImage, err = cluster.NewImage(ctx, "cni-install", 1<<20); err != nil {
				return nil, err
			}
		}
		if _, err := cluster.Client.AppsV1().DaemonSets(service.Namespace).Create(ctx, service.DaemonSet(), metav1.CreateOptions{}); err != nil {
			return nil, err
		}
		services = append(services, service)
	}
	crowd := lab.Crowd{Namespace: metav1.NamespaceDefault, Name: "app", Size: crowdSize}
	_, err := cluster.Client.AppsV1().ReplicaSets(crowd.Namespace).Create(ctx, crowd.ReplicaSet(), metav1.CreateOptions{})
	return services, err
}
